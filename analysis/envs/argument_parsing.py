"""Parsers for environment arguments and wrapper lists given as text. Nothing is evaluated."""

import ast
import reprlib
from typing import Any

from rlvisitor.analysis.core.errors import VisitorError, wrap_validation_errors
from rlvisitor.analysis.core.specs import WrapperConfig

BARE_WORD_VALUES = {"true": True, "false": False, "none": None, "null": None}
# The syntax tree takes some hundreds of bytes per input character.
MAX_LITERAL_LENGTH = 50_000


def parse_literal(text: str, parameter: str) -> Any:
    """Parse a Python literal, or `dict(name=literal, ...)`, without evaluating it.

    Raises:
        VisitorError: If `text` is anything else. The message names `parameter`.
    """
    if len(text) > MAX_LITERAL_LENGTH:
        raise VisitorError(
            f"`{parameter}` must have at most {MAX_LITERAL_LENGTH:,} characters, got {len(text):,}."
        )
    try:
        match expression := ast.parse(text.strip(), mode="eval").body:
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
                return {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
        return ast.literal_eval(expression)
    # The parser reports the overflow of its own stack as a MemoryError.
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError) as error:
        raise VisitorError(f"`{parameter}` must be a Python literal, got {reprlib.repr(text)}.") from error


def parse_arguments(text: str) -> dict[str, Any]:
    """Parse keyword arguments such as `is_slippery=False, map_name=8x8`. A bare word is a string."""
    arguments = {}
    for pair in _split_top_level(text):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (equals and name.isidentifier()):
            raise VisitorError(
                f"An argument must be name=value, such as is_slippery=False, got {reprlib.repr(pair)}."
            )
        arguments[name] = _parse_value(value, name)
    return arguments


def parse_values(text: str, parameter: str) -> list[Any]:
    """Parse comma-separated values of `parameter`, each as in `parse_arguments`."""
    return [_parse_value(value, parameter) for value in _split_top_level(text)]


def parse_wrappers(text: str) -> list[WrapperConfig]:
    """Parse wrappers such as `TimeFeatureWrapper, FrameStackObservation(stack_size=4)`, innermost first."""
    wrappers = []
    for call in _split_top_level(text):
        path, bracket, arguments = call.partition("(")
        if bracket and not arguments.endswith(")"):
            raise VisitorError(f"The wrapper {reprlib.repr(call)} lacks its closing bracket.")
        with wrap_validation_errors():
            wrappers.append(WrapperConfig(path=path.strip(), arguments=parse_arguments(arguments[:-1])))
    return wrappers


def _parse_value(text: str, parameter: str) -> Any:
    try:
        return parse_literal(text, parameter)
    except VisitorError:
        # A mistyped container must not reach the environment as a string.
        if text.startswith(("(", "[", "{", "dict(")) or len(text) > MAX_LITERAL_LENGTH:
            raise
        return BARE_WORD_VALUES.get(text.lower(), text)


def _split_top_level(text: str) -> list[str]:
    """Split `text` at the commas outside brackets and quotes."""
    items, start, depth, quote = [], 0, 0, ""
    for index, character in enumerate(text):
        if character in "'\"" and quote in ("", character):
            quote = "" if quote else character
        depth += 0 if quote else (character in "([{") - (character in ")]}")
        if character == "," and not (depth or quote):
            items.append(text[start:index])
            start = index + 1
    return [item.strip() for item in (*items, text[start:]) if item.strip()]
