"""`rlvisitor diagnose` on LunarLander, against SB3's `predict` in a loop over as many steps."""

import json
import sys
from pathlib import Path

from benchmarks.critical_step import ENV_ID, fit_lander_model
from benchmarks.harness import BASELINE_DIRECTORY, print_result, time_command, time_process


def run_benchmark(temp_directory: Path) -> None:
    fit_lander_model().save(checkpoint := temp_directory / f"{ENV_ID}.zip")
    diagnosis = time_command(temp_directory / "workspace", "diagnose", checkpoint)
    report = json.loads(diagnosis.output)
    baseline = time_process(
        sys.executable, BASELINE_DIRECTORY / "plain_rollouts.py", checkpoint, ENV_ID, report["steps"]
    )
    print_result("played", f"{report['episodes']:,} episodes, {report['steps']:,} steps")
    print_result("plain loop", f"{baseline.seconds:.1f} s, {int(baseline.output):,} episodes")
    print_result(
        "rlvisitor diagnose", f"{diagnosis.seconds:.1f} s: {baseline.seconds / diagnosis.seconds:.1f}x"
    )
    for experiment in sorted(report["experiments"], key=lambda experiment: experiment["seconds"]):
        print_result(f"  {experiment['name']}", f"{experiment['status']} after {experiment['seconds']:.1f} s")
