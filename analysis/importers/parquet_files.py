"""Reading of the usable columns of Parquet files. Footers are checked before anything is decoded."""

from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.base import (
    MAX_BYTES,
    MAX_COLUMNS,
    MAX_STEPS,
    ImportOptions,
    check_limit,
)
from rlvisitor.analysis.importers.column_mapping import infer_column_mapping
from rlvisitor.analysis.importers.column_parsing import has_numeric_values, is_list_type

# Decoding a list takes over ten bytes per value, so long lists are decoded in batches of this many values.
BATCH_VALUES = 1 << 21
MIN_LONG_LIST_SIZE = 256


def open_parquet(file: Path, dictionary_columns: Sequence[str] = ()) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file, read_dictionary=dictionary_columns)
    except pa.ArrowException as error:
        raise VisitorError(f"{file.name} is truncated, corrupt or not a Parquet file.") from error


def check_parquet_limits(files: Sequence[Path], skipped_paths: Container[str] = ()) -> set[str]:
    """Check the footers, and return the columns of text or bytes that are stored with a dictionary."""
    row_count = byte_count = 0
    encoded_columns, plain_columns = set[str](), set[str]()
    for file in files:
        metadata = open_parquet(file).metadata
        check_limit(metadata.num_columns, MAX_COLUMNS, "columns")
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for chunk in map(group.column, range(metadata.num_columns)):
                if chunk.path_in_schema in skipped_paths:
                    continue
                # Run-length encoded values take almost no space until they are decoded.
                byte_count += max(chunk.total_uncompressed_size, 4 * chunk.num_values)
                is_encoded = chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
                (encoded_columns if is_encoded else plain_columns).add(chunk.path_in_schema)
        row_count += metadata.num_rows
    check_limit(row_count, MAX_STEPS, "rows")
    check_limit(byte_count, MAX_BYTES, "bytes")
    return encoded_columns - plain_columns


def read_parquet(files: Sequence[Path], options: ImportOptions) -> pa.Table:
    """Read `files` as one table. Repeated text stays dictionary-encoded; unusable columns are skipped."""
    unused_columns = _find_unused_columns(files, options)
    skipped_paths = {path for paths in unused_columns.values() for path in paths}
    encoded_columns = check_parquet_limits(files, skipped_paths)
    try:
        tables = [_read_columns(file, unused_columns, encoded_columns) for file in files]
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise VisitorError(f"the rows cannot be read ({error}).") from error


def _get_storage_type(data_type: pa.DataType) -> pa.DataType:
    """Return the list type that stores a tensor extension type, or else `data_type`."""
    storage_type = getattr(data_type, "storage_type", data_type)
    return storage_type if is_list_type(storage_type) else data_type


def _measure_leaves(parquet_file: pq.ParquetFile) -> dict[str, dict[str, float]]:
    """Return by column the path of each of its leaves, and that leaf's mean value count per row."""
    metadata = parquet_file.metadata
    check_limit(metadata.num_columns, MAX_COLUMNS, "columns")
    groups = [*map(metadata.row_group, range(metadata.num_row_groups))]
    leaves: dict[str, dict[str, float]] = {}
    for index, path in enumerate(parquet_file.reader.column_paths):
        value_count = sum(group.column(index).num_values for group in groups)
        leaves.setdefault(path[0], {})[".".join(path)] = value_count / max(metadata.num_rows, 1)
    return leaves


def _find_unused_columns(files: Sequence[Path], options: ImportOptions) -> dict[str, set[str]]:
    """Return the leaf paths of structs, of bytes without a role, and of long lists if a state is mapped."""
    types: dict[str, pa.DataType] = {}
    leaves: dict[str, dict[str, float]] = {}
    for parquet_file in map(open_parquet, files):
        types |= {field.name: _get_storage_type(field.type) for field in parquet_file.schema_arrow}
        leaves |= _measure_leaves(parquet_file)
    mapping = infer_column_mapping([*types], options)
    # With several environments, one of them may lack the mapped state columns.
    has_state = "env" not in mapping.single and any(
        has_numeric_values(types[name]) and not pa.types.is_null(types[name])
        for name in mapping.multiple["state"]
    )

    def is_unused(name: str) -> bool:
        if types[name] in (pa.binary(), pa.large_binary()):
            return name not in mapping.single.values()
        if not has_numeric_values(types[name]):
            return bool(pa.types.is_nested(types[name]))
        return has_state and sum(leaves[name].values()) >= MIN_LONG_LIST_SIZE and name in mapping.unmapped

    return {name: set(leaves[name]) for name in types if is_unused(name)}


def _read_columns(file: Path, unused_columns: Container[str], encoded_columns: set[str]) -> pa.Table:
    schema = open_parquet(file).schema_arrow
    if len(set(schema.names)) < len(schema):
        duplicate_name = Counter(schema.names).most_common(1)[0][0]
        raise VisitorError(f"the file names the column {duplicate_name!r} twice.")
    names = [name for name in schema.names if name not in unused_columns]
    parquet_file = open_parquet(file, [name for name in names if name in encoded_columns])
    leaves = _measure_leaves(parquet_file)
    values_per_row = {name: int(sum(leaves[name].values())) for name in names}
    table = parquet_file.read([name for name in names if values_per_row[name] < MIN_LONG_LIST_SIZE])

    def read_column(name: str) -> pa.Array | pa.ChunkedArray:
        if name in unused_columns:
            # An empty struct keeps the name of a skipped column, such as LeRobot's images, in the table.
            return pa.Array.from_buffers(pa.struct([]), parquet_file.metadata.num_rows, [None], children=[])
        if values_per_row[name] < MIN_LONG_LIST_SIZE:
            column = table[name]
        else:
            batches = parquet_file.iter_batches(max(BATCH_VALUES // values_per_row[name], 1), columns=[name])
            column = pa.chunked_array([batch[name] for batch in batches])
        storage_type = _get_storage_type(column.type)
        return column if storage_type == column.type else column.cast(storage_type)

    return pa.table({name: read_column(name) for name in schema.names})
