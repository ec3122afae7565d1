"""The stored episodes that a recording would repeat, and how their step caps compare with its own."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import has_env_args, is_larger_step_cap
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.perturbation import Perturbation


class RecordingNotice(UserWarning):
    """A recording skipped seeds, or had to supply a setting that a policy file does not hold."""


def list_matching_episodes(
    agent: AgentEntry,
    seeds: Sequence[int],
    greedy: bool | None,
    env_args: Mapping[str, Any] | None,
    perturbation: Perturbation | None,
) -> list[EpisodeInfo]:
    """Return the agent's episodes on `seeds` with these `EpisodeInfo` fields, whatever their step caps."""
    return [
        info
        for info in agent.episodes
        if info.seed is not None
        and info.seed in seeds
        and info.greedy == greedy
        and info.perturbation == perturbation
        and has_env_args(info, env_args)
    ]


def has_smaller_step_cap(agent: AgentEntry, info: EpisodeInfo, max_steps: int | None) -> bool:
    """Return whether a replay with `max_steps` would move the agent's episode `info` to another condition."""
    return is_larger_step_cap(max_steps, agent.condition_by_episode[info.id].step_cap, info.step_limit)


def has_larger_step_cap(agent: AgentEntry, info: EpisodeInfo, max_steps: int | None) -> bool:
    """Return whether the agent's episode `info` was recorded with a larger cap than `max_steps`."""
    return is_larger_step_cap(agent.condition_by_episode[info.id].step_cap, max_steps, info.step_limit)


def warn_about_skipped_episodes(
    skipped_episodes: Sequence[EpisodeInfo], agents: Sequence[AgentEntry], max_steps: int | None
) -> None:
    """Issue a `RecordingNotice` if any episodes of `agents` keep a larger step cap than `max_steps`."""
    if not skipped_episodes:
        return
    request = f"max_steps={max_steps}" if max_steps else "the default step cap"
    warnings.warn(
        f"Did not record {format_count(len(skipped_episodes), 'episode')} with {request}: the same seeds are "
        f"already stored with a larger step cap, as in {skipped_episodes[0].id}, and stored steps never "
        f"change. Record other seeds (--seed {find_next_seed(agents)}), or delete those episodes first.",
        RecordingNotice,
        stacklevel=2,
    )


def find_next_seed(agents: Sequence[AgentEntry]) -> int:
    """Return the seed after the highest one that any of `agents` has in any condition."""
    seeds = (info.seed for agent in agents for info in agent.episodes if info.seed is not None)
    return max(seeds, default=-1) + 1
