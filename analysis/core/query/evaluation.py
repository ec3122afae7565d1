"""The evaluation of a query on a step table, with NumPy's ufuncs."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.query.columns import is_text_column, list_query_columns, read_numbers
from rlvisitor.analysis.core.query.names import (
    create_category_error,
    find_category_codes,
    validate_columns,
)
from rlvisitor.analysis.core.query.syntax import (
    Arithmetic,
    ColumnName,
    Comparison,
    Logic,
    Membership,
    Node,
    Number,
    Query,
    QueryError,
    String,
)
from rlvisitor.analysis.core.query.tokens import format_column_name, format_string
from rlvisitor.analysis.core.steps import StepTable

Value = Array | float
"""A column, or a Python scalar. NumPy casts a Python scalar to the precision of a float32 column."""


def evaluate_query(
    table: StepTable, query: Query, positions: Array | None = None, *, allow_unknown_names: bool = False
) -> Mask:
    """Return a new mask of the rows of `table` at which `query` is true.

    Args:
        table: The steps.
        query: The parsed query.
        positions: Each row's coordinates on a map, shape (len(table), 2). They are the columns x and y.
        allow_unknown_names: If True, a column that `table` lacks is NaN, and a category that it lacks matches
            no row. A stored query needs this, since it also applies to tables of other episodes.

    Raises:
        QueryError: If a name is unknown, an operand has the wrong type, or the result is not boolean.
    """
    if not table.episodes:
        return np.zeros(0, np.bool_)
    evaluator = _Evaluator(table, positions, allow_unknown_names)
    if not allow_unknown_names:
        validate_columns(query, evaluator.columns)
    with np.errstate(all="ignore"):
        return np.broadcast_to(evaluator.evaluate_boolean(query.root), len(table)).astype(np.bool_)


class _Evaluator:
    def __init__(self, table: StepTable, positions: Array | None, allow_unknown_names: bool) -> None:
        self._table, self._positions, self._allow_unknown_names = table, positions, allow_unknown_names
        self.columns = list_query_columns(table, positions is not None)

    def evaluate_boolean(self, node: Node) -> Value:
        value = self._evaluate_node(node)
        if np.asarray(value).dtype != np.bool_:
            example = f"{format_column_name(node.key) if isinstance(node, ColumnName) else 'reward'} > 0"
            raise QueryError(
                f"Expected a boolean for each step, got a number. Compare it, as in: {example}",
                node.position,
            )
        return value

    def _evaluate_node(self, node: Node) -> Value:
        match node:
            case Number(value=value):
                return value
            case ColumnName(key=key):
                if key in self.columns and is_text_column(self.columns[key]):
                    example_value = format_string(self._table.get_categories(key).keys[-1])
                    example = f"{format_column_name(key)} == {example_value}"
                    raise QueryError(
                        f"The column {key!r} is text. Compare it with a quoted string, as in: {example}",
                        node.position,
                    )
                return read_numbers(self._table, key, self._positions)
            case Arithmetic(operands=operands, function=function):
                return _apply_ufunc(
                    function, (_convert_to_float(self._evaluate_node(item)) for item in operands)
                )
            case Logic(operands=operands, function=function):
                return _apply_ufunc(function, map(self.evaluate_boolean, operands))
            case Comparison():
                return _apply_ufunc(np.logical_and, self._evaluate_comparisons(node))
            case Membership(operands=operands):
                return self._evaluate_membership(operands[0], operands[1:])
        raise QueryError("A string can only be compared with a column, by ==, != or in.", node.position)

    def _evaluate_comparisons(self, node: Comparison) -> Iterator[Value]:
        """Yield the result of each link of a chain. An operand between two links is evaluated once."""
        left_value: Value | None = None
        for function, (left, right) in zip(node.functions, pairwise(node.operands), strict=True):
            if isinstance(left, String) or isinstance(right, String):
                subject, string = (left, right) if isinstance(right, String) else (right, left)
                if function not in (np.equal, np.not_equal):
                    raise QueryError("Strings have no order. Compare them by ==, != or in.", string.position)
                is_equal, left_value = self._evaluate_membership(subject, [string]), None
                yield is_equal if function is np.equal else np.logical_not(is_equal)
            else:
                values = (
                    self._evaluate_node(left) if left_value is None else left_value,
                    self._evaluate_node(right),
                )
                left_value = values[1]
                yield _apply_ufunc(function, values)

    def _evaluate_membership(self, subject: Node, items: Sequence[Node]) -> Mask:
        mask = np.zeros(len(self._table), np.bool_)
        if numbers := [item.value for item in items if isinstance(item, Number)]:
            values = self._evaluate_node(subject)
            for number in numbers:
                mask |= values == number
        if strings := [item for item in items if isinstance(item, String)]:
            mask |= self._match_categories(subject, strings)
        return mask

    def _match_categories(self, subject: Node, strings: Sequence[String]) -> Mask | bool:
        if isinstance(subject, ColumnName) and subject.key not in self.columns:
            return False
        if not (isinstance(subject, ColumnName) and self.columns[subject.key].is_categorical):
            keys = ", ".join(
                format_column_name(key) for key, column in self.columns.items() if column.is_categorical
            )
            raise QueryError(
                f"A string can only be compared with one of these columns: {keys}.", strings[0].position
            )
        categories = self._table.get_categories(subject.key)
        codes = []
        for string in strings:
            string_codes = find_category_codes(categories, string.value)
            if not (string_codes or self._allow_unknown_names):
                raise create_category_error(subject.key, string, categories)
            codes += string_codes
        return categories.get_row_mask(codes)


def _convert_to_float(value: Value) -> Value:
    """Convert integers and booleans to float64, in which arithmetic cannot wrap around."""
    if not isinstance(value, np.ndarray):
        return float(value)
    return value.astype(
        np.promote_types(value.dtype, np.float32) if value.dtype.kind == "f" else np.float64, copy=False
    )


def _apply_ufunc(function: np.ufunc, operands: Iterable[Value]) -> Value:
    """Apply a unary `function`, or fold a binary one over `operands`. A scalar result is a Python scalar."""
    result: Any = function(*operands) if function.nin == 1 else reduce(function, operands)
    value: Value = result.item() if isinstance(result, np.generic) else result
    return value
