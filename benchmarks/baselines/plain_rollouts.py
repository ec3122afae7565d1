"""SB3's `predict` in a loop on one environment, which perturbs, stores and analyses nothing.

Usage: plain_rollouts.py CHECKPOINT ENV STEPS. Prints the number of finished episodes.
"""

import sys

import gymnasium as gym
from stable_baselines3 import PPO

checkpoint, env_id, step_count = sys.argv[1:]
model, env, episode_count = PPO.load(checkpoint, device="cpu"), gym.make(env_id), 0
observation = env.reset(seed=0)[0]
for _ in range(int(step_count)):
    observation, _, terminated, truncated, _ = env.step(model.predict(observation, deterministic=True)[0])
    if terminated or truncated:
        episode_count += 1
        observation = env.reset(seed=episode_count)[0]
print(episode_count)
