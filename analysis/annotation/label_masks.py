"""Conversion between labels and row masks of a step table, and the automatic labels."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.core.catalog import Catalog
from rlvisitor.analysis.core.episode import LIFE_LOST, VALUE
from rlvisitor.analysis.core.labels import Label, Span, find_spans
from rlvisitor.analysis.core.query.columns import validate_self_contained
from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.analysis.core.query.syntax import Query, QueryError
from rlvisitor.analysis.core.steps import Categories, StepTable

EXTREME_QUANTILE = 0.002
AUTOMATIC_LABEL_NAMES = (
    "Episode start",
    "Episode end",
    "Life lost",
    *(f"{extreme} {key}" for key in ("reward", VALUE) for extreme in ("Highest", "Lowest")),
)


def convert_mask_to_spans(table: StepTable, mask: Mask) -> dict[str, tuple[Span, ...]]:
    """Return the ranges of steps where `mask` is True, by episode id."""
    episode_indices = np.flatnonzero(np.logical_or.reduceat(mask, table.starts[:-1])).tolist()
    return {
        table.episodes[index].info.id: find_spans(mask[table.get_episode_rows(index)])
        for index in episode_indices
    }


def build_label_masks(table: StepTable, labels: Iterable[Label]) -> dict[str, Mask]:
    """Return a row mask by name for each label that has steps in `table`, which is of one environment.

    A column that a saved query reads and `table` lacks is NaN. An invalid saved query selects no step.
    """
    environment_key = next((environment.key for environment in Catalog(table.agents).environments), "")
    masks = {}
    for label in labels:
        query_mask = None
        if expression := label.query.get(environment_key):
            with suppress(QueryError):
                query_mask = evaluate_query(table, parse_saved_query(expression), allow_unknown_names=True)
        if (mask := build_span_mask(table, label.steps, query_mask)).any():
            masks[label.name] = mask
    return masks


def parse_saved_query(expression: str) -> Query:
    """Parse a label's query. Raise `QueryError` if it is invalid, or depends on a map or on labels."""
    query = parse_query(expression)
    validate_self_contained(query, "A saved query")
    return query


def build_span_mask(
    table: StepTable, steps: Mapping[str, Iterable[Span]], base_mask: Mask | None = None
) -> Mask:
    """Return the row mask of `steps`, which holds ranges by episode id. `base_mask` is updated in place."""
    mask = np.zeros(len(table), np.bool_) if base_mask is None else base_mask
    for episode_id in steps.keys() & table.episode_index_by_id.keys():
        episode_mask = mask[table.get_episode_rows(table.episode_index_by_id[episode_id])]
        for start, end in steps[episode_id]:
            episode_mask[start:end] = True
    return mask


def build_automatic_masks(table: StepTable) -> dict[str, Mask]:
    """Return a row mask for each of `AUTOMATIC_LABEL_NAMES` that has steps in `table`."""
    masks = {
        "Episode start": table.get_values("t") == 0,
        "Episode end": table.get_values("steps_to_end") == 0,
    }
    if LIFE_LOST in table.columns:
        masks["Life lost"] = table.get_values(LIFE_LOST) == 1
    for key in ("reward", VALUE):
        values = table.get_values(key) if key in table.columns else np.empty(0)
        if len(finite_values := values[np.isfinite(values)]):
            low, high = np.quantile(finite_values, [EXTREME_QUANTILE, 1 - EXTREME_QUANTILE], method="nearest")
            for extreme, exclusive, inclusive in (
                ("Highest", values > high, values >= high),
                ("Lowest", values < low, values <= low),
            ):
                # Exclude the quantile's own value if it is frequent, as a reward of 0 often is.
                masks[f"{extreme} {key}"] = (
                    inclusive if inclusive.mean() <= 10 * EXTREME_QUANTILE else exclusive
                )
    return {name: mask for name, mask in masks.items() if mask.any()}


def convert_masks_to_categories(masks: dict[str, Mask], row_count: int) -> Categories:
    """Convert label masks to a categorical column.

    Where masks overlap, the later one determines the code. Selecting a label still selects all of its rows.
    """
    codes = np.zeros(row_count, np.int32)
    for code, mask in enumerate(masks.values(), start=1):
        codes[mask] = code
    return Categories(codes, ("", *masks), ("none", *masks), masks)
