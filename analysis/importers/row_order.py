"""Sorting of a table's rows by agent, episode and step."""

import warnings
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.base import MAX_EPISODES, ImportOptions, check_limit
from rlvisitor.analysis.importers.boundaries import END_ROLES
from rlvisitor.analysis.importers.column_mapping import (
    AMBIGUOUS_EPISODE_PATTERN,
    ColumnMapping,
    format_names,
    matches_pattern,
)
from rlvisitor.analysis.importers.column_parsing import SourceTable, to_numpy
from rlvisitor.analysis.importers.space_inference import compute_episode_lengths

TOTALS_LABEL_PATTERN = "(grand)?totals?|sum|average|mean"


class SortedEpisodes(NamedTuple):
    """A sorted table, and its division into episodes. `lengths`, `names` and `agents` are per episode."""

    source: SourceTable
    lengths: Array
    names: list[str]
    agents: list[str]
    group_ends: Mask
    """The last row of each combination of agent, seed, environment and episode id."""
    restarts: Mask
    """The rows after which the step column restarts."""

    @property
    def last_rows(self) -> Array:
        """The index of each episode's last row."""
        return np.asarray(np.cumsum(self.lengths) - 1)


def has_episode_ids(mapping: ColumnMapping) -> bool:
    """Return whether there is an episode column whose name cannot also mean a group of episodes."""
    name = mapping.single.get("episode")
    return name is not None and not matches_pattern(name, AMBIGUOUS_EPISODE_PATTERN)


def sort_into_episodes(source: SourceTable, mapping: ColumnMapping, options: ImportOptions) -> SortedEpisodes:
    """Sort the rows of `source`, and split them by id columns, end flags or restarts of the step column.

    Raises:
        VisitorError: If nothing identifies the episodes, or the id, step and flag columns are inconsistent.
    """
    single, multiple = mapping.single, mapping.multiple
    _reject_totals_row(source, mapping)
    for role in ("episode", "step"):
        if (name := single.get(role)) and (is_null := source.get_null_mask(name)).any():
            raise source.create_cell_error(name, int(is_null.argmax()), f"so the row has no {role}")
    has_ids = has_episode_ids(mapping)
    flags = [source.parse_flags(single[role]) for role in END_ROLES if role in single]
    end_flags = np.logical_or.reduce(flags) if flags else None
    steps = _parse_steps(source, single["step"]) if "step" in single else None
    has_restarts = steps is not None and (steps[1:] == steps[0]).any()
    # A training log has a step column too, but neither actions nor observations.
    is_trajectory = steps is not None and bool(multiple["action"] or multiple["state"])
    is_trajectory |= bool(multiple["next_state"])
    is_explicit = options.episode == "none" or options.step_limit
    if not (single.keys() & {"episode", "first"} or flags or has_restarts or is_trajectory or is_explicit):
        raise VisitorError(
            "no column identifies a row's episode. If all rows are one episode, pass --episode none; else "
            f"name the column with --episode. The columns are: {format_names(source.table.column_names)}."
        )
    # Each seed and each parallel environment numbers its episodes independently.
    factorised_columns = {
        role: source.factorise(single[role]) for role in ("agent", "seed", "env", "episode") if role in single
    }
    keys = np.zeros(len(source), np.int64)
    for codes, categories in factorised_columns.values():
        if int(keys.max()) * len(categories) >= 2**62:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * len(categories) + codes
    order = _compute_sort_order(source, keys, steps, single.get("step", ""), has_ids)
    if order is not None:
        source, keys = source.take_rows(order), keys[order]
    rows = slice(None) if order is None else order
    is_last = np.append(keys[1:] != keys[:-1], True)
    group_ends, restarts = is_last.copy(), np.zeros_like(is_last)
    if steps is not None and not has_ids:
        # With end flags, equal step values indicate a coarse clock rather than single-step episodes.
        differences = np.diff(steps[rows])
        restarts[:-1] = (differences <= 0 if end_flags is None else differences < 0) & ~group_ends[:-1]
    if end_flags is None:
        is_last |= restarts
    elif has_ids:
        _reject_early_end_flags(source, end_flags[rows], is_last, single["episode"])
    else:
        is_last |= end_flags[rows]
    lengths = compute_episode_lengths(is_last)
    check_limit(len(lengths), MAX_EPISODES, "episodes")
    last_rows = np.flatnonzero(is_last) if order is None else order[is_last]
    names_by_role = {
        role: [categories[code] for code in codes[last_rows]]
        for role, (codes, categories) in factorised_columns.items()
    }
    if not has_ids and len(set(names_by_role.get("episode", ()))) < len(lengths):
        names_by_role["episode"] = [str(index) for index in range(len(lengths))]
    agents = names_by_role.get("agent", [""] * len(lengths))
    return SortedEpisodes(source, lengths, names_by_role["episode"], agents, group_ends, restarts)


