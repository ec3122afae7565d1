"""`rlvisitor check` in an empty workspace against a script that calls SB3's `evaluate_policy`."""

import json
import sys
from pathlib import Path

from benchmarks.harness import BASELINE_DIRECTORY, print_result, time_command, time_process
from benchmarks.vector_recording import build_cartpole_model

CHECKPOINT_COUNT = 5
EPISODE_COUNTS = (20, 100)
CHECK_TEXT = '[[check]]\nname = "balances"\nmetric = "mean_return"\nmin = 100\nmax_drop = 50\n'


def run_benchmark(temp_directory: Path) -> None:
    run_directory, check_file = temp_directory / "CartPole-v1", temp_directory / "checks.toml"
    check_file.write_text(CHECK_TEXT)
    run_directory.mkdir()
    model = build_cartpole_model()
    for index in range(1, CHECKPOINT_COUNT + 1):
        model.num_timesteps = 1000 * index
        # The value head does not change the actions, and makes each checkpoint a different agent.
        model.policy.value_net.bias.data += 1
        model.save(run_directory / f"model_{model.num_timesteps}_steps.zip")
    for count in EPISODE_COUNTS:
        workspace = temp_directory / f"workspace-{count}"
        script = BASELINE_DIRECTORY / "plain_check.py"
        baseline = time_process(sys.executable, script, run_directory, "CartPole-v1", count)
        options = "--episodes", count, "--env", "CartPole-v1"
        first_run = time_command(workspace, "check", check_file, run_directory, *options)
        repeated_run = time_command(workspace, "check", check_file, *options)
        [verdict] = json.loads(first_run.output)["checks"]
        print_result(f"evaluate_policy, {CHECKPOINT_COUNT} x {count} episodes", f"{baseline.seconds:.1f} s")
        print_result(
            "rlvisitor check", f"{first_run.seconds:.1f} s: {baseline.seconds / first_run.seconds:.1f}x"
        )
        print_result("repeated on the stored episodes", f"{repeated_run.seconds:.1f} s")
        print_result("mean returns", f"{json.loads(baseline.output)[0]:.1f} and {verdict['value']:.1f}")
