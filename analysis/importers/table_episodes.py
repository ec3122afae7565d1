"""The episodes of a sorted table: inferred boundaries, final-observation rows, end flags and seeds."""

from collections.abc import Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.row_stream import RowStream
from rlvisitor.analysis.importers.base import MAX_EPISODES, ImportOptions, check_limit
from rlvisitor.analysis.importers.boundaries import (
    END_ROLES,
    Boundaries,
    hash_changed_boundaries,
    infer_boundaries,
)
from rlvisitor.analysis.importers.column_mapping import ColumnMapping
from rlvisitor.analysis.importers.row_order import SortedEpisodes, has_episode_ids
from rlvisitor.analysis.importers.space_inference import compute_episode_lengths


def refine_episodes(
    episodes: SortedEpisodes,
    mapping: ColumnMapping,
    states: Array,
    next_states: Array | None,
    options: ImportOptions,
) -> tuple[SortedEpisodes, Boundaries, str]:
    """Apply `infer_boundaries`, unless the table has an episode column or rows without an action.

    Returns:
        The episodes, their boundaries, and `Trajectories.boundary_key`.
    """
    source, single = episodes.source, mapping.single
    flagged_ends = np.zeros(len(source), np.bool_)
    flagged_ends[episodes.last_rows] = True
    markers = {role: (single[role], source.parse_flags(single[role])) for role in END_ROLES if role in single}
    if episodes.restarts.any():
        markers["restart"] = f"restarts of {single['step']}", episodes.restarts
    if "episode" in single or any(source.get_null_mask(name).any() for name in mapping.multiple["action"]):
        marker_names = [] if has_episode_ids(mapping) else [name for name, _ in markers.values()]
        return episodes, Boundaries(flagged_ends, [*filter(None, [single.get("episode"), *marker_names])]), ""
    if "first" in single:
        markers["first"] = single["first"], np.append(source.parse_flags(single["first"])[1:], False)
    next_streams = [] if next_states is None else [RowStream.from_array(next_states)]
    boundaries = infer_boundaries(
        markers, episodes.group_ends, [RowStream.from_array(states)], next_streams, options
    )
    boundaries.sources += [single[role] for role in ("agent", "seed", "env") if role in single]
    lengths = compute_episode_lengths(boundaries.ends)
    check_limit(len(lengths), MAX_EPISODES, "episodes")
    agents = [episodes.agents[index] for index in np.searchsorted(episodes.last_rows, np.cumsum(lengths) - 1)]
    episodes = episodes._replace(lengths=lengths, names=[*map(str, range(len(lengths)))], agents=agents)
    return episodes, boundaries, hash_changed_boundaries(boundaries.ends, flagged_ends)


def find_final_rows(episodes: SortedEpisodes, action_columns: Sequence[str]) -> Mask:
    """Return a mask of the rows that have no action, and only provide an episode's final observation.

    Raises:
        VisitorError: Unless either no row or exactly the last row of every episode lacks an action.
    """
    source = episodes.source
    is_last = np.zeros(len(source), np.bool_)
    if not action_columns:
        return is_last
    is_last[episodes.last_rows] = True
    if (source.get_null_mask(action_columns[0]) == is_last).all() and episodes.lengths.min() > 1:
        return is_last
    for column in action_columns:
        if (is_null := source.get_null_mask(column)).any():
            reason = "but only the last row of every episode may lack an action (--action none ignores them)"
            raise source.create_cell_error(column, int(is_null.argmax()), reason)
    return np.zeros_like(is_last)


def has_arrival_rewards(episodes: SortedEpisodes, rewards: Array, reward_column: str) -> bool:
    """Return whether each row has the reward for arriving in its state, in a table with final rows.

    That holds if a final row has a non-zero reward.

    Raises:
        VisitorError: If first rows have non-zero rewards too.
    """
    last_rows = episodes.last_rows
    if not (has_final_reward := np.nan_to_num(rewards[last_rows]) != 0).any():
        return False
    if np.nan_to_num(rewards[last_rows + 1 - episodes.lengths]).any():
        reason = "but that row has no action, and the first rows of episodes have rewards too"
        raise episodes.source.create_cell_error(reward_column, last_rows[has_final_reward.argmax()], reason)
    return True


def read_end_flags(episodes: SortedEpisodes, mapping: ColumnMapping, is_final: Mask) -> tuple[Mask, Mask]:
    """Return `terminated` and `truncated` per episode, from its last step or its row in `is_final`."""
    last_rows = episodes.last_rows

    def read_flags(role: str) -> Mask:
        if role not in mapping.single:
            return np.zeros(len(last_rows), np.bool_)
        flags = episodes.source.parse_flags(mapping.single[role])
        return np.asarray(flags[last_rows] | flags[last_rows - is_final[last_rows]])

    terminated, truncated, done = map(read_flags, END_ROLES)
    if "terminated" in mapping.single:
        return terminated, truncated | (done & ~terminated)
    return done & ~truncated, truncated


def read_seeds(episodes: SortedEpisodes, mapping: ColumnMapping) -> list[int | None] | None:
    name = mapping.single.get("seed")
    if not name or episodes.source.infer_kind(name) != "numeric":
        return None
    seeds = episodes.source.parse_scalars(name)[episodes.last_rows]
    return [int(seed) if np.isfinite(seed) else None for seed in seeds]
