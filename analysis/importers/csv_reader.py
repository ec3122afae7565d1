"""A tolerant CSV reader: it detects the delimiter, title lines, blank rows and decimal commas."""

import csv
import mmap
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.base import MAX_COLUMNS, ImportOptions, check_limit
from rlvisitor.analysis.importers.column_mapping import (
    SINGLE_COLUMN_PATTERNS,
    matches_pattern,
    normalise_name,
)
from rlvisitor.analysis.importers.column_parsing import NULL_VALUES, SAMPLE_SIZE, SourceTable, trim_strings

DELIMITERS = ",;\t| "
MAX_HEADER_LINES = 300
MAX_HEADER_LINE_LENGTH = 1 << 20
_FORMATTED_NUMBER_PATTERN = r"^[-+−]?[\d.,][\d.,' \x{a0}\x{202f}]*([eE][-+]?\d+)?$"
# By decimal mark, the numbers that are valid only with that mark.
_UNAMBIGUOUS_DECIMAL_PATTERNS = {
    ",": r"^[-+−]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,})?,\d+|\d{1,3}(\.\d{3})+,\d+)([eE][-+]?\d+)?$",
    ".": r"^[-+−]?(\d*\.(\d{1,2}|\d{4,})|(0|\d{4,})?\.\d+|\d{1,3}(,\d{3})+\.\d+|\d{1,3}(,\d{3}){2,})$",
}


class CsvHeader(NamedTuple):
    line_index: int
    """The zero-based index of the header's last line."""
    delimiter: str
    names: list[str]


def read_header(file: Path, options: ImportOptions) -> CsvHeader:
    """Find the header and delimiter within the first `MAX_HEADER_LINES` lines of `file`."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            lines = list(islice(iter(lambda: stream.readline(MAX_HEADER_LINE_LENGTH), ""), MAX_HEADER_LINES))
    except UnicodeDecodeError as error:
        raise VisitorError("the file is not UTF-8 text. Save it as CSV UTF-8.") from error
    candidates = [candidate for delimiter in DELIMITERS for candidate in _iter_candidates(lines, delimiter)]
    if not candidates:
        raise VisitorError("the file has no line of two or more columns.")
    width_counts = Counter((delimiter, len(cells)) for _, delimiter, cells in candidates)

    def rank_candidate(candidate: CsvHeader) -> tuple[Any, ...]:
        """Return a sort key. A title line is narrower than the table, or padded with empty cells."""
        line_index, delimiter, cells = candidate
        names = [
            cell for cell in cells if re.search(r"[^\W\d]", cell) and not re.fullmatch(r"[-+\d.,eE]+", cell)
        ]
        has_common_width = width_counts[delimiter, len(cells)] > 1 or len(lines) == line_index + 1
        has_boundary_column = any(_is_boundary_column(name, options) for name in names)
        return (
            has_boundary_column and has_common_width,
            delimiter != " ",
            has_common_width,
            has_boundary_column,
            bool(names),
            len(names) if has_boundary_column else 0,
            -line_index,
        )

    line_index, delimiter, cells = max(candidates, key=rank_candidate)
    check_limit(len(cells), MAX_COLUMNS, "columns")
    names = [cell or f"Unnamed: {index}" for index, cell in enumerate(cells)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise VisitorError(f"line {line_index + 1} names the column {duplicates[0]!r} twice.")
    return CsvHeader(line_index, delimiter, names)


def read_csv(file: Path, options: ImportOptions) -> SourceTable:
    header = read_header(file, options)
    table = _parse_rows(file, header, as_text=options.decimal == ",")
    has_formatted_numbers = any(_is_numeric_text(column) for column in table.columns)
    if has_formatted_numbers:
        # A point may be a thousands separator in this file, so the parser must not infer any column's type.
        table = _parse_rows(file, header, as_text=True)
    source = _drop_blank_rows(SourceTable(table, row_unit="line", first_row_number=header.line_index + 2))
    return _normalise_numbers(source, options.decimal) if has_formatted_numbers else source


def _iter_candidates(lines: list[str], delimiter: str) -> Iterator[CsvHeader]:
    """Yield each record that has two or more non-empty cells. A quoted cell may span lines."""
    reader = csv.reader((line.removeprefix("#").lstrip(" ") for line in lines), delimiter=delimiter)
    with suppress(csv.Error):
        for record in reader:
            if sum(map(bool, cells := [cell.strip() for cell in record])) > 1:
                yield CsvHeader(reader.line_num - 1, delimiter, cells)


def _is_boundary_column(name: str, options: ImportOptions) -> bool:
    """Return whether `name` is that of an episode column or a done column."""
    if options.episode:
        return normalise_name(name) == normalise_name(options.episode)
    patterns = (*SINGLE_COLUMN_PATTERNS["episode"], *SINGLE_COLUMN_PATTERNS["done"])
    return any(matches_pattern(name, pattern) for pattern in patterns)


def _parse_rows(file: Path, header: CsvHeader, as_text: bool, use_threads: bool = True) -> pa.Table:
    line_index, delimiter, names = header
    ragged_rows: list[Any] = []

    def handle_invalid_row(row: Any) -> str:
        if not row.text.strip(delimiter + " \t") or row.text.startswith("#"):
            return "skip"
        ragged_rows.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=line_index + 1, use_threads=use_threads),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
                newlines_in_values=_has_quotes(file),
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()) if as_text else None,
                null_values=NULL_VALUES,
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged_rows:
            message = "the file has no rows." if "Empty CSV" in str(error) else f"{error}."
            raise VisitorError(message) from error
        if use_threads:
            # Only the single-threaded parser reports line numbers.
            return _parse_rows(file, header, as_text, use_threads=False)
        row = ragged_rows[0]
        raise VisitorError(
            f"line {row.number:,} has {row.actual_columns} cells, but the header has {len(names)}: "
            f"{row.text[:80]!r}."
        ) from error
    if binary_columns := [name for name in names if pa.types.is_binary(table[name].type)]:
        raise VisitorError(f"the column {binary_columns[0]!r} is not UTF-8 text. Save it as CSV UTF-8.")
    return table


def _has_quotes(file: Path) -> bool:
    """Return whether a cell can span lines. Supporting that slows the parser by a third."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b'"') >= 0


