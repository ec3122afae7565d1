"""Conversion of a table's columns to observations, actions and additional per-step signals."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.columns import TEXT_PREFIX
from rlvisitor.analysis.core.episode import ENTROPY, INFO_PREFIX, LIFE_LOST, VALUE
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.importers.base import MAX_BYTES, check_limit
from rlvisitor.analysis.importers.column_mapping import ColumnMapping
from rlvisitor.analysis.importers.column_parsing import SourceTable
from rlvisitor.analysis.importers.space_inference import MAX_DISCRETE_ACTIONS, NO_ACTIONS, infer_action_spec

MAX_CATEGORIES = 200
MAX_TEXT_COLUMNS = 64
_CHUNK_ROW_COUNT = 4096
_OBSERVATION_PREFIX = r"(?i)^(observations?|obs)[\W_]+"


class ScalarColumns(NamedTuple):
    values: dict[str, Array]
    """By step table key. A text column has category codes."""
    text_categories: dict[str, tuple[str, ...]]
    extra_names: list[str]
    """The names of the source columns, other than the reward's."""


class FeatureReader:
    """A reader that combines columns of `source` into arrays with one row per table row.

    Args:
        source: The sorted table.
        feature_names: By list column, the names of its features, where known.
    """

    def __init__(self, source: SourceTable, feature_names: Mapping[str, list[str]]) -> None:
        self._source, self._feature_names = source, feature_names

    def read_matrix(self, columns: Sequence[str]) -> tuple[Array, list[str]]:
        """Return the feature matrix of `columns`, and its feature names. Text is one-hot encoded."""
        blocks: list[Array] = []
        names: list[str] = []
        for column in columns:
            if self._source.infer_kind(column) == "text":
                codes, categories = self._source.factorise_text(column)
                check_limit(
                    len(categories),
                    MAX_CATEGORIES,
                    f"distinct text values in the column {column!r}",
                    "Name other columns with --state or --action.",
                )
                check_limit(4 * len(codes) * (len(names) + len(categories)), MAX_BYTES, "bytes")
                blocks.append((codes[:, None] == np.arange(len(categories))).astype(np.float32))
                names += [f"{column} = {category}" for category in categories]
            else:
                blocks.append(self._source.parse_numbers(column).reshape(len(self._source), -1))
                names += self._get_feature_names(column, blocks[-1].shape[1])
        return _concatenate_columns(blocks), names

    def read_observations(self, columns: Sequence[str]) -> tuple[ObservationPart, Array]:
        """Read `columns` as one vector. Feature names lose an "obs" prefix if they stay unique."""
        states, names = self.read_matrix(columns)
        short_names = [re.sub(_OBSERVATION_PREFIX, "", name) for name in names]
        names = short_names if len(set(short_names)) == len(short_names) else names
        return ObservationPart(kind="vector", shape=states.shape[1:], names=tuple(names)), states

    def describe_parts(self, columns: Sequence[str]) -> tuple[ObservationPart, ...]:
        """Describe each of `columns` as a part. If feature names repeat, they gain their column's name."""
        names = {column: self.read_observations([column])[0].names for column in columns}
        if len({name for group in names.values() for name in group}) < sum(map(len, names.values())):
            names = {
                column: tuple(f"{re.sub(_OBSERVATION_PREFIX, '', column)} {name}" for name in group)
                for column, group in names.items()
            }
        return tuple(
            ObservationPart(key=column, kind="vector", shape=(len(group),), names=group)
            for column, group in names.items()
        )

    def read_actions(
        self, columns: Sequence[str], step_rows: slice | Mask, min_action_count: int
    ) -> tuple[ActionSpec, Array | None]:
        """Return the action space, and the actions in `step_rows`. One text column is a discrete space."""
        if not columns:
            return NO_ACTIONS, None
        if len(columns) > 1 or self._source.infer_kind(columns[0]) != "text":
            actions, names = self.read_matrix(columns)
            names = [re.sub(r"(?i)^actions?[\W_]+(?=\D)", "", name) for name in names]
            return infer_action_spec(actions[step_rows], names, min_action_count)
        codes, categories = self._source.factorise_text(columns[0])
        used_codes = sorted(np.unique(codes[step_rows]), key=lambda code: categories[code])
        check_limit(
            len(used_codes),
            MAX_DISCRETE_ACTIONS,
            f"distinct actions in the column {columns[0]!r}",
            "Name a numeric column with --action, or pass --action none.",
        )
        action_by_code = np.zeros(len(categories), np.int64)
        action_by_code[used_codes] = np.arange(len(used_codes))
        spec = ActionSpec(kind="discrete", names=tuple(categories[code] for code in used_codes))
        return spec, action_by_code[codes[step_rows]]

    def read_scalars(self, mapping: ColumnMapping, unmapped_columns: Sequence[str]) -> ScalarColumns:
        """Read the reward, value and entropy, and the `unmapped_columns` that are scalar or categorical."""
        source, single = self._source, mapping.single
        values: dict[str, Array] = {
            role: source.parse_scalars(single[role]) for role in ("reward", VALUE, ENTROPY) if role in single
        }
        text_categories: dict[str, tuple[str, ...]] = {}
        extra_names = [single[role] for role in (VALUE, ENTROPY) if role in single]
        for name in unmapped_columns:
            kind = source.infer_kind(name)
            if kind == "numeric" and source.is_scalar(name):
                is_step_table_key = name in (LIFE_LOST, "q_gap") or name.startswith(INFO_PREFIX)
                values[name if is_step_table_key else INFO_PREFIX + name] = source.parse_scalars(name)
                extra_names.append(name)
            elif kind == "text" and len(text_categories) < MAX_TEXT_COLUMNS:
                codes, categories = source.factorise_text(name)
                if len(categories) <= MAX_CATEGORIES:
                    key = TEXT_PREFIX + name.removeprefix(TEXT_PREFIX)
                    values[key], text_categories[key] = codes, tuple(categories)
                    extra_names.append(name)
        return ScalarColumns(values, text_categories, extra_names)

    def _get_feature_names(self, column: str, width: int) -> list[str]:
        if len(names := self._feature_names.get(column, [])) == width:
            return names
        return [f"{column} {index}" for index in range(width)] if width > 1 else [column]


def _concatenate_columns(blocks: list[Array]) -> Array:
    """Compute `np.hstack(blocks)` in chunks that fit the CPU cache, which is far faster for narrow blocks."""
    if len(blocks) == 1:
        return blocks[0]
    matrix = np.empty((len(blocks[0]), sum(block.shape[1] for block in blocks)), np.result_type(*blocks))
    for start in range(0, len(matrix), _CHUNK_ROW_COUNT):
        rows = slice(start, start + _CHUNK_ROW_COUNT)
        np.concatenate([block[rows] for block in blocks], axis=1, out=matrix[rows])
    return matrix
