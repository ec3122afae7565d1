"""The lines on which a TOML document defines its keys, which `tomllib` does not report, and its writing."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_TOKEN_PATTERN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|\'[^\']*\'|#[^\n]*|[][{}\n]', re.DOTALL
)


class TableLocation(NamedTuple):
    """The position of one table of an array of tables. Lines count from 1."""

    line: int
    key_lines: dict[str, int]
    last_line: int | None
    """The last line of its last key. None for an inline table."""


class _Statement(NamedTuple):
    text: str
    line: int
    last_line: int
    inline_table_lines: list[int]
    """The lines of the inline tables that are items of its value."""


def locate_keys(text: str, array_name: str) -> tuple[dict[str, int], list[TableLocation]]:
    """Return the line of each top-level key of the valid TOML `text`, and the tables of `array_name`."""
    top_lines: dict[str, int] = {}
    tables: list[TableLocation] = []
    # None within a table whose keys are not located.
    key_lines: dict[str, int] | None = top_lines
    is_in_array = False
    for statement in _iter_statements(text):
        for key, value in tomllib.loads(statement.text).items():
            if statement.text.lstrip().startswith("["):
                top_lines.setdefault(key, statement.line)
                key_lines = None
                if key == array_name and isinstance(value, list):
                    key_lines = {}
                    tables.append(TableLocation(statement.line, key_lines, statement.line))
                elif key == array_name and tables:
                    tables[-1].key_lines.setdefault(next(iter(value)), statement.line)
                is_in_array = key == array_name and bool(tables)
            elif key_lines is not None:
                key_lines.setdefault(key, statement.line)
                if key_lines is top_lines and key == array_name:
                    tables += (TableLocation(line, {}, None) for line in statement.inline_table_lines)
            if is_in_array:
                tables[-1] = tables[-1]._replace(last_line=statement.last_line)
    return top_lines, tables


def _iter_statements(text: str) -> Iterator[_Statement]:
    """Split `text` at each newline that is outside any string, array and inline table."""
    text += "\n"
    start, depth, line, first_line = 0, 0, 1, 1
    inline_table_lines: list[int] = []
    for match in _TOKEN_PATTERN.finditer(text):
        token = match[0]
        if token == "{" and depth == 1:
            inline_table_lines.append(line)
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "\n" and not depth:
            yield _Statement(text[start : match.end()], first_line, line, inline_table_lines)
            start, first_line, inline_table_lines = match.end(), line + 1, []
        line += token.count("\n")


def format_value(value: object) -> str:
    """Format a string, boolean, number, sequence or mapping as a TOML value on one line."""
    if isinstance(value, Mapping):
        items = (f"{_format_key(key)} = {format_value(item)}" for key, item in value.items())
        return f"{{ {', '.join(items)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    # JSON's literals and escapes are valid TOML, which also forbids DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _format_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else format_value(key)
