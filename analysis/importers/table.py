"""The importer for tables with one row per step: CSV, JSON Lines, Parquet and Projection Space Explorer."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import (
    ACTION_PREFIX,
    CONDITION,
    IMPORTANCE,
    MAX_FEATURE_COLUMNS,
    OBSERVATION_PREFIX,
    REWARD_REMAINDER,
)
from rlvisitor.analysis.core.episode import INFO_PREFIX, PROBABILITIES, Q_VALUES
from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.steps import DERIVED_COLUMNS
from rlvisitor.analysis.importers.base import MAX_AGENTS, MAX_STEPS, ImportOptions, Trajectories, check_limit
from rlvisitor.analysis.importers.boundaries import END_ROLES, Boundaries
from rlvisitor.analysis.importers.column_mapping import (
    NON_STATE_PATTERN,
    PADDING_MASK_PATTERN,
    ROW_INDEX_PATTERN,
    find_next_columns,
    format_names,
    guess_role,
    infer_column_mapping,
    matches_pattern,
    normalise_name,
)
from rlvisitor.analysis.importers.column_parsing import SourceTable
from rlvisitor.analysis.importers.row_order import sort_into_episodes
from rlvisitor.analysis.importers.space_inference import filter_per_action_signals, find_coordinate_columns
from rlvisitor.analysis.importers.summary import ImportSummary
from rlvisitor.analysis.importers.table_episodes import (
    find_final_rows,
    has_arrival_rewards,
    read_end_flags,
    read_seeds,
    refine_episodes,
)
from rlvisitor.analysis.importers.table_features import FeatureReader
from rlvisitor.analysis.importers.table_files import read_source_table

# These identify a file that `rlvisitor export` wrote.
EXPORT_COLUMNS = {"agent", "episode", "t", "terminated", "truncated", "steps_to_end"}
MONITOR_COLUMNS = {"r", "l", "t"}
# In a bandit log, an episode is one step.
BANDIT_COLUMN_PATTERN = r"(chosen)?arm(id|idx|index)?|choice|context\w*"
EPISODE_LOG_HINT = "An import needs one row per step. If each row is a step, name its state with --state."


def read_table(path: Path, options: ImportOptions) -> Iterator[Trajectories]:
    """Read a CSV, JSON Lines or Parquet file."""
    source = read_source_table(path, options)
    if _is_monitor_log(source.table.column_names, options):
        raise VisitorError(
            f"the file is a Stable-Baselines3 Monitor log, with one row per episode. {EPISODE_LOG_HINT}"
        )
    yield from read_steps(source, options, {})


def _is_monitor_log(names: list[str], options: ImportOptions) -> bool:
    """Detect a Monitor log. A table of steps can have its columns too, but with an action or observation."""
    if not set(names) >= MONITOR_COLUMNS:
        return False
    multiple = infer_column_mapping(names, options).multiple
    return not (multiple["state"] or multiple["action"])


def read_steps(
    source: SourceTable,
    options: ImportOptions,
    feature_names: Mapping[str, list[str]],
    has_part_per_column: bool = False,
) -> Iterator[Trajectories]:
    """Yield the trajectories of each environment and agent in `source`.

    Args:
        source: A table with one row per step.
        options: The import options.
        feature_names: By list column, the names of its features, where known.
        has_part_per_column: Whether several state columns stay separate observation parts.
    """
    if not len(source):
        raise VisitorError("the file has no rows.")
    check_limit(len(source), MAX_STEPS, "rows")
    if set(source.table.column_names) >= {*EXPORT_COLUMNS, CONDITION}:
        source = _split_agents_by_condition(source)
    env_column = infer_column_mapping(source.table.column_names, options).single.get("env")
    # A numeric column is the index of a parallel environment, not an environment id.
    if env_column and source.infer_kind(env_column) == "text":
        group_codes, env_ids = source.factorise(env_column)
    else:
        group_codes, env_ids = np.zeros(1, int), [""]
    check_limit(len(env_ids), MAX_AGENTS, "environments")
    if set(source.table.column_names) >= {*EXPORT_COLUMNS, "action"}:
        # An export can mix agents with and without actions, which are read as separate groups.
        group_codes = 2 * group_codes + source.get_null_mask("action")
        env_ids = [env_id for env_id in env_ids for _ in range(2)]
    used_codes = np.flatnonzero(np.bincount(group_codes))
    has_several_groups = len(used_codes) > 1
    for code in used_codes:
        group = source.take_rows(np.flatnonzero(group_codes == code)) if has_several_groups else source
        names = group.table.column_names
        non_empty_columns = [name for name in names if group.table[name].null_count < len(group)]
        # In an export, the columns of other environments are empty. They are not reported as ignored.
        empty_columns = (
            [] if has_several_groups else [name for name in names if name not in non_empty_columns]
        )
        group = replace(group, table=group.table.select(non_empty_columns))
        reader = _TableReader(group, options, feature_names, empty_columns)
        for trajectories in reader.read_trajectories(has_part_per_column):
            yield replace(trajectories, env=env_ids[code])


def _split_agents_by_condition(source: SourceTable) -> SourceTable:
    """Rename an export's agents that have several conditions, since an imported agent has only one."""
    agent_codes, agents = source.factorise("agent")
    condition_codes, conditions = source.factorise(CONDITION)
    pair_codes, row_codes = np.unique(
        agent_codes.astype(np.int64) * len(conditions) + condition_codes, return_inverse=True
    )
    pairs = [divmod(code, len(conditions)) for code in pair_codes.tolist()]
    condition_counts = Counter(agent for agent, _ in pairs)
    if len(condition_counts) == len(pairs):
        return source
    names = [
        agents[agent] + (f" ({conditions[condition]})" if condition_counts[agent] > 1 else "")
        for agent, condition in pairs
    ]
    column = pa.DictionaryArray.from_arrays(row_codes.astype(np.int32), names)
    index = source.table.column_names.index("agent")
    return replace(source, table=source.table.set_column(index, "agent", column))


