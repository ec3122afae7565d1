"""A plain recording loop: one SB3 environment, `predict`, `render` and `savez_compressed`.

Usage: plain_recording.py CHECKPOINT STEPS OUT.npz. Prints the seconds spent after loading.
"""

import sys
import time

import ale_py  # noqa: F401
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

checkpoint, steps, output_path = sys.argv[1:]
env = VecFrameStack(make_atari_env("SeaquestNoFrameskip-v4", seed=0), 4)
model = DQN.load(checkpoint, device="cpu")
start_time = time.perf_counter()

network_outputs = {}
model.q_net.register_forward_hook(lambda _, __, output: network_outputs.update(q_values=output.numpy()[0]))
model.q_net.features_extractor.register_forward_hook(
    lambda _, __, output: network_outputs.update(activations=output.numpy()[0])
)
columns = {name: [] for name in ("observations", "frames", "actions", "rewards", "q_values", "activations")}
observation = env.reset()
for _ in range(int(steps)):
    action, _ = model.predict(observation, deterministic=not network_outputs)
    step = {**network_outputs, "observations": observation[0], "frames": env.render(), "actions": action[0]}
    observation, reward, _, _ = env.step(action)
    for name, value in {**step, "rewards": reward[0]}.items():
        columns[name].append(value)
np.savez_compressed(output_path, **columns)
print(time.perf_counter() - start_time)
