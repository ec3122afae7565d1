"""`rlvisitor stress-test` against a plain SB3 loop with a wrapper."""

import json
import sys
from pathlib import Path

from benchmarks.harness import BASELINE_DIRECTORY, print_result, time_command, time_process
from benchmarks.vector_recording import build_cartpole_model

DELAYS = "0,1,2,3,5"
EPISODES = 100


def run_benchmark(temp_directory: Path) -> None:
    workspace, checkpoint = temp_directory / "workspace", temp_directory / "CartPole-v1.zip"
    build_cartpole_model().save(checkpoint)
    [agent] = json.loads(time_command(workspace, "record", checkpoint, "--episodes", 1).output)["agents"]
    baseline = time_process(
        sys.executable,
        BASELINE_DIRECTORY / "plain_stress_test.py",
        checkpoint,
        "CartPole-v1",
        DELAYS,
        EPISODES,
    )
    arguments = "stress-test", agent["id"], "--perturbation", f"action-delay={DELAYS}", "--episodes", EPISODES
    first_run, repeated_run = time_command(workspace, *arguments), time_command(workspace, *arguments)
    returns = [result["mean_return"] for result in json.loads(first_run.output)["results"]]
    print_result("plain loop", f"{baseline.seconds:.1f} s")
    print_result(
        "rlvisitor stress-test", f"{first_run.seconds:.1f} s: {baseline.seconds / first_run.seconds:.1f}x"
    )
    print_result("the same mean returns", str(returns == json.loads(baseline.output)))
    print_result("repeated", f"{repeated_run.seconds:.1f} s")
    print_result("the default perturbations", f"{time_command(workspace, *arguments[:2]).seconds:.1f} s")
