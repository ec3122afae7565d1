"""Loading an event file of a million points, and one scalar of 100 runs from a workspace."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import print_result
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.logs.event_files import read_event_file
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from rlvisitor.cache.store import Store

POINT_COUNT = 1_000_000
TAG_COUNT = 20
RUN_COUNT = 100
# An event file, progress.csv, the monitor files and evaluations.npz. The first two hold the same scalars.
SOURCE_COUNT = 4


def measure_seconds[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    start_time = time.perf_counter()
    return function(), time.perf_counter() - start_time


def run_benchmark(directory: Path, point_count: int = POINT_COUNT) -> None:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    from tests.support.event_files import make_scalar, write_events

    tags = [f"train/scalar_{index}" for index in range(TAG_COUNT)]
    numbers = np.random.default_rng(0).normal(size=point_count).tolist()
    summaries = (
        (index // TAG_COUNT * 2048, [make_scalar(tags[index % TAG_COUNT], number)])
        for index, number in enumerate(numbers)
    )
    path = write_events(directory / "logs", summaries)
    content, seconds = measure_seconds(lambda: read_event_file(path))
    accumulator, baseline_seconds = measure_seconds(EventAccumulator(str(path), {"scalars": 0}).Reload)
    for tag in tags:
        expected = np.array([(event.step, event.value) for event in accumulator.Scalars(tag)])
        np.testing.assert_array_equal(content.series[tag], expected.T)
    print_result(f"EventAccumulator, {point_count:,} points", f"{baseline_seconds:.2f} s")
    print_result("rlvisitor", f"{seconds:.2f} s, {baseline_seconds / seconds:.1f} times as fast")

    repository = RunScalarRepository(Store(directory / "workspace"))
    length = point_count // TAG_COUNT // RUN_COUNT
    series = {
        tag: ScalarSeries(steps[:length], values[:length]) for tag, (steps, values) in content.series.items()
    }
    run_ids = [f"run-{index}" for index in range(RUN_COUNT)]
    for run_id in run_ids:
        for index in range(SOURCE_COUNT):
            repository.add_series(run_id, str(index), series if index < 2 else {str(index): series[tags[0]]})
    for label in ("first", "second"):
        _, seconds = measure_seconds(lambda: [repository.read_series(run_id, tags[0]) for run_id in run_ids])
        print_result(f"One scalar of {RUN_COUNT} runs, {label} read", f"{1000 * seconds:.0f} ms")
