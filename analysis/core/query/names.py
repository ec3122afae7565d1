"""The resolution of a query's column names and category names, with suggestions for unknown ones."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import pairwise

from rlvisitor.analysis.core.query.columns import POSITION_COLUMNS
from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.analysis.core.query.syntax import (
    ColumnName,
    Comparison,
    Membership,
    Node,
    Query,
    QueryError,
    String,
    iterate_nodes,
)
from rlvisitor.analysis.core.query.tokens import BACKTICK_HINT, format_column_name, format_string
from rlvisitor.analysis.core.steps import Categories, StepTable

SUGGESTION_COUNT = 3
MAX_LISTED_VALUES = 12


def find_category_codes(categories: Categories, name: str) -> list[int]:
    """Return the code of the category whose key is `name`, else those whose display name is."""
    if name in categories.keys:
        return [categories.keys.index(name)]
    return [code for code, label in enumerate(categories.labels) if label == name]


def replace_display_names(table: StepTable, query: Query) -> Query:
    """Return `query` with each display name of a category replaced by its key.

    The display name of an agent or a condition depends on the others, so a stored query needs keys.
    `evaluate_query` must have accepted `query` on `table`.
    """
    keys_by_string: dict[String, str] = {}
    for first, second in (pair for node in iterate_nodes(query.root) for pair in _list_compared_pairs(node)):
        name, string = (second, first) if isinstance(first, String) else (first, second)
        if isinstance(name, ColumnName) and isinstance(string, String):
            categories = table.get_categories(name.key)
            if len(codes := find_category_codes(categories, string.value)) == 1:
                keys_by_string[string] = categories.keys[codes[0]]
    text = query.text
    for string in sorted(keys_by_string, key=lambda string: -string.position):
        if keys_by_string[string] != string.value:
            text = text[: string.position] + format_string(keys_by_string[string]) + text[string.end :]
    return parse_query(text)


def validate_columns(query: Query, keys: Collection[str]) -> None:
    """Raise `QueryError` for the first column of `query` that is not in `keys`."""
    for node in iterate_nodes(query.root):
        if isinstance(node, ColumnName) and node.key not in keys:
            raise _create_column_error(node, keys)


def _create_column_error(name: ColumnName, keys: Collection[str]) -> QueryError:
    """Return the error for the unknown column `name`, which lists the nearest of `keys`."""
    reason = f"There is no column {name.key!r}."
    if name.key in POSITION_COLUMNS:
        reason += " x and y are coordinates on a map, which `embed` creates."
    elif name.key == "label":
        reason += " No step has a label."
    elif name.key == "checkpoint":
        reason += " No agent has a training step."
    else:
        matches = _find_nearest_names(name.key, keys, 0.6)
        is_close = bool(matches)
        names = [format_column_name(key) for key in matches or _find_nearest_names(name.key, keys, 0)]
        reason += (
            f" Did you mean {' or '.join(names)}?" if is_close else f" The nearest are {', '.join(names)}."
        )
        if any(text.startswith("`") for text in names):
            reason += f" {BACKTICK_HINT}."
        if not is_close:
            reason += f" A text value needs quotes: {format_string(name.key)}."
    return QueryError(reason, name.position)


def create_category_error(key: str, string: String, categories: Categories) -> QueryError:
    """Return the error for a `string` that names none of the `categories` of the column `key`."""
    names = dict.fromkeys(filter(None, (*categories.labels, *categories.keys)))
    if matches := _find_nearest_names(string.value, names, 0.6):
        hint = f"Did you mean {' or '.join(map(format_string, matches))}?"
    else:
        suffix = ", …" if len(categories.labels) > MAX_LISTED_VALUES else "."
        hint = (
            f"Its values are {', '.join(map(format_string, categories.labels[:MAX_LISTED_VALUES]))}{suffix}"
        )
    return QueryError(f"The column {key!r} has no value {string.value!r}. {hint}", string.position)


def _find_nearest_names(name: str, candidates: Collection[str], cutoff: float) -> list[str]:
    """Return the candidates that are most similar to `name`, or contain it, ignoring case."""
    candidate_by_folded = {candidate.casefold(): candidate for candidate in candidates}
    folded_name = name.casefold()
    if folded_name in candidate_by_folded:
        return [candidate_by_folded[folded_name]]
    containing = sorted((text for text in candidate_by_folded if folded_name in text), key=len)
    similar = get_close_matches(folded_name, candidate_by_folded, SUGGESTION_COUNT, cutoff)
    matches = dict.fromkeys((*(containing if len(name) > 1 else ()), *similar))
    return [candidate_by_folded[text] for text in matches][:SUGGESTION_COUNT]


def _list_compared_pairs(node: Node) -> Sequence[tuple[Node, Node]]:
    if isinstance(node, Membership):
        return [(node.operands[0], item) for item in node.operands[1:]]
    return list(pairwise(node.operands)) if isinstance(node, Comparison) else ()
