"""`rlvisitor record` against a plain recording loop."""

import sys
from pathlib import Path

from benchmarks.harness import (
    BASELINE_DIRECTORY,
    EPISODE_COUNTS,
    SEAQUEST_DIRECTORY,
    print_result,
    record_seaquest,
    time_process,
)

# The plain loop holds every frame in memory, which rules out 50,000 steps.
BASELINE_STEPS = 8000


def run_benchmark(temp_directory: Path) -> None:
    short_run, short_step_count = record_seaquest(temp_directory / "brief", 1)
    full_run, step_count = record_seaquest(temp_directory / "full", EPISODE_COUNTS["small"])
    total_bytes = sum(file.stat().st_size for file in temp_directory.glob("full/agents/*/episodes/*"))
    checkpoint = SEAQUEST_DIRECTORY / "rl_model_3753600_steps.zip"
    baseline = time_process(
        sys.executable,
        BASELINE_DIRECTORY / "plain_recording.py",
        checkpoint,
        BASELINE_STEPS,
        temp_directory / "plain.npz",
    )
    loop_seconds = float(baseline.output)
    # The baseline's start-up counts once, and its loop is scaled to the same number of steps.
    baseline_seconds = baseline.seconds - loop_seconds + loop_seconds * step_count / BASELINE_STEPS
    baseline_bytes_per_step = (temp_directory / "plain.npz").stat().st_size / BASELINE_STEPS
    print_result(
        "plain loop",
        f"{step_count / baseline_seconds:,.0f} steps/s, {baseline_bytes_per_step:,.0f} B/step, "
        f"{baseline.gigabytes:.2f} GB at {BASELINE_STEPS:,} steps",
    )
    print_result(
        f"rlvisitor record, {step_count:,} steps",
        f"{step_count / full_run.seconds:,.0f} steps/s, {total_bytes / step_count:,.0f} B/step, "
        f"{full_run.gigabytes:.2f} GB",
    )
    print_result(
        f"rlvisitor record, {short_step_count:,} steps",
        f"{short_run.seconds:.1f} s, {short_run.gigabytes:.2f} GB",
    )
    print_result("ratio", f"{baseline_seconds / full_run.seconds:.1f}x")
