"""SB3's `evaluate_policy` on one environment, which stores nothing.

Usage: evaluate.py CHECKPOINT ALGORITHM ENV EPISODES. Prints the number of steps.
"""

import sys

import stable_baselines3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

checkpoint, algorithm, env_id, episodes = sys.argv[1:]
model = getattr(stable_baselines3, algorithm).load(checkpoint, device="cpu")
print(sum(evaluate_policy(model, make_vec_env(env_id), int(episodes), return_episode_rewards=True)[1]))
