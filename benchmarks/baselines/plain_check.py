"""The CI script that `check` replaces: SB3's `evaluate_policy` on each checkpoint, which stores nothing.

Usage: plain_check.py DIRECTORY ENV EPISODES. Prints the last and the best earlier mean return as JSON.
"""

import json
import sys
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

directory, env_id, episodes = sys.argv[1:]
returns = []
for path in sorted(Path(directory).glob("*.zip"), key=lambda path: int(path.stem.split("_")[-2])):
    model, env = PPO.load(path, device="cpu"), make_vec_env(env_id, seed=0)
    returns.append(float(evaluate_policy(model, env, int(episodes))[0]))
print(json.dumps([returns[-1], max(returns[:-1])]))
