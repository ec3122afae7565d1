"""Reading of a CSV, JSON Lines or Parquet file as one `SourceTable`. Text files may be gzipped."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from rlvisitor.analysis.importers.base import ImportOptions
from rlvisitor.analysis.importers.column_parsing import SourceTable
from rlvisitor.analysis.importers.csv_reader import read_csv, read_header
from rlvisitor.analysis.importers.gzip_files import (
    BLOCK_BYTES,
    is_gzipped,
    iter_decompressed_blocks,
    strip_gzip_suffix,
)
from rlvisitor.analysis.importers.json_lines import JSON_LINES_SUFFIXES, read_json_lines
from rlvisitor.analysis.importers.parquet_files import open_parquet, read_parquet

PARQUET_SUFFIXES = (".parquet", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_LINES_SUFFIXES)


def read_source_table(file: Path, options: ImportOptions) -> SourceTable:
    if file.suffix.lower() in PARQUET_SUFFIXES:
        return SourceTable(read_parquet([file], options))
    with (
        _write_temp_file(iter_decompressed_blocks(file))
        if is_gzipped(file)
        else nullcontext(file) as text_file
    ):
        return read_json_lines(text_file) if _is_json_lines(file) else read_csv(text_file, options)


def read_column_names(file: Path, options: ImportOptions) -> list[str]:
    """Return the column names, from the file's header or its first lines."""
    if file.suffix.lower() in PARQUET_SUFFIXES:
        return list(open_parquet(file).schema_arrow.names)
    if not (is_gzipped(file) or _is_json_lines(file)):
        return read_header(file, options).names
    with _write_temp_file(_iter_first_lines(file)) as text_file:
        if _is_json_lines(file):
            return list(read_json_lines(text_file).table.column_names)
        return read_header(text_file, options).names


def _is_json_lines(file: Path) -> bool:
    return strip_gzip_suffix(file).suffix.lower() in JSON_LINES_SUFFIXES


def _iter_first_lines(file: Path) -> Iterator[bytes]:
    """Yield blocks of the decompressed content, up to the last line break in the first that has one."""
    with file.open("rb") as stream:
        blocks = (
            iter_decompressed_blocks(file)
            if is_gzipped(file)
            else iter(lambda: stream.read(BLOCK_BYTES), b"")
        )
        for block in blocks:
            if len(block) == BLOCK_BYTES and b"\n" in block:
                yield block.rpartition(b"\n")[0]
                return
            yield block


@contextmanager
def _write_temp_file(blocks: Iterable[bytes]) -> Iterator[Path]:
    with TemporaryDirectory() as directory:
        with (file := Path(directory, "table")).open("wb") as stream:
            stream.writelines(blocks)
        yield file
