"""The conversion of a number of epochs or episodes to a step of the logs."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.logs.content import merge_contents
from rlvisitor.analysis.logs.sources import LogSource, group_log_files, read_source

# Tianshou logs its epochs against themselves, and the step of each under another name.
TIANSHOU_EPOCH_TAG = "save/epoch"
TIANSHOU_STEP_TAG = "save/env_step"
COUNTER_NAME = re.compile(r"(?i)(?:.*/)?(?:(?:num|n|total)_)?(?P<unit>epoch|episode)s?(?:_count|_num)?")


def find_logged_step(files: Sequence[Path], unit: str, count: int) -> int | None:
    """Return the step at which the logs' counter of `unit` reached `count`, or None if they have none.

    Args:
        unit: "epochs" or "episodes".
        count: A number between two logged ones is interpolated, and one beyond them extrapolated.
    """
    sources = tuple((source, source.compute_signature()) for source in group_log_files(files))
    if (counter := _read_counter(sources, unit)) is None:
        return None
    steps, counts = counter
    if counts[0] <= count <= counts[-1]:
        return round(float(np.interp(count, counts, steps)))
    index = 0 if count < counts[0] else -1
    return min(round(count * float(steps[index]) / float(counts[index])), 2**62)


@lru_cache(maxsize=1)
def _read_counter(signed_sources: tuple[tuple[LogSource, str], ...], unit: str) -> ScalarSeries | None:
    """Return each value of the first counter of `unit`, in ascending order, with its first step."""
    series = merge_contents([read_source(source) for source, _ in signed_sources])
    for name, (steps, values) in series.items():
        if not ((match := COUNTER_NAME.fullmatch(name)) and unit == f"{match['unit'].lower()}s"):
            continue
        if name == TIANSHOU_EPOCH_TAG and TIANSHOU_STEP_TAG in series:
            steps = series[TIANSHOU_STEP_TAG].steps
        # A scalar such as `reward/episode` has a counter's name, but neither integer nor ascending values.
        is_counter = np.isfinite(values).all() and (values % 1 == 0).all() and (np.diff(values) >= 0).all()
        if is_counter and len(steps) == len(values) and len(values) and values[0] >= 0:
            counts, indices = np.unique(values, return_index=True)
            return ScalarSeries(steps[indices], counts) if counts[-1] else None
    return None
