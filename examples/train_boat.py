"""Train PPO on Boat-v0, whose progress reward can be farmed. It produced the runs of `rlvisitor demo boat`.

    python examples/train_boat.py runs/boat
    rlvisitor diagnose runs/boat

With --no-clip-progress, a step away from the goal is penalised, and the agent keeps reaching the goal.
"""

import argparse
from pathlib import Path

import yaml
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env

import rlvisitor

ENV_ID = "Boat-v0"
NUM_ENVS = 20
NUM_CHECKPOINTS = 6


def train_agent(output_directory: Path, total_timesteps: int, seed: int, clip_progress: bool) -> None:
    """Save checkpoints, and an args.yml in RL Zoo's format that names the environment and its arguments."""
    rlvisitor.register_envs()
    env_arguments = {} if clip_progress else {"clip_progress": False}
    config_directory = output_directory / ENV_ID
    config_directory.mkdir(parents=True, exist_ok=True)
    (config_directory / "args.yml").write_text(
        yaml.safe_dump({"algo": "ppo", "env": ENV_ID, "env_kwargs": env_arguments})
    )
    model = PPO(
        "MlpPolicy",
        make_vec_env(ENV_ID, NUM_ENVS, env_kwargs=env_arguments),
        learning_rate=3e-3,
        n_steps=100,
        batch_size=500,
        policy_kwargs={"net_arch": [32, 32]},
        seed=seed,
    )
    save_interval = max(1, total_timesteps // NUM_CHECKPOINTS // NUM_ENVS)
    model.learn(total_timesteps, CheckpointCallback(save_interval, str(output_directory)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--steps", type=int, default=48_000)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--clip-progress", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    train_agent(args.output_directory, args.steps, args.seed, args.clip_progress)
