"""The parser of queries. `ast` supplies the grammar, and only whitelisted nodes are converted."""

import ast
from bisect import bisect_right
from difflib import get_close_matches
from itertools import accumulate

import numpy as np

from rlvisitor.analysis.core.query.syntax import (
    CONSTANTS,
    FUNCTIONS,
    MAX_QUERY_DEPTH,
    MAX_QUERY_LENGTH,
    VARIADIC_FUNCTIONS,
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
from rlvisitor.analysis.core.query.tokens import BACKTICK_HINT, DEPTH_MESSAGE, Token, read_tokens

__all__ = ["Query", "QueryError", "parse_query"]

_UFUNCS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
# As in `DataFrame.query`, these have the precedence of the keywords, so comparisons need no parentheses.
_KEYWORD_BY_SYMBOL = {"&": "and", "|": "or"}


def parse_query(text: str) -> Query:
    """Parse `text`. Its column names are checked when it is evaluated.

    Raises:
        QueryError: If `text` is empty, too long, too deeply nested or not in the query language.
    """
    if not isinstance(text, str):
        raise QueryError(f"Expected a string, got {type(text).__name__}.", 0)
    if len(text) > MAX_QUERY_LENGTH:
        raise QueryError(
            f"The expression is too long: {len(text):,} characters, and the limit is {MAX_QUERY_LENGTH:,}.",
            MAX_QUERY_LENGTH,
        )
    if not (tokens := read_tokens(text)):
        raise QueryError("The expression is empty. An example is: reward > 0 and t < 10", 0)
    return Query(text, _Parser(tokens).parse_tokens())


class _Parser:
    """Converts tokens to a syntax tree. `ast` sees only operators, and a placeholder for each operand."""

    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        words = [
            _KEYWORD_BY_SYMBOL.get(token.text, token.text) if token.kind == "operator" else "_"
            for token in tokens
        ]
        self._source = " ".join(words)
        self._offsets = list(accumulate((len(word) + 1 for word in words[:-1]), initial=0))

    def parse_tokens(self) -> Node:
        last_token = self._tokens[-1]
        if last_token.kind == "operator" and last_token.text not in ")]}":
            raise QueryError(f"Expected a value after {last_token.text!r}.", last_token.position)
        try:
            tree = ast.parse(self._source, mode="eval")
        except SyntaxError as error:
            token = self._find_token(max((error.offset or 1) - 1, 0))
            raise QueryError(f"Invalid syntax at {token.text!r}.", token.position) from None
        except RecursionError, MemoryError:
            raise QueryError(DEPTH_MESSAGE, 0) from None
        return self._convert_node(tree.body, 0)

    def _find_token(self, source_offset: int) -> Token:
        return self._tokens[bisect_right(self._offsets, source_offset) - 1]

    def _convert_node(self, node: ast.expr, depth: int) -> Node:
        token = self._find_token(node.col_offset)
        position = token.position
        if depth > MAX_QUERY_DEPTH:
            raise QueryError(DEPTH_MESSAGE, position)

        def convert_operands(*operands: ast.expr) -> tuple[Node, ...]:
            return tuple(self._convert_node(operand, depth + 1) for operand in operands)

        match node:
            case ast.Name():
                return _convert_operand(token)
            case ast.BoolOp(operator, values):
                return Logic(position, convert_operands(*values), _UFUNCS[type(operator)])
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return Logic(position, convert_operands(operand), np.logical_not)
            case ast.UnaryOp(operator, operand):
                operands = convert_operands(operand)
                if isinstance(number := operands[0], Number):
                    return Number(position, float(_UFUNCS[type(operator)](float(number.value))))
                return Arithmetic(position, operands, _UFUNCS[type(operator)])
            case ast.BinOp(left, operator, right):
                return Arithmetic(position, convert_operands(left, right), _UFUNCS[type(operator)])
            case ast.Compare(
                left,
                [ast.In() | ast.NotIn() as operator],
                [ast.List(items) | ast.Tuple(items) | ast.Set(items)],
            ):
                membership = _build_membership(position, convert_operands(left, *items))
                is_negated = isinstance(operator, ast.NotIn)
                return Logic(position, (membership,), np.logical_not) if is_negated else membership
            case ast.Compare(left, operators, others) if all(type(item) in _UFUNCS for item in operators):
                functions = tuple(_UFUNCS[type(item)] for item in operators)
                return Comparison(position, convert_operands(left, *others), functions)
            case ast.Call(ast.Name(), arguments, []) if token.kind == "name":
                function = _get_function(token, len(arguments))
                return Arithmetic(position, convert_operands(*arguments), function)
        raise QueryError(_describe_unsupported_node(node), position)


def _convert_operand(token: Token) -> Node:
    if token.kind == "string":
        return String(token.position, token.unquoted_text, token.position + len(token.text))
    if token.kind == "number":
        # Every literal is a float, so no expression can build a huge integer.
        try:
            return Number(token.position, float(token.text))
        except ValueError:
            raise QueryError(f"{token.text!r} is not a decimal number.", token.position) from None
    if token.text in CONSTANTS:
        return Number(token.position, CONSTANTS[token.text])
    return ColumnName(token.position, token.unquoted_text)


def _build_membership(position: int, operands: tuple[Node, ...]) -> Membership:
    for item in operands[1:]:
        if not isinstance(item, Number | String):
            raise QueryError("A list may contain only numbers and quoted strings.", item.position)
    return Membership(position, operands)


def _get_function(token: Token, argument_count: int) -> np.ufunc:
    """Return the function that `token` names, if it takes `argument_count` arguments."""
    name = token.text
    if name not in FUNCTIONS:
        matches = get_close_matches(name, FUNCTIONS, 1)
        hint = f"Did you mean {matches[0]}?" if matches else f"The functions are: {', '.join(FUNCTIONS)}."
        raise QueryError(f"There is no function {name!r}. {hint}", token.position)
    function, is_variadic = FUNCTIONS[name], name in VARIADIC_FUNCTIONS
    if argument_count < function.nin or (argument_count > function.nin and not is_variadic):
        expected = (
            "2 or more arguments" if is_variadic else "2 arguments" if function.nin > 1 else "1 argument"
        )
        raise QueryError(
            f"{name} takes {expected}, got {argument_count}. It applies to each step separately.",
            token.position,
        )
    return function


def _describe_unsupported_node(node: ast.expr) -> str:
    match node:
        case ast.Compare():
            return "'in' needs a list on its right, as in: action in [0, 1]. It cannot be chained."
        case ast.List() | ast.Tuple() | ast.Set():
            return "A list is valid only after 'in'. Combine comparisons with 'and' or 'or'."
        case ast.Subscript():
            return f"A query has no subscripts. {BACKTICK_HINT}."
        case ast.Call():
            return f"Only these functions can be called, with positional arguments: {', '.join(FUNCTIONS)}."
    return "This syntax is not supported in a query."
