"""SB3's `predict` in a loop with an action delay wrapper, which stores nothing.

Usage: plain_stress_test.py CHECKPOINT ENV DELAYS EPISODES. Prints each delay's mean return as JSON.
"""

import json
import sys
from collections import deque
from statistics import mean
from typing import Any

import gymnasium as gym
from stable_baselines3 import PPO


class DelayAction(gym.ActionWrapper):
    def __init__(self, env: gym.Env, delay: int) -> None:
        super().__init__(env)
        self.actions: deque[Any] = deque(maxlen=delay + 1)

    def action(self, action: Any) -> Any:
        self.actions.append(action)
        return self.actions[0]


def play_episode(delay: int, seed: int) -> float:
    env = DelayAction(gym.make(env_id), delay)
    observation, total_reward, done = env.reset(seed=seed)[0], 0.0, False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(
            model.predict(observation, deterministic=True)[0]
        )
        total_reward, done = total_reward + float(reward), terminated or truncated
    return total_reward


checkpoint, env_id, delays, episodes = sys.argv[1:]
model = PPO.load(checkpoint, device="cpu")
returns = [[play_episode(int(delay), seed) for seed in range(int(episodes))] for delay in delays.split(",")]
print(json.dumps([*map(mean, returns)]))
