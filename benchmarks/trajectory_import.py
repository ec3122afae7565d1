"""Importing a million rows, against reading the file with pandas."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.harness import print_result, time_command, time_process
from rlvisitor import Workspace

ROW_COUNT, STATE_COLUMN_COUNT, REPEAT_COUNT = 1_000_000, 8, 3


def build_table(episode_length: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), np.arange(ROW_COUNT)
    states = {f"obs_{index}": rng.normal(size=ROW_COUNT) for index in range(STATE_COLUMN_COUNT)}
    steps = {
        "episode": rows // episode_length,
        "step": rows % episode_length,
        "action": rng.integers(4, size=ROW_COUNT),
    }
    return pd.DataFrame(
        {
            **steps,
            **states,
            "reward": rng.normal(size=ROW_COUNT),
            "done": rows % episode_length == episode_length - 1,
        }
    )


def time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def compare_with_pandas(temp_directory: Path, file: Path) -> None:
    reader = f"read_{file.suffix[1:]}"
    directories = [temp_directory / f"{file.name}-{index}" for index in range(2 * REPEAT_COUNT)]
    pandas_runs = [
        time_process(sys.executable, "-c", f"import pandas; pandas.{reader}({str(file)!r})")
        for _ in range(REPEAT_COUNT)
    ]
    import_runs = [time_command(directory, "import", file) for directory in directories[:REPEAT_COUNT]]
    import_seconds, pandas_seconds = (
        median(run.seconds for run in runs) for runs in (import_runs, pandas_runs)
    )
    print_result(
        f"{file.name}, the command",
        f"{import_seconds:.2f} s against {pandas_seconds:.2f} s: "
        f"{import_seconds / pandas_seconds:.1f} times, {import_runs[0].gigabytes:.2f} GB",
    )
    pandas_seconds = median(time_call(partial(getattr(pd, reader), file)) for _ in range(REPEAT_COUNT))
    import_seconds = median(
        time_call(partial(Workspace(directory).import_, file)) for directory in directories[REPEAT_COUNT:]
    )
    print_result(
        f"{file.name}, in Python",
        f"{import_seconds:.2f} s against {pandas_seconds:.2f} s: {import_seconds / pandas_seconds:.1f} times",
    )


def run_benchmark(temp_directory: Path) -> None:
    for name, frame in (
        ("1,000 episodes", build_table(1000)),
        ("20,000 shuffled", build_table(50).sample(frac=1, random_state=0)),
    ):
        for suffix in ("csv", "parquet"):
            getattr(frame, f"to_{suffix}")(file := temp_directory / f"{name}.{suffix}", index=False)
            compare_with_pandas(temp_directory, file)