class _TableReader:
    """A single-use reader for the rows of one environment."""

    def __init__(
        self,
        source: SourceTable,
        options: ImportOptions,
        feature_names: Mapping[str, list[str]],
        empty_columns: list[str],
    ) -> None:
        self._mapping = mapping = infer_column_mapping(source.table.column_names, options)
        self._episodes = sort_into_episodes(source, mapping, options)
        self._source = self._episodes.source
        self._features = FeatureReader(self._source, feature_names)
        self._options, self._empty_columns = options, empty_columns
        self._is_export = set(source.table.column_names) >= EXPORT_COLUMNS
        self._derived_columns: set[str] = set()
        if self._is_export:
            action_columns = (name for name in mapping.unmapped if name.startswith(ACTION_PREFIX))
            self._derived_columns = {*DERIVED_COLUMNS, IMPORTANCE, REWARD_REMAINDER, *action_columns}
        self._unmapped = [
            name
            for name in mapping.unmapped
            if name not in self._derived_columns and not _is_row_index(source, name)
        ]
        self._next_columns = find_next_columns(self._unmapped)
        self._notes: list[str] = []
        self._warnings: list[str] = []

    def read_trajectories(self, has_part_per_column: bool) -> Iterator[Trajectories]:
        """Yield the trajectories of each agent."""
        mapping, features = self._mapping, self._features
        state_columns = self._select_state_columns()
        part, states = features.read_observations(state_columns)
        self._reject_episode_log()
        next_columns, next_states = self._read_next_states(state_columns, states)
        self._unmapped = [
            name for name in self._unmapped if name not in state_columns and name not in next_columns
        ]
        episodes, boundaries, boundary_key = refine_episodes(
            self._episodes, mapping, states, next_states, self._options
        )
        is_final = find_final_rows(episodes, mapping.multiple["action"])
        has_final_rows = bool(is_final.any())
        step_rows = ~is_final if has_final_rows else slice(None)
        vectors = {
            role: features.read_matrix(names)[0][step_rows]
            for role in (Q_VALUES, PROBABILITIES)
            if (names := mapping.multiple[role])
        }
        min_action_count = max((rows.shape[1] for rows in vectors.values()), default=0)
        action_spec, actions = features.read_actions(mapping.multiple["action"], step_rows, min_action_count)
        vectors = filter_per_action_signals(vectors, action_spec)
        coordinates = self._find_coordinates(part)
        scalars, text_categories, extra_columns = features.read_scalars(mapping, self._unmapped)
        if (
            has_final_rows
            and "reward" in scalars
            and has_arrival_rewards(episodes, scalars["reward"], mapping.single["reward"])
        ):
            scalars["reward"] = np.roll(scalars["reward"], -1)
            self._notes.append("Each row's reward was assigned to the action in the previous row")
        extra_columns += [name for role in vectors for name in mapping.multiple[role]]
        summary = self._build_summary(boundaries, state_columns, next_columns, extra_columns)
        final_states = states if has_final_rows else next_states
        seeds = read_seeds(episodes, mapping)
        terminated, truncated = read_end_flags(episodes, mapping, is_final)
        parts: tuple[ObservationPart, ...] = (part,)
        if has_part_per_column and len(state_columns) > 1:
            parts, coordinates = features.describe_parts(state_columns), None
        source_rows = self._source.source_rows
        batch = EpisodeBatch(
            lengths=episodes.lengths - 1 if has_final_rows else episodes.lengths,
            observations=_split_parts(states[step_rows], parts),
            final_observations=(
                None if final_states is None else _split_parts(final_states[episodes.last_rows], parts)
            ),
            actions=actions,
            scalars={key: values[step_rows] for key, values in scalars.items()},
            vectors=vectors,
            terminated=terminated,
            truncated=truncated,
            names=None if self._is_export else episodes.names,
            seeds=seeds,
            source_rows=(np.arange(len(states)) if source_rows is None else source_rows)[step_rows],
        )
        episode_counts = [(agent, len(list(group))) for agent, group in groupby(episodes.agents)]
        check_limit(len(episode_counts), MAX_AGENTS, "agents")
        start = 0
        for agent, episode_count in episode_counts:
            yield Trajectories(
                format="a table",
                observation=parts,
                action=action_spec,
                batches=[batch.slice_episodes(start, start + episode_count)],
                agent=agent,
                notes=summary.format_lines(),
                text_categories=text_categories,
                coordinates=coordinates,
                columns=tuple(sorted(mapping.single.items())),
                boundary_key=boundary_key,
            )
            start += episode_count

    def _build_summary(
        self,
        boundaries: Boundaries,
        state_columns: list[str],
        next_columns: list[str],
        extra_columns: list[str],
    ) -> ImportSummary:
        single, action_columns = self._mapping.single, self._mapping.multiple["action"]
        used_columns = {*single.values(), *state_columns, *next_columns, *action_columns, *extra_columns}
        used_columns |= self._derived_columns
        if "episode" in single:
            used_columns.discard(single.get("first", ""))
        all_columns = (*self._source.table.column_names, *self._empty_columns)
        return ImportSummary(
            episodes=boundaries.description + (f", ordered by {single['step']}" if "step" in single else ""),
            state=state_columns,
            action=action_columns,
            reward=single.get("reward"),
            extra=extra_columns,
            ignored=[name for name in all_columns if name not in used_columns],
            notes=self._notes,
            warnings=[*self._warnings, *boundaries.warnings],
            end_flags=[single[role] for role in END_ROLES if role in single],
        )

    def _reject_episode_log(self) -> None:
        """Raise `VisitorError` if the table is a training log with one row per episode."""
        single, multiple, lengths = self._mapping.single, self._mapping.multiple, self._episodes.lengths
        is_bandit_log = any(matches_pattern(name, BANDIT_COLUMN_PATTERN) for name in self._unmapped)
        has_step_data = multiple["state"] or multiple["action"] or self._is_export or is_bandit_log
        if "episode" in single and len(lengths) > 1 and lengths.max() == 1 and not has_step_data:
            raise VisitorError(
                f"the file is a log with one row per episode: each {single['episode']!r} occurs once, "
                f"and there is no observation or action. {EPISODE_LOG_HINT}"
            )

    def _read_next_states(self, state_columns: list[str], states: Array) -> tuple[list[str], Array | None]:
        """Return the next-state columns and their values, if those have the shape of `states`."""
        names = [
            name for name in self._mapping.multiple["next_state"] if self._source.infer_kind(name) != "other"
        ]
        if all(column in self._next_columns for column in state_columns):
            names = [self._next_columns[column] for column in state_columns]
        if names and (next_states := self._features.read_matrix(names)[0]).shape == states.shape:
            return names, next_states
        return [], None

    def _can_be_state(self, name: str) -> bool:
        """Return False for metadata, next-state columns, and binary columns named like an end flag."""
        is_metadata = matches_pattern(name, f"{NON_STATE_PATTERN}|{PADDING_MASK_PATTERN}")
        if is_metadata or name in self._next_columns.values():
            return False
        if guess_role(name) != "done" or self._source.infer_kind(name) != "numeric":
            return True
        return not np.isin(np.nan_to_num(self._source.parse_numbers(name)), (0, 1)).all()

    def _select_state_columns(self) -> list[str]:
        """Return the mapped state columns, or else the unmapped numeric ones, or else the text ones."""
        infer_kind, mapping = self._source.infer_kind, self._mapping
        state_columns = [name for name in mapping.multiple["state"] if infer_kind(name) != "other"]
        xy_columns = self._find_xy_columns()
        is_projection_space_explorer = normalise_name(mapping.single.get("episode", "")) == "line"
        if xy_columns and (self._is_export or is_projection_space_explorer):
            return state_columns or xy_columns
        candidates = [name for name in self._unmapped if self._can_be_state(name)]
        numeric_columns, text_columns = (
            [name for name in candidates if infer_kind(name) == kind] for kind in ("numeric", "text")
        )
        # If there are numeric columns too, a single text column named "state" is a status.
        if (
            numeric_columns
            and not mapping.has_explicit_state
            and [*map(infer_kind, state_columns)] == ["text"]
        ):
            self._unmapped, state_columns = self._unmapped + state_columns, []
        if state_columns:
            return state_columns
        if self._is_export:
            self._notes.append("The export has no observations or map, so the step index is the state")
            return ["t"]
        if not (fallback_columns := numeric_columns or text_columns):
            raise VisitorError(
                "no column contains the state. Name the state columns with --state. "
                f"The columns are: {format_names(self._source.table.column_names)}."
            )
        if unreadable_columns := [name for name in mapping.multiple["state"] if infer_kind(name) == "other"]:
            self._warnings.append(
                f"{format_names(unreadable_columns)} cannot be read as numbers, so "
                f"{format_names(fallback_columns)} became the state. For other columns, pass --state."
            )
        return fallback_columns

    def _find_xy_columns(self) -> list[str]:
        """Return the numeric columns named x and y, or an empty list unless there are exactly two."""
        names = [*self._mapping.multiple["state"], *self._unmapped]
        xy_columns = [name for axis in "xy" for name in names if normalise_name(name) == axis]
        if len(xy_columns) == 2 and all(self._source.infer_kind(name) == "numeric" for name in xy_columns):
            return xy_columns
        return []

    def _find_coordinates(self, part: ObservationPart) -> tuple[str, str] | None:
        """Return the keys of a precomputed embedding: the columns x and y, in the state or outside it."""
        info_names = [name for name in self._find_xy_columns() if name in self._unmapped]
        feature_names = [name for axis in "xy" for name in part.names if normalise_name(name) == axis]
        if len(info_names) == 2:
            return INFO_PREFIX + info_names[0], INFO_PREFIX + info_names[1]
        if len(feature_names) == 2 and len(part.names) <= MAX_FEATURE_COLUMNS:
            return OBSERVATION_PREFIX + feature_names[0], OBSERVATION_PREFIX + feature_names[1]
        return find_coordinate_columns([part])


def _split_parts(states: Array, parts: tuple[ObservationPart, ...]) -> dict[str, Array]:
    blocks = np.hsplit(states, np.cumsum([part.shape[0] for part in parts])[:-1])
    return {part.key: block for part, block in zip(parts, blocks, strict=True)}


def _is_row_index(source: SourceTable, name: str) -> bool:
    """Detect an index column. One named "row" can be a grid coordinate, so it must also count up by 1."""
    if matches_pattern(name, ROW_INDEX_PATTERN):
        return True
    return (
        matches_pattern(name, "row")
        and source.infer_kind(name) == "numeric"
        and bool((np.diff(source.parse_scalars(name)) == 1).all())
    )
