"""A critical step scan with `model.predict`: `plain_critical_step.py MODEL ENV_ARGS SEED STEPS HOLDS`."""

import json
import sys

import gymnasium as gym
from stable_baselines3 import PPO

model = PPO.load(sys.argv[1], device="cpu")
env_args, seed, steps = json.loads(sys.argv[2]), int(sys.argv[3]), json.loads(sys.argv[4])


def run_episode(prefix: list[int]) -> tuple[list[int], bool]:
    """Take the actions of `prefix`, and then the model's. Return all actions and whether it crashed."""
    env, actions = gym.make("LunarLander-v3", **env_args), []
    observation, _ = env.reset(seed=seed)
    while True:
        t = len(actions)
        actions.append(
            prefix[t] if t < len(prefix) else int(model.predict(observation, deterministic=True)[0])
        )
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        if terminated or truncated:
            return actions, terminated and reward == -100


recorded_actions, _ = run_episode([])
rescued_steps = []
for step in steps:
    for hold in json.loads(sys.argv[5]):
        crashes = [run_episode(recorded_actions[:step] + [action] * hold)[1] for action in range(4)]
        if not all(crashes):
            rescued_steps.append(step)
            break
print(max(rescued_steps, default=None))
