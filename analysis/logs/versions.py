"""Comparison of a log with its stored copy, to tell a file that has grown from one that was overwritten."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

import numpy as np

from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.logs.merging import is_prefix
from rlvisitor.analysis.logs.sb3_files import MONITOR_RETURN
from rlvisitor.analysis.logs.sources import LogKind

Scalars = Mapping[str, ScalarSeries]
Change = Literal["extended", "truncated", "overwritten"]


def classify_change(kind: LogKind, stored: Scalars, current: Scalars) -> Change:
    """Return how a log with the scalars `stored` came to have `current`. Equal ones count as extended."""
    if _is_contained(kind, stored, current):
        return "extended"
    # An event file's name has its start time, so a new writer never overwrites one.
    return "truncated" if kind == "events" or _is_contained(kind, current, stored) else "overwritten"


def _is_contained(kind: LogKind, part: Scalars, whole: Scalars) -> bool:
    if kind == "events":
        return _count_points(part) <= _count_points(whole)
    if kind == "monitor" and MONITOR_RETURN in part and MONITOR_RETURN in whole:
        # The files of several environments are not read at one instant, so episodes can change their order.
        part_returns, returns = (np.nan_to_num(item[MONITOR_RETURN].values) for item in (part, whole))
        is_subset = Counter(part_returns.tolist()) <= Counter(returns.tolist())
        return bool(is_subset and part_returns[0] == returns[0])
    return all(name in whole and is_prefix(series, whole[name]) for name, series in part.items())


def _count_points(scalars: Scalars) -> int:
    return sum(len(series.steps) for series in scalars.values())
