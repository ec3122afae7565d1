"""Selection of an agent's highlights from its recorded episodes."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.columns import IMPORTANCE
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.summaries.highlights import (
    DiversityCriterion,
    compute_similarity_threshold,
    select_highlights,
)
from rlvisitor.analysis.summaries.importance import MEASURES
from rlvisitor.app.workflows.common.state_vectors import StateVectorReader
from rlvisitor.app.workflows.common.validation import validate_has_episodes
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.episodes.columns import compute_episode_importance, list_importance_measures
from rlvisitor.cache.store import Store


class HighlightOptions(FrozenModel):
    count: int = Field(5, ge=1, le=100)
    """The maximum number of clips."""
    length: int = Field(21, ge=1, le=501)
    """The steps in a clip, centred on the important one. An even length is rounded down to an odd one."""
    diverse: bool = False
    """Whether to use HIGHLIGHTS-DIV, which skips states that are similar to a selected clip."""
    measure: str | None = None
    """A key of `MEASURES`. By default the first one whose signal was recorded."""
    condition: str | None = None
    """The name of the condition whose episodes are searched. By default the agent's default condition."""


class Clip(FrozenModel):
    """The steps from `start` to `end` (exclusive) around the important step `t`."""

    episode: str
    t: int
    start: int
    end: int
    importance: float
    curve: tuple[float, ...] = Field((), exclude=True)
    """The importance of each step of the clip."""


@dataclass(frozen=True)
class HighlightSummary:
    measure: str
    clips: list[Clip]
    """By decreasing importance."""
    condition: str


def list_agent_measures(store: Store, agent: AgentEntry) -> list[str]:
    """Return the importance measures of the default condition's first episode, the default one first."""
    return list_importance_measures(store.open_episode(agent.default_group.episodes[0].id))


def compute_highlights(store: Store, agent: AgentEntry, options: HighlightOptions) -> HighlightSummary:
    """Select the agent's most important clips in one condition.

    Raises:
        VisitorError: If the agent has no episodes in `options.condition`, or lacks `options.measure`.
    """
    validate_has_episodes(agent)
    agent = agent.select_condition(options.condition)
    available_measures = list_agent_measures(store, agent)
    measure = options.measure or available_measures[0]
    if measure not in available_measures:
        cause = f"{agent.title} lacks the signal for" if measure in MEASURES else "There is no measure"
        raise VisitorError(f"{cause} {measure!r}. Available measures: {', '.join(available_measures)}.")
    importance = _read_importance(store, agent, measure, is_default=measure == available_measures[0])
    state_reader = StateVectorReader(store, agent)
    diversity = (
        DiversityCriterion(state_reader.read_rows, compute_similarity_threshold(state_reader.sample))
        if options.diverse
        else None
    )
    context_steps = (options.length - 1) // 2
    clips = []
    for row, start, end in select_highlights(
        importance, state_reader.episode_starts, options.count, context_steps, diversity=diversity
    ):
        episode_id, t = state_reader.locate_row(row)
        clips.append(
            Clip(
                episode=episode_id,
                t=t,
                start=t + start - row,
                end=t + end - row,
                importance=importance[row],
                curve=importance[start:end].tolist(),
            )
        )
    return HighlightSummary(measure, clips, agent.default_group.name)


def _read_importance(store: Store, agent: AgentEntry, measure: str, is_default: bool) -> Array:
    # The step table caches each episode's default measure, which is the same if their columns are.
    if is_default:
        table = read_step_table(store, [agent])
        columns = table.episodes[0].stored_columns.keys()
        has_same_columns = all(episode.stored_columns.keys() == columns for episode in table.episodes)
        if IMPORTANCE in columns and has_same_columns:
            return table.get_values(IMPORTANCE)
    return np.concatenate(
        [compute_episode_importance(store.open_episode(info.id), measure) for info in agent.episodes]
    )