def _is_numeric_text(column: pa.ChunkedArray) -> bool:
    """Return whether `column` is text, and at least half of a sample of it looks like formatted numbers."""
    if not pa.types.is_string(column.type):
        return False
    sample = trim_strings(column.drop_null().slice(0, SAMPLE_SIZE)).drop_null()
    if not len(sample):
        return False
    return bool(pc.mean(pc.match_substring_regex(sample, _FORMATTED_NUMBER_PATTERN)).as_py() >= 0.5)


def _drop_blank_rows(source: SourceTable) -> SourceTable:
    """Trim text cells, then drop blank rows, and the repeated headers of concatenated files."""
    table = source.table
    text_columns = [name for name in table.column_names if pa.types.is_string(table[name].type)]
    for name in text_columns:
        table = table.set_column(table.column_names.index(name), name, trim_strings(table[name]))
    source, drop_mask = replace(source, table=table), None
    if all(column.null_count for column in table.columns):
        drop_mask = _intersect_masks([column.is_null() for column in table.columns])
    if len(text_columns) == table.num_columns:
        named_columns = [name for name in text_columns if not name.startswith("Unnamed")]
        is_header = _intersect_masks([pc.equal(table[name], name).fill_null(False) for name in named_columns])
        drop_mask = is_header if drop_mask is None else pc.or_(drop_mask, is_header)
    return source if drop_mask is None else source.filter_rows(pc.invert(drop_mask))


def _intersect_masks(masks: Sequence[Any]) -> Any:
    if len(masks) == 1:
        return masks[0]
    return pc.and_(_intersect_masks(masks[::2]), _intersect_masks(masks[1::2]))


def _normalise_numbers(source: SourceTable, decimal: str | None) -> SourceTable:
    """Rewrite numeric text with a decimal point and no thousands separators. None infers `decimal`."""
    table = source.table
    numeric_columns = [name for name in table.column_names if _is_numeric_text(table[name])]

    def find_first_cell(pattern: str) -> tuple[str, int] | None:
        for name in numeric_columns:
            if (row := pc.index(pc.match_substring_regex(table[name], pattern), True).as_py()) >= 0:
                return name, row
        return None

    if decimal is None and (comma_cell := find_first_cell(",")):
        marks = [mark for mark, pattern in _UNAMBIGUOUS_DECIMAL_PATTERNS.items() if find_first_cell(pattern)]
        if len(marks) != 1:
            reason = "which may have a decimal comma or a thousands separator. Specify which with --decimal"
            raise source.create_cell_error(*comma_cell, reason)
        [decimal] = marks
    thousands_mark = r"\." if decimal == "," else ","
    separator_pattern = rf"[{thousands_mark}' \x{{a0}}\x{{202f}}]"
    for name in numeric_columns:
        has_separators = pc.match_substring_regex(
            table[name], rf"^[-+−]?\d{{1,3}}({separator_pattern}\d{{3}})+([.,]\d*)?$"
        )
        without_separators = pc.replace_substring_regex(table[name], separator_pattern, "")
        text = pc.replace_substring(pc.if_else(has_separators, without_separators, table[name]), "−", "-")
        text = pc.replace_substring(text, ",", ".") if decimal == "," else text
        table = table.set_column(table.column_names.index(name), name, text)
    return replace(source, table=table)