def _reject_totals_row(source: SourceTable, mapping: ColumnMapping) -> None:
    """Reject a spreadsheet's final row of totals, which would become an extra agent or episode."""
    for name in filter(None, map(mapping.single.get, ("agent", "seed", "episode"))):
        label = source.table[name][-1].as_py()
        if not (isinstance(label, str) and matches_pattern(label, TOTALS_LABEL_PATTERN) and len(source) > 1):
            continue
        codes = source.factorise(name)[0]
        if codes[-1] not in codes[:-1]:
            raise source.create_cell_error(
                name, len(source) - 1, "which marks a row of totals, not a step. Delete that row"
            )


def _compute_sort_order(
    source: SourceTable, keys: Array, steps: Array | None, step_column: str, has_ids: bool
) -> Array | None:
    """Return the permutation that sorts by `keys`, then `steps`, or None if the rows are sorted."""
    is_increasing = steps is None or steps[1:] > steps[:-1]
    if ((keys[1:] > keys[:-1]) | (keys[1:] == keys[:-1]) & is_increasing).all():
        return None
    if steps is None:
        return np.argsort(keys, kind="stable")
    order = _argsort_pairs(keys, steps)
    if not (is_duplicate := (np.diff(keys[order]) == 0) & (np.diff(steps[order]) == 0)).any():
        return order
    if not has_ids:
        # The steps restart in each episode, and only the original row order separates the episodes.
        return np.argsort(keys, kind="stable")
    first, second = map(source.format_location, sorted(order[is_duplicate.argmax() :][:2]))
    raise VisitorError(
        f"{first} and {second} have the same episode and the same {step_column!r}. If they belong to "
        f"different agents or runs, name that column with --agent. If {step_column!r} does not count steps, "
        "pass --step none."
    )


def _argsort_pairs(keys: Array, steps: Array) -> Array:
    """Sort by `keys`, then `steps`. One integer sort is several times faster than `np.lexsort`."""
    step_range = float(steps.max()) - float(steps.min()) + 1
    if step_range * (int(keys.max()) + 1) < 2**53 and (steps == np.floor(steps)).all():
        return np.argsort(keys * int(step_range) + (steps - steps.min()).astype(np.int64))
    return np.lexsort((steps, keys))


def _reject_early_end_flags(source: SourceTable, end_flags: Mask, is_last: Mask, episode_column: str) -> None:
    """Raise `VisitorError` if an end flag is set inside an episode of `episode_column`."""
    # A flag may stay set until the last row, or precede a row that has only the final observation.
    is_early = end_flags[:-1] & ~is_last[:-1] & ~end_flags[1:] & ~is_last[1:]
    if is_early.any():
        raise VisitorError(
            f"{source.format_location(int(is_early.argmax()))} ends an episode, but {episode_column!r} does "
            "not change. If several runs share episode ids, name their column with --agent. To split by "
            "ids only, pass --done none; to split by flags only, pass --episode none."
        )


def _parse_steps(source: SourceTable, name: str) -> Array:
    """Parse a column of step numbers, times or dates into sortable numbers."""
    if pa.types.is_temporal(data_type := source.get_column(name).type):
        return to_numpy(source.get_column(name).cast(pa.int32() if data_type.bit_width == 32 else pa.int64()))
    if source.infer_kind(name) == "numeric":
        return source.parse_scalars(name)
    import pandas as pd

    text = source.get_column(name).to_pandas()
    with warnings.catch_warnings(action="ignore"):
        candidates = [
            pd.to_datetime(text, dayfirst=day_first, errors="coerce", utc=True) for day_first in (False, True)
        ]
    ranks = [times.rank(method="dense").to_numpy() for times in candidates if times.notna().all()]
    if not ranks:
        reason = "which is not a step or time (--step none ignores the column)"
        raise source.create_cell_error(name, int(candidates[0].isna().argmax()), reason)
    if (is_ambiguous := ranks[0] != ranks[-1]).any():
        reason = "whose day and month are ambiguous. Write dates as 2024-12-31"
        raise source.create_cell_error(name, int(is_ambiguous.argmax()), reason)
    return np.asarray(ranks[0])
