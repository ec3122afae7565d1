"""Conversion of a table's columns to arrays, with errors that give the invalid cell's location."""

import unicodedata
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.base import MAX_BYTES, check_limit

# The maximum growth of a dictionary-encoded text column when it is decoded.
MAX_TEXT_GROWTH_BYTES = 128 << 20
# The number of cells from which a text column's content is inferred.
SAMPLE_SIZE = 1000
NULL_VALUES = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "-", "–"]
TRUE_VALUES = ["true", "t", "yes", "y", "wahr", "vrai", "x"]
FALSE_VALUES = ["false", "f", "no", "n", "falsch", "faux"]
_NUMBER_PATTERN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$"
_LIST_PREFIX_PATTERN = r"^(array\(|tensor\()?[\[(]"

ColumnKind = Literal["numeric", "text", "empty", "other"]


def trim_strings(column: Any) -> Any:
    """Strip whitespace from a text column, and replace `NULL_VALUES` with null."""
    text = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(text, pa.array(NULL_VALUES)), None, text)


def _is_text_type(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_string(data_type) or pa.types.is_large_string(data_type))


def is_list_type(data_type: pa.DataType) -> bool:
    predicates = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(predicate(data_type) for predicate in predicates)


def _is_numeric_type(data_type: pa.DataType) -> bool:
    predicates = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_decimal,
        pa.types.is_null,
    )
    return any(predicate(data_type) for predicate in predicates)


