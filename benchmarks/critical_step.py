"""`critical-step` on a LunarLander crash in wind, against a plain scan with `model.predict`."""

import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.box2d.lunar_lander import heuristic
from stable_baselines3 import PPO

from benchmarks.harness import BASELINE_DIRECTORY, print_result, time_command, time_process
from rlvisitor import Workspace

ENV_ID, ENV_ARGS = "LunarLander-v3", {"enable_wind": True, "wind_power": 20.0}
TARGET_LENGTH = 400


def fit_lander_model() -> PPO:
    """Fit a PPO policy to Gymnasium's heuristic, which is much faster than training it."""
    model, env = PPO("MlpPolicy", ENV_ID, seed=0, device="cpu"), gym.make(ENV_ID)
    rng = np.random.default_rng(0)
    states = rng.normal([0, 0.5, 0, -0.2, 0, 0, 0, 0], [0.3, 0.5, 0.3, 0.3, 0.2, 0.2, 0, 0], (20_000, 8))
    states[:, 6:] = (states[:, 1:2] < 0.02) * rng.integers(2, size=(len(states), 2))
    inputs = torch.tensor(states, dtype=torch.float32)
    targets = torch.tensor([heuristic(env, state) for state in states])
    optimiser = torch.optim.Adam(model.policy.parameters(), 1e-2)
    for batch in torch.randint(len(states), (1000, 256)):
        optimiser.zero_grad()
        (-model.policy.get_distribution(inputs[batch]).log_prob(targets[batch]).mean()).backward()
        optimiser.step()
    return model


def run_benchmark(temp_directory: Path) -> None:
    fit_lander_model().save(file := temp_directory / "lander.zip")
    workspace = Workspace(temp_directory / "workspace")
    [agent] = workspace.record(file, ENV_ID, env_args=ENV_ARGS, episodes=30, greedy=True, frames=False)
    crashes = [info for info in agent.episodes if agent.judgement_by_episode[info.id].outcome == "failure"]
    episode = min(crashes, key=lambda info: abs(info.length - TARGET_LENGTH))
    process = time_command(workspace.store.root, "critical-step", episode.id)
    result = json.loads(process.output)
    baseline = time_process(
        sys.executable,
        BASELINE_DIRECTORY / "plain_critical_step.py",
        file,
        json.dumps(ENV_ARGS),
        episode.seed,
        [point["t"] for point in result["curve"]],
        result["holds"],
    )
    print_result("plain scan", f"{baseline.seconds:.1f} s, step {baseline.output.strip()}")
    print_result(
        f"rlvisitor critical-step, {episode.length:,} steps",
        f"{process.seconds:.1f} s, step {result['t']}, {result['rollout_count']:,} rollouts",
    )
    print_result("ratio", f"{baseline.seconds / process.seconds:.1f}x")
