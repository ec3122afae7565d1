"""Counterfactuals for a briefly trained LunarLander agent: their validity, sparsity and time."""

import time
from pathlib import Path

import numpy as np
from stable_baselines3 import PPO

from benchmarks.harness import print_result
from rlvisitor import Workspace

SAMPLE_SIZE = 200


def run_benchmark(temp_directory: Path) -> None:
    workspace = Workspace(temp_directory)
    model = PPO("MlpPolicy", "LunarLander-v3", seed=0).learn(20_000)
    [agent] = workspace.record(model, "LunarLander-v3", episodes=20)
    valid = [result for result in workspace.counterfactuals(agent.id, SAMPLE_SIZE) if result.valid]
    cumulative_squares = [np.cumsum([change.deviations**2 for change in result.changes]) for result in valid]
    print_result("valid", f"{len(valid)} of {SAMPLE_SIZE}")
    distance = np.median([np.sqrt(sums[-1]) for sums in cumulative_squares])
    print_result("median distance", f"{distance:.2f} standard deviations")
    feature_count = np.median([np.searchsorted(sums, 0.9 * sums[-1]) + 1 for sums in cumulative_squares])
    print_result("features with 90% of the squared distance", f"{feature_count:.0f} of 8")
    start_time = time.perf_counter()
    for info in agent.episodes:
        workspace.counterfactual(info.id, info.length // 2)
    print_result("one query", f"{(time.perf_counter() - start_time) / len(agent.episodes) * 1000:.0f} ms")
