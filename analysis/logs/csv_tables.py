"""The numeric columns of a CSV log, which may be incomplete, appended to, or saved by a spreadsheet."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.logs.content import MAX_SCALAR_NAMES

DELIMITERS = ",;\t|"
MAX_HEADER_LINES = 300
# Numbers whose comma or point cannot be a thousands separator.
_DECIMAL_COMMA_PATTERN = re.compile(
    r"[-+−]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|[\d.]+\.\d{3},\d+|\d,\d+[eE].*)"
)
_DECIMAL_POINT_PATTERN = re.compile(r"[-+−]?([\d,]*\.(\d{1,2}|\d{4,})|(0|\d{4,}|[\d,]+,\d{3})\.\d+)")
_GROUPED_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}([,.' \xa0\u202f]\d{3})+([.,]\d*)?")
_BOOLEANS = {"true": 1.0, "false": 0.0}


class Column(NamedTuple):
    """The numeric cells of a column."""

    rows: Array
    values: Array

    def expand(self, row_count: int) -> Array:
        """Return a value for every row, with NaN where the column has none."""
        expanded = np.full(row_count, np.nan)
        expanded[self.rows] = self.values
        return expanded


class CsvTable(NamedTuple):
    columns: dict[str, Column]
    row_count: int
    problems: tuple[str, ...]


def read_csv_table(content: bytes, is_header: Callable[[Sequence[str]], bool], header_hint: str) -> CsvTable:
    """Parse the rows after the first header. A later header renames the columns of the rows after it.

    Args:
        is_header: Tests a row's cells.
        header_hint: What `is_header` requires, for the error message.

    Raises:
        VisitorError: If the file has no header, or over `MAX_SCALAR_NAMES` columns.
    """
    text = content.decode("utf-8-sig", errors="replace").replace("\0", "")
    lines = io.StringIO(text, newline=None).readlines()
    if not text.strip():
        return CsvTable({}, 0, ())
    header_index, delimiter = _find_header(lines, is_header, header_hint)
    # A line is one row, so an unbalanced quote cannot absorb the rows after it.
    rows = [_split_line(line, delimiter) for line in lines[header_index:] if not line.startswith(("#", '"#'))]
    problems: list[str] = []
    starts = [index for index, row in enumerate(rows) if is_header(row)]
    if not lines[-1].endswith("\n") and len(rows) - 1 > starts[-1]:
        # The last cell may have lost digits. The others are usable if the required columns are among them.
        *complete_cells, last_cell = rows[-1] or [""]
        if last_cell and len(rows[-1]) == len(rows[starts[-1]]):
            problems.append(f"skipped the last value, {last_cell[:40]!r}, because its line is incomplete.")
        rows[-1] = complete_cells if is_header(rows[starts[-1]][: len(complete_cells)]) else []
    has_decimal_comma = (delimiter != "," or '"' in text) and _has_decimal_comma(rows, delimiter)
    parts: dict[str, list[Column]] = defaultdict(list)
    long_row_count = 0
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
        names, body = [name.strip() for name in rows[start]], rows[start + 1 : end]
        for index, row in enumerate(body):
            if len(row) > len(names) and any(map(str.strip, row[len(names) :])):
                body[index], long_row_count = [], long_row_count + 1
        if len({*parts, *names}) > MAX_SCALAR_NAMES:
            raise VisitorError(f"it has over {MAX_SCALAR_NAMES:,} columns.")
        for name, cells in dict(zip(names, zip_longest(*body, fillvalue=""), strict=False)).items():
            if name and len((column := _parse_column(cells, has_decimal_comma)).rows):
                parts[name].append(Column(column.rows + start + 1, column.values))
    columns = {name: Column(*map(np.concatenate, zip(*part, strict=True))) for name, part in parts.items()}
    if long_row_count:
        problems.append(f"skipped {format_count(long_row_count, 'row')} with more cells than the header.")
    return CsvTable(columns, len(rows), tuple(problems))


def _find_header(
    lines: Sequence[str], is_header: Callable[[Sequence[str]], bool], header_hint: str
) -> tuple[int, str]:
    for index, line in enumerate(lines[:MAX_HEADER_LINES]):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            if not line.startswith(("#", '"#')) and is_header(_split_line(line, delimiter)):
                return index, delimiter
    raise VisitorError(f"it has no UTF-8 header with {header_hint}.")


def _split_line(line: str, delimiter: str) -> list[str]:
    if '"' in line or " " in line:
        with suppress(csv.Error):
            return [
                cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
    return line.strip(" \n").split(delimiter)


def _has_decimal_comma(rows: Sequence[Sequence[str]], delimiter: str) -> bool:
    cells = [cell.strip() for row in rows for cell in row if "," in cell]
    if not cells or any(_DECIMAL_POINT_PATTERN.fullmatch(cell.strip()) for row in rows for cell in row):
        return False
    # Spreadsheets separate cells with semicolons where the comma is the decimal mark.
    pattern = _GROUPED_NUMBER_PATTERN if delimiter == ";" else _DECIMAL_COMMA_PATTERN
    return any(_DECIMAL_COMMA_PATTERN.fullmatch(cell) or pattern.fullmatch(cell) for cell in cells)


def _parse_column(cells: Sequence[str], has_decimal_comma: bool) -> Column:
    if not has_decimal_comma:
        with suppress(ValueError):
            values = np.array([*map(float, filter(None, cells))])
            return Column(np.flatnonzero([*map(bool, cells)]), values)
    numbers = [_parse_number(cell, has_decimal_comma) for cell in cells]
    return Column(
        np.flatnonzero([number is not None for number in numbers]),
        np.array([number for number in numbers if number is not None]),
    )


def _parse_number(cell: str, has_decimal_comma: bool) -> float | None:
    cell = cell.strip().replace("−", "-")
    if _GROUPED_NUMBER_PATTERN.fullmatch(cell):
        cell = re.sub(r"[.'\s]" if has_decimal_comma else r"[,'\s]", "", cell)
    try:
        return float(cell.replace(",", ".") if has_decimal_comma else cell)
    except ValueError:
        return _BOOLEANS.get(cell.lower())
