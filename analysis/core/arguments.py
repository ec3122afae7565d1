"""Keyword arguments of environments and wrappers: JSON values, and tuples, which are stored with a tag."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, GetPydanticSchema, JsonValue, PlainSerializer

TUPLE_KEY = "$tuple"
MAX_DEPTH = 32


def _encode_tuples(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"values must be nested at most {MAX_DEPTH} levels deep")
    if isinstance(value, tuple):
        value = {TUPLE_KEY: list(value)}
    if isinstance(value, dict):
        return {key: _encode_tuples(item, depth + 1) for key, item in value.items()}
    return [_encode_tuples(item, depth + 1) for item in value] if isinstance(value, list) else value


def _decode_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        decoded_items = {key: _decode_tuples(item) for key, item in value.items()}
        is_tuple = len(decoded_items) == 1 and isinstance(decoded_items.get(TUPLE_KEY), list)
        return tuple(decoded_items[TUPLE_KEY]) if is_tuple else decoded_items
    return [_decode_tuples(item) for item in value] if isinstance(value, list) else value


def _encode_arguments(arguments: Any) -> Any:
    if not isinstance(arguments, dict):
        return arguments
    return {name: _encode_tuples(value) for name, value in arguments.items()}


def _decode_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: _decode_tuples(value) for name, value in arguments.items()}


def _encode_values(values: Any) -> Any:
    return _encode_tuples(values)


Arguments = Annotated[
    dict[str, Any],
    GetPydanticSchema(lambda _, handler: handler(dict[str, JsonValue])),
    BeforeValidator(_encode_arguments),
    AfterValidator(_decode_arguments),
    PlainSerializer(_encode_arguments, when_used="json"),
]
ArgumentValues = Annotated[
    list[Any],
    GetPydanticSchema(lambda _, handler: handler(list[JsonValue])),
    BeforeValidator(_encode_values),
    AfterValidator(_decode_tuples),
    PlainSerializer(_encode_values, when_used="json"),
]
"""Several values of one argument."""
