"""The tokens of a query, and the syntax errors that are detectable from them alone."""

import keyword
import re
from itertools import takewhile
from typing import Literal, NamedTuple, cast

from rlvisitor.analysis.core.query.syntax import CONSTANTS, MAX_QUERY_DEPTH, QueryError

TokenKind = Literal["name", "quoted_name", "string", "number", "operator"]

DEPTH_MESSAGE = f"The expression is nested more than {MAX_QUERY_DEPTH} levels deep."
BACKTICK_HINT = "A column name with spaces or symbols needs backticks"

_NAME_PATTERN = r"[^\W\d]\w*"
_TOKEN_PATTERN = re.compile(
    rf"""(?P<quoted_name>`(?:[^`]|``)*+`)
    |(?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
    |(?P<number>\.?[0-9](?:[eE][+-][0-9]|[\w.])*+)
    |(?P<name>{_NAME_PATTERN})
    |(?P<operator>\*\*|//|===|[<>=!]=|&&|\|\||<>|=[<>]|\S)""",
    re.VERBOSE | re.DOTALL,
)
_WORD_OPERATORS = ("and", "or", "not", "in")
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_OPERATORS = {*"+-*/%<>&|~,()[]{}", "**", "//", "==", "!=", "<=", ">=", *_WORD_OPERATORS}
_REPLACEMENTS = {
    **dict.fromkeys(("=", "===", "is"), "=="),
    **dict.fromkeys(("&&", "AND"), "and"),
    **dict.fromkeys(("||", "OR"), "or"),
    **dict.fromkeys(("!", "NOT"), "not"),
    **dict.fromkeys(("<>", "≠"), "!="),
    **dict.fromkeys(("=<", "≤"), "<="),
    **dict.fromkeys(("=>", "≥"), ">="),
    **dict.fromkeys(("None", "nan", "NaN"), "isnan(COLUMN)"),
    **dict.fromkeys("\u201c\u201d\u2018\u2019", 'straight quotes (")'),
    "IN": "in",
    "^": "**",
    "\u2212": "-",
    "true": "True",
    "false": "False",
}


class Token(NamedTuple):
    kind: TokenKind
    text: str
    """The token as it was written, with any quotes."""
    position: int

    @property
    def unquoted_text(self) -> str:
        if self.kind == "quoted_name":
            return self.text[1:-1].replace("``", "`")
        return re.sub(r"""\\(["'\\])""", r"\1", self.text[1:-1]) if self.kind == "string" else self.text


def format_column_name(key: str) -> str:
    """Return the column `key` as it is written in a query, with backticks if it needs them."""
    is_reserved = keyword.iskeyword(key) or key in CONSTANTS or key in _REPLACEMENTS
    return key if re.fullmatch(_NAME_PATTERN, key) and not is_reserved else f"`{key.replace('`', '``')}`"


def format_string(value: str) -> str:
    """Return `value` as a string literal of a query."""
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def read_tokens(text: str) -> list[Token]:
    """Split `text` into tokens.

    Raises:
        QueryError: For an unsupported token, unbalanced quotes or brackets, or a missing operator.
    """
    tokens = [
        Token(
            cast("TokenKind", "operator" if match[0] in _OPERATORS else match.lastgroup),
            match[0],
            match.start(),
        )
        for match in _TOKEN_PATTERN.finditer(text)
    ]
    for token in tokens:
        _validate_token(token)
    _validate_brackets(tokens)
    for index in range(1, len(tokens)):
        _validate_adjacency(tokens, index)
    return tokens


def join_alternatives(first: str, second: str) -> str:
    """Join two queries by `or`, omitting the alternatives of `second` that `first` already has."""
    alternatives = _split_alternatives(first)
    return " or ".join([first, *(text for text in _split_alternatives(second) if text not in alternatives)])


def _split_alternatives(text: str) -> list[str]:
    """Split `text` at each `or` outside brackets. No operator has a lower precedence."""
    alternatives, start, depth = [], 0, 0
    for token in read_tokens(text):
        depth += (token.text in _CLOSING_BRACKETS) - (token.text in _CLOSING_BRACKETS.values())
        if depth == 0 and token.text in ("or", "|"):
            alternatives.append(text[start : token.position].strip())
            start = token.position + len(token.text)
    return [*alternatives, text[start:].strip()]


def _validate_token(token: Token) -> None:
    if token.text in _REPLACEMENTS:
        raise QueryError(f"Write {_REPLACEMENTS[token.text]} instead of {token.text}.", token.position)
    if token.text in ('"', "'", "`"):
        raise QueryError(f"The opening {token.text} is never closed.", token.position)
    if token.text == ".":
        raise QueryError(f"A query has no attributes or methods. {BACKTICK_HINT}.", token.position)
    is_keyword = token.kind == "name" and keyword.iskeyword(token.text) and token.text not in CONSTANTS
    if is_keyword or (token.kind == "operator" and token.text not in _OPERATORS):
        raise QueryError(f"{token.text!r} is not supported in a query.", token.position)


def _validate_brackets(tokens: list[Token]) -> None:
    open_brackets: list[Token] = []
    for token in tokens:
        if token.text in _CLOSING_BRACKETS:
            open_brackets.append(token)
            if len(open_brackets) > MAX_QUERY_DEPTH:
                raise QueryError(DEPTH_MESSAGE, token.position)
        elif token.text in _CLOSING_BRACKETS.values() and (
            not open_brackets or _CLOSING_BRACKETS[open_brackets.pop().text] != token.text
        ):
            raise QueryError(f"{token.text!r} has no matching opening bracket.", token.position)
    if open_brackets:
        raise QueryError(f"{open_brackets[-1].text!r} is never closed.", open_brackets[-1].position)


def _validate_adjacency(tokens: list[Token], index: int) -> None:
    """Raise `QueryError` if the token at `index` starts an operand directly after another operand."""
    previous, token = tokens[index - 1], tokens[index]
    if token.kind == "operator" or (previous.kind == "operator" and previous.text not in ")]}"):
        return
    reason = f"Expected an operator before {token.text}."
    words = list(takewhile(lambda other: other.kind in ("name", "number"), tokens[index - 1 :]))
    if previous.kind == "name" and len(words) > 1:
        reason += f" {BACKTICK_HINT}: `{' '.join(word.text for word in words)}`."
    raise QueryError(reason, token.position)
