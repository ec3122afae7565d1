"""Attaching an SB3 checkpoint to a million imported steps, against a script that computes outputs."""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import BASELINE_DIRECTORY, print_result, time_command, time_process

STEP_COUNT = 1_000_000
EPISODE_LENGTH = 500


def run_benchmark(directory: Path, step_count: int = STEP_COUNT) -> None:
    from stable_baselines3 import PPO

    model, model_path, data_path = (
        PPO("MlpPolicy", "Acrobot-v1", seed=0),
        directory / "ppo.zip",
        directory / "data.npz",
    )
    model.save(model_path)
    observations = np.random.default_rng(0).standard_normal((step_count, 6), np.float32)
    actions = model.predict(observations, deterministic=True)[0]
    timeouts = np.arange(1, step_count + 1) % EPISODE_LENGTH == 0
    np.savez(
        data_path, observations=observations, actions=actions, rewards=-np.ones(step_count), timeouts=timeouts
    )
    workspace = directory / "workspace"
    [data] = json.loads(time_command(workspace, "import", data_path).output)["agents"]
    result = time_command(workspace, "attach", model_path, data["id"])
    [agent] = json.loads(result.output)["agents"]
    assert agent["attachment"]["reproduces_actions"]
    script = BASELINE_DIRECTORY / "evaluate_dataset.py"
    baseline = time_process(sys.executable, script, model_path, data_path, directory / "outputs.npz")
    for name, item in ((f"A torch loop, {step_count:,} steps", baseline), ("rlvisitor attach", result)):
        print_result(name, f"{item.seconds:.1f} s, {item.gigabytes:.2f} GB")
