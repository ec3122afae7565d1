"""Train Stable-Baselines3's PPO on CartPole. Checkpoints appear in an open dashboard during training.

python examples/sb3_callback.py runs/analysis
rlvisitor --workspace runs/analysis --no-demo
"""

import argparse

from stable_baselines3 import PPO

import rlvisitor

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("--steps", type=int, default=20_000)
    args = parser.parse_args()

    callback = rlvisitor.VisitorCallback(args.workspace, "CartPole-v1", every=args.steps // 4)
    PPO("MlpPolicy", "CartPole-v1", n_steps=500, batch_size=100, seed=0).learn(args.steps, callback)