def has_numeric_values(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is numeric, or lists of numbers at any depth."""
    while is_list_type(data_type):
        data_type = data_type.value_type
    return _is_numeric_type(data_type)


def to_numpy(column: Any) -> Array:
    """Convert a numeric column without nulls. Arrow's own `to_numpy` would import pandas."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    arrays = [np.from_dlpack(chunk) for chunk in chunks if len(chunk)]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.empty(0)])


def _has_only_integer_strings(column: Any) -> bool:
    return bool(pc.all(pc.match_substring_regex(pc.unique(column), r"^-?\d{1,15}(\.0*)?$")).as_py())


def _format_category(value: object) -> str:
    if value is None:
        return "not available"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@dataclass(frozen=True)
class SourceTable:
    """An Arrow table that tracks each row's location in its source file."""

    table: pa.Table
    row_unit: str = "row"
    """The word for a row in error messages: "row" or "line"."""
    first_row_number: int = 1
    """The number of the first data row, as a viewer of the file counts it."""
    source_rows: Array | None = None
    """Each row's index in the file, if rows were filtered or reordered."""

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def filter_rows(self, mask: Any) -> SourceTable:
        return self.take_rows(np.flatnonzero(to_numpy(mask.cast(pa.uint8()))))

    def take_rows(self, rows: Array) -> SourceTable:
        # Built from a buffer, because `pa.array` would import pandas.
        indices = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows.astype(np.int64))])
        source_rows = rows if self.source_rows is None else self.source_rows[rows]
        return replace(self, table=self.table.take(indices), source_rows=source_rows)

    def format_location(self, row: int) -> str:
        """Return the location of `row` in the source file, such as "line 7"."""
        source_row = row if self.source_rows is None else self.source_rows[row]
        return f"{self.row_unit} {self.first_row_number + source_row:,}"

    def create_cell_error(self, name: str, row: int, reason: str) -> VisitorError:
        """Return an error that gives the location and value of a cell, followed by the clause `reason`."""
        value = self.table[name][int(row)].as_py()
        description = "is empty" if value is None else f"contains {str(value)[:60]!r}"
        return VisitorError(f"in {self.format_location(row)}, the column {name!r} {description}, {reason}.")

    def get_column(self, name: str) -> Any:
        """Return the column `name` without dictionary encoding, within `MAX_TEXT_GROWTH_BYTES`."""
        column = self.table[name]
        if not pa.types.is_dictionary(column.type):
            return column
        if _is_text_type(column.type.value_type):
            sizes = (
                pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)) for chunk in column.chunks
            )
            check_limit(
                sum(size.as_py() or 0 for size in sizes),
                column.nbytes + MAX_TEXT_GROWTH_BYTES,
                "bytes",
                f"That is the column {name!r}, once the repeated text is decoded. Store it as numbers.",
            )
        return column.cast(column.type.value_type)

    def get_null_mask(self, name: str) -> Mask:
        """Return a mask of the cells that are null or NaN."""
        column = self.table[name] if self._is_dictionary_encoded(name) else self.get_column(name)
        return to_numpy(column.is_null(nan_is_null=True).cast(pa.uint8())).astype(np.bool_)

    def is_scalar(self, name: str) -> bool:
        """Return whether the first non-null cell of a "numeric" column is a single number."""
        first_row = self.take_rows(np.array([self.get_null_mask(name).argmin()]))
        return first_row.parse_numbers(name).size == 1

    def infer_kind(self, name: str) -> ColumnKind:
        """Classify a column. Mostly numeric text is "numeric"; images and dates, for example, are "other"."""
        column = self.table[name]
        if column.null_count == len(column):
            return "empty"
        data_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if has_numeric_values(data_type):
            return "numeric"
        if not _is_text_type(data_type):
            return "other"
        sample = column.drop_null().slice(0, SAMPLE_SIZE)
        pattern = rf"{_NUMBER_PATTERN}|{_LIST_PREFIX_PATTERN}[\s\[]*[-+\d.]|^(true|false)$"
        if pa.types.is_dictionary(column.type):
            sample = sample.combine_chunks()
            is_numeric_value = pc.match_substring_regex(sample.dictionary, pattern, ignore_case=True)
            is_numeric = is_numeric_value.take(sample.indices)
        else:
            is_numeric = pc.match_substring_regex(sample, pattern, ignore_case=True)
        return "numeric" if pc.mean(is_numeric).as_py() >= 0.5 else "text"

    def parse_numbers(self, name: str) -> Array:
        """Parse a column as floats, of shape (rows,), or (rows, width) for lists. Empty cells become NaN."""
        column = self.get_column(name)
        if _is_text_type(column.type):
            # Accounting notation: (2) is -2.
            column = pc.replace_substring_regex(column, r"^\(([\d.]+)\)$", r"-\1")
            if pc.all(pc.match_substring_regex(column.slice(0, SAMPLE_SIZE), _LIST_PREFIX_PATTERN)).as_py():
                items = pc.replace_substring_regex(
                    column, r"array|tensor|dtype=[\w.]+|np\.\w+|[\[\](),;]", " "
                )
                column = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(items))
        if not is_list_type(column.type):
            return self._parse_flat_values(name, column, list_rows=np.arange(0))
        valid_rows = np.flatnonzero(~self.get_null_mask(name))
        flat_values, sizes = column, to_numpy(pc.list_value_length(column).drop_null())
        if (is_ragged := sizes != sizes[0]).any():
            index = is_ragged.argmax()
            reason = f"which has {sizes[index]} entries, not {sizes[0]}"
            raise self.create_cell_error(name, valid_rows[index], reason)
        while is_list_type(flat_values.type):
            flat_values = pc.list_flatten(flat_values)
        if not len(flat_values) or len(flat_values) % len(valid_rows):
            raise VisitorError(f"the lists in the column {name!r} are empty, or differ in size.")
        values = self._parse_flat_values(name, flat_values, valid_rows).reshape(len(valid_rows), -1)
        if len(valid_rows) == len(self):
            return values
        check_limit(len(self) * values[0].nbytes, MAX_BYTES, "bytes")
        rows = np.full((len(self), values.shape[1]), np.nan, values.dtype)
        rows[valid_rows] = values
        return rows

    def parse_scalars(self, name: str) -> Array:
        """Parse a column that must have one number per row."""
        if (values := self.parse_numbers(name)).size != len(self):
            raise self.create_cell_error(name, 0, "where one number was expected")
        return values.ravel()

    def parse_flags(self, name: str) -> Mask:
        """Parse a column as booleans. Empty cells are False."""
        return np.asarray(np.nan_to_num(self.parse_scalars(name)) != 0)

    def factorise(self, name: str) -> tuple[Array, list[str]]:
        """Return each row's category code, and the categories as strings.

        Numeric categories without nulls are sorted. Others are in order of first occurrence.
        """
        if self._is_dictionary_encoded(name):
            # Decode only the distinct values, in order of first occurrence.
            encoded_column = self.table[name].combine_chunks()
            indices = pc.dictionary_encode(encoded_column.indices, "encode")
            distinct_values = SourceTable(
                pa.table({name: encoded_column.dictionary.take(indices.dictionary)})
            )
            distinct_codes, categories = distinct_values.factorise(name)
            return distinct_codes[to_numpy(indices.indices)], categories
        column = self.get_column(name)
        if is_list_type(column.type) or (_is_text_type(column.type) and _has_only_integer_strings(column)):
            column = pa.chunked_array([self.parse_scalars(name)])
        encoded_column = pc.dictionary_encode(column, "encode").combine_chunks()
        values, codes = encoded_column.dictionary.to_pylist(), to_numpy(encoded_column.indices)
        if _is_numeric_type(column.type) and None not in values:
            order = np.argsort(values)
            values, codes = [values[index] for index in order], np.argsort(order).astype(np.int32)[codes]
        return codes, list(map(_format_category, values))

    def factorise_text(self, name: str) -> tuple[Array, list[str]]:
        """Factorise a column, merging spellings that differ only in case or Unicode normalisation."""
        codes, spellings = self.factorise(name)
        keys = [unicodedata.normalize("NFKC", spelling).casefold() for spelling in spellings]
        first_spellings = dict(zip(keys[::-1], spellings[::-1], strict=True))
        code_by_key = {key: code for code, key in enumerate(dict.fromkeys(keys))}
        merged_codes = np.array([code_by_key[key] for key in keys], np.int32)[codes]
        return merged_codes, [first_spellings[key] for key in code_by_key]

    def _is_dictionary_encoded(self, name: str) -> bool:
        """Return whether a column is dictionary-encoded text or bytes, which can be far larger decoded."""
        data_type = self.table[name].type
        return pa.types.is_dictionary(data_type) and not _is_numeric_type(data_type.value_type)

    def _parse_flat_values(self, name: str, values: Any, list_rows: Array) -> Array:
        """Parse `values` as floats. `list_rows` are the rows whose lists were flattened to them, if any."""
        if _is_text_type(values.type):
            values = pc.utf8_lower(values)
            for spellings, replacement in ((TRUE_VALUES, "1"), (FALSE_VALUES, "0"), (["none"], "nan")):
                values = pc.if_else(pc.is_in(values, pa.array(spellings)), replacement, values)
            invalid_index = pc.index(pc.match_substring_regex(values, _NUMBER_PATTERN), False).as_py()
            if invalid_index >= 0:
                row = invalid_index
                if len(list_rows):
                    row = list_rows[invalid_index * len(list_rows) // len(values)]
                raise self.create_cell_error(name, row, "which is not a number")
        elif not _is_numeric_type(values.type):
            raise self.create_cell_error(name, 0, "which is not a number")
        # float32 represents uint8 pixels exactly, in half the memory of float64.
        is_pixel_list = values.type == pa.uint8() and 0 < len(list_rows) < len(values)
        is_float32 = is_pixel_list or values.type == pa.float32()
        values = values.cast(pa.float32() if is_float32 else pa.float64(), safe=False)
        return to_numpy(values.fill_null(np.nan) if values.null_count else values)
