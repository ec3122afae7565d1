"""An indicator: something that an episode or a step does or does not show, with its rate in each run."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.steps import EpisodeSteps

IndicatorKind = Literal["outcome", "ending", "finding", "state", "action"]
RunEpisodes = Sequence[Sequence[EpisodeSteps]]
"""For each run, the episodes of one checkpoint in one condition. There is at least one."""


class Indicator(NamedTuple):
    """A candidate for a difference between groups. It is defined without regard to the runs' groups."""

    kind: IndicatorKind
    key: str
    """Indicators of one kind and key are variants, such as thresholds of a column. At most one is listed."""
    title: str
    rates: Array
    """One fraction per run: of its steps for a state or an action, else of its episodes."""
    predicate: str = ""
    """The query of its steps, without a restriction to agents or episodes."""
    episode_ids: frozenset[str] | None = None
    """The episodes that show it, if `predicate` does not determine them."""
