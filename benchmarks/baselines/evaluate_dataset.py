"""Compute a PPO checkpoint's values and action probabilities for each episode of a dataset, and save them."""

import sys

import numpy as np
import torch
from stable_baselines3 import PPO

model_path, data_path, output_path = sys.argv[1:]
policy, data = PPO.load(model_path, device="cpu").policy, np.load(data_path)
values, probabilities = [], []
with torch.no_grad():
    for episode in np.split(data["observations"], np.flatnonzero(data["timeouts"][:-1]) + 1):
        observations = torch.from_numpy(episode)
        values.append(policy.predict_values(observations))
        probabilities.append(policy.get_distribution(observations).distribution.probs)
np.savez(output_path, values=torch.cat(values).numpy(), probabilities=torch.cat(probabilities).numpy())
