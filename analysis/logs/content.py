"""The result of reading a log."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import JsonValue

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.logs.merging import Segment, assign_series_names, merge_series

MAX_SCALAR_NAMES = 10_000


@dataclass(frozen=True, eq=False)
class LogContent:
    """The scalars of one source by name, and what else it holds."""

    series: dict[str, ScalarSeries] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    """Messages that name a file and the part of it that could not be read."""
    segment: Segment | None = None
    hyperparameters: dict[str, JsonValue] = field(default_factory=dict)
    evaluation_returns: Array | None = None
    """For evaluations.npz, each episode's return, with one row per evaluation."""


def merge_contents(contents: Sequence[LogContent]) -> dict[str, ScalarSeries]:
    """Return the scalars of one run's `contents` by name, with each point once."""
    members = assign_series_names([(content.segment, content.series) for content in contents])
    return {
        name: merge_series([(contents[index].segment, contents[index].series[tag]) for index, tag in sources])
        for name, sources in members.items()
    }
