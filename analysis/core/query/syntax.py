"""The syntax tree of a query, and the functions that it may call."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rlvisitor.analysis.core.errors import VisitorError

MAX_QUERY_LENGTH = 2000
MAX_QUERY_DEPTH = 64

FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.absolute,
    "min": np.minimum,
    "max": np.maximum,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "arctan2": np.arctan2,
    "hypot": np.hypot,
    "degrees": np.degrees,
    "floor": np.floor,
    "ceil": np.ceil,
    "sign": np.sign,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "isfinite": np.isfinite,
}
VARIADIC_FUNCTIONS = ("min", "max")
CONSTANTS: dict[str, float] = {"True": True, "False": False, "pi": np.pi, "inf": np.inf}


class QueryError(VisitorError):
    """A query is invalid, or does not fit the step table.

    Attributes:
        reason: The message without the position.
        position: The index, from 0, of the character of the query's text at which the error starts.
    """

    def __init__(self, reason: str, position: int) -> None:
        super().__init__(reason, position)
        self.reason, self.position = reason, position

    def __str__(self) -> str:
        return f"Invalid query at character {self.position + 1:,}: {self.reason}"


@dataclass(frozen=True)
class Node:
    position: int
    """The index of the node's first character in the query's text."""


@dataclass(frozen=True)
class Number(Node):
    value: float
    """A bool for True and False."""


@dataclass(frozen=True)
class String(Node):
    value: str
    end: int
    """The index after the closing quote."""


@dataclass(frozen=True)
class ColumnName(Node):
    key: str


@dataclass(frozen=True)
class Operation(Node):
    operands: tuple[Node, ...]


@dataclass(frozen=True)
class Arithmetic(Operation):
    """An operator or a function on numbers. A binary `function` is folded over the operands."""

    function: np.ufunc


@dataclass(frozen=True)
class Logic(Operation):
    """`and`, `or` or `not` on booleans."""

    function: np.ufunc


@dataclass(frozen=True)
class Comparison(Operation):
    """A chain of comparisons, with one of `functions` between each pair of adjacent operands."""

    functions: tuple[np.ufunc, ...]


@dataclass(frozen=True)
class Membership(Operation):
    """Whether the first operand equals any of the others, which are literals."""


@dataclass(frozen=True)
class Query:
    """A parsed query. Two are equal if their texts are."""

    text: str
    root: Node = field(compare=False, repr=False)

    @property
    def columns(self) -> frozenset[str]:
        """The keys of the columns that the query reads."""
        return frozenset(node.key for node in iterate_nodes(self.root) if isinstance(node, ColumnName))


def iterate_nodes(root: Node) -> Iterator[Node]:
    """Yield `root` and its descendants, in the order of the text."""
    yield root
    if isinstance(root, Operation):
        for operand in root.operands:
            yield from iterate_nodes(operand)
