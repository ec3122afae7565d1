"""Reading of JSON Lines, with one object per step, as a table. Nested objects become dotted column names."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import INFO_PREFIX
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.base import MAX_BYTES, MAX_COLUMNS, MAX_STEPS, check_limit
from rlvisitor.analysis.importers.column_parsing import SourceTable, trim_strings

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
MAX_DEPTH = 32
MAX_LINE_BYTES = 256 << 20
BLOCK_BYTES = 4 << 20
_NON_BRACKET_BYTES = bytes(set(range(256)) - set(b"[]{}"))
_TYPE_NAMES = {
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}


def read_json_lines(file: Path) -> SourceTable:
    """Read `file` as a table.

    Raises:
        VisitorError: If a line is not a JSON object, a key changes its type, or the file exceeds a limit.
    """
    line_indices, max_line_bytes, has_non_finite = _scan_lines(file)
    try:
        read_options = pyarrow.json.ReadOptions(block_size=max(max_line_bytes + 8, 1 << 20))
        table = _read_python_json(file) if has_non_finite else pyarrow.json.read_json(file, read_options)
        table.validate(full=True)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise VisitorError(_find_invalid_line(file) or f"{error}.") from error
    if len(table) != len(line_indices):
        raise VisitorError(_find_invalid_line(file) or "each line must hold one JSON object.")
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    names = [re.sub(r"^infos?\.", INFO_PREFIX, name) for name in table.column_names]
    if len(set(names)) < len(names):
        raise VisitorError(f"the file names the column {Counter(names).most_common(1)[0][0]!r} twice.")
    table = pa.Table.from_arrays([*map(_clean_text, table.columns)], names)
    return SourceTable(table, row_unit="line", source_rows=line_indices)


def _read_python_json(file: Path) -> pa.Table:
    """Parse with `json`, which is slower than Arrow, but reads the NaN and Infinity that it writes."""
    tables = []
    with file.open("rb") as stream:
        while lines := stream.readlines(BLOCK_BYTES):
            if records := [json.loads(line) for line in lines if not line.isspace()]:
                tables.append(pa.Table.from_struct_array(pa.array(records)))
    return pa.concat_tables(tables, promote_options="permissive")


def _clean_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim text as in a CSV file, and convert lists of quoted numbers."""
    if column.type == pa.list_(pa.string()):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.list_(pa.float64()))
    return trim_strings(column) if pa.types.is_string(column.type) else column


def _scan_lines(file: Path) -> tuple[Array, int, bool]:
    """Check the limits, since Arrow has none.

    Returns:
        The indices of the non-blank lines, the longest line's size, and whether a number is NaN or Infinity.
    """
    keys: set[bytes] = set()
    masks, max_line_bytes, has_non_finite = [np.zeros(0, np.bool_)], 0, False

    with file.open("rb") as stream:
        while lines := stream.readlines(BLOCK_BYTES):
            max_line_bytes = max(max_line_bytes, *map(len, lines))
            check_limit(max_line_bytes, MAX_LINE_BYTES, "bytes", "That is one line. Write one step per line.")
            masks.append(~np.fromiter(map(bytes.isspace, lines), np.bool_))
            check_limit(sum(map(len, masks)), MAX_STEPS, "lines")
            # Without escapes, splitting at quotes alternates between structure and strings.
            pieces = b"".join(lines).replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
            keys.update(compress(pieces[1::2], (piece.lstrip()[:1] == b":" for piece in pieces[2::2])))
            structure = b"".join(pieces[::2])
            has_non_finite |= b"NaN" in structure or b"Infinity" in structure
            brackets = np.frombuffer(structure.translate(None, _NON_BRACKET_BYTES), np.uint8)
            depths = np.cumsum(2 * np.isin(brackets, [*b"[{"]) - 1)
            if len(pieces) % 2 == 0 or depths[-1:].any() or depths.min(initial=0) < 0:
                raise VisitorError(_find_invalid_line(file) or "each line must hold one JSON object.")
            check_limit(depths.max(initial=0), MAX_DEPTH, "levels of nesting", "Write flatter objects.")
            check_limit(len(keys), MAX_COLUMNS, "keys")
    line_indices = np.flatnonzero(np.concatenate(masks))
    if not len(line_indices):
        raise VisitorError("the file has no rows.")
    check_limit(8 * len(keys) * len(line_indices), MAX_BYTES, "bytes")
    return line_indices, max_line_bytes, has_non_finite


def _find_invalid_line(file: Path) -> str | None:
    """Describe the first line that Arrow cannot read. Its messages count rows within a block."""
    first_uses: dict[str, tuple[str, int]] = {}
    with file.open("rb") as stream:
        for number, line in enumerate(stream, start=1):
            if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
                continue
            try:
                record = json.loads(line.decode())
                type_names = [*_iter_type_names(record, "")]
            except UnicodeDecodeError:
                return f"line {number:,} is not UTF-8 text. Save the file as UTF-8."
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", "it is too large or too deeply nested")
                excerpt = line[:80].decode(errors="ignore")
                return f"line {number:,} is not one JSON object ({reason}): {excerpt!r}."
            if not isinstance(record, dict):
                return f"line {number:,} is not a JSON object. Write one object per step and line."
            for key, type_name in type_names:
                first_type_name, first_number = first_uses.setdefault(key, (type_name, number))
                if type_name != first_type_name:
                    return (
                        f"the key {key!r} holds {type_name} in line {number:,}, but {first_type_name} in "
                        f"line {first_number:,}. Write one type for each key, and null for a missing value."
                    )
    return None


def _iter_type_names(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if value is not None:
        yield key, _TYPE_NAMES[type(value)]
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _iter_type_names(child, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for child in value:
            yield from _iter_type_names(child, f"{key}[]")
