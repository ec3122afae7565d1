"""Correction of end flags that report a time limit as a termination, or do not report it at all."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rlvisitor.analysis.core.episode import EpisodeInfo

# An undeclared time limit is recognised only at a multiple of this length.
TIME_LIMIT_MULTIPLE = 10
# A single episode suggests a time limit only at a multiple of this length.
COMMON_TIME_LIMIT_MULTIPLE = 50

EndKind = Literal["termination", "time-limit", "step-cap", "ambiguous", "unflagged", "fragment"]
"""How an episode ended:

- ambiguous: flagged as terminated, at a length that may be a time limit.
- unflagged: imported without an end flag.
- fragment: cut off by the end of a dataset.
"""


class EndFlagModel(NamedTuple):
    """How to read the end flags of one environment's episodes. By default, they are taken as stored."""

    time_limit: int | None = None
    conflates_time_limit: bool = False
    """Whether `terminated` is also set at `time_limit`, as a single `done` flag is."""
    ambiguous_length: int | None = None
    has_fragments: bool = False
    """Whether an episode that stops before `time_limit` without terminating is incomplete."""

    def classify_end(self, info: EpisodeInfo) -> EndKind:
        if info.terminated:
            if self.conflates_time_limit and info.length == self.time_limit:
                return "time-limit"
            return "ambiguous" if info.length == self.ambiguous_length else "termination"
        if info.capped:
            return "step-cap"
        if self.time_limit is None:
            return "time-limit" if info.truncated else "fragment" if self.has_fragments else "unflagged"
        # Some datasets drop the last step of a truncated episode.
        if info.length >= self.time_limit - 1:
            return "time-limit"
        return "fragment" if self.has_fragments else "unflagged"


def infer_end_flag_model(
    episodes: Sequence[EpisodeInfo], *, is_imported: bool, registered_limit: int | None, agent_count: int
) -> EndFlagModel:
    """Infer the time limit from the longest `episodes`, and whether their flags separate it from termination.

    Args:
        is_imported: Whether episodes may be incomplete or lack flags.
        registered_limit: The time limit of a known task.
        agent_count: The number of agents. The last episode of each may be incomplete.
    """
    if not (episodes := [info for info in episodes if not info.capped]):
        return EndFlagModel()
    max_length = max(info.length for info in episodes)
    longest_episodes = [info for info in episodes if info.length == max_length]
    is_shared = len(longest_episodes) > 1
    has_separate_flags = any(info.truncated for info in longest_episodes)
    time_limit = ambiguous_length = None
    if registered_limit:
        if is_shared and (has_separate_flags or max_length % COMMON_TIME_LIMIT_MULTIPLE == 0):
            time_limit = max_length
        else:
            time_limit = max(registered_limit, max_length)
    elif has_separate_flags:
        time_limit = max_length if is_shared else None
    elif len(longest_episodes) == len(episodes) and all(info.terminated for info in episodes):
        # A fixed horizon, or a deterministic policy.
        ambiguous_length = max_length
    elif is_shared and max_length % TIME_LIMIT_MULTIPLE == 0:
        time_limit = max_length
    elif is_shared or max_length % COMMON_TIME_LIMIT_MULTIPLE == 0:
        ambiguous_length = max_length
    if not is_imported:
        has_truncation = any(info.truncated for info in episodes)
        return EndFlagModel() if has_truncation else EndFlagModel(time_limit, True, ambiguous_length)
    model = EndFlagModel(time_limit, not has_separate_flags, ambiguous_length)
    incomplete_count = sum(
        not info.terminated and model.classify_end(info) == "unflagged" for info in episodes
    )
    has_terminations = any(info.terminated for info in episodes)
    has_flags = has_terminations or any(info.truncated for info in episodes)
    # Without terminations, a short episode may be a failure that the file has no flag for.
    has_fragments = bool(time_limit and has_terminations) or (has_flags and incomplete_count <= agent_count)
    return model._replace(has_fragments=has_fragments)
