"""Decompression of gzipped tables, with a limit on their expansion."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.base import MAX_BYTES

GZIP_SUFFIX = ".gz"
BLOCK_BYTES = 4 << 20
# A table of numbers expands about 3 to 20 times, and gzip allows 1,000.
MAX_EXPANSION = 200
MIN_EXPANSION_LIMIT = 128 << 20


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == GZIP_SUFFIX


def strip_gzip_suffix(path: Path) -> Path:
    return path.with_suffix("") if is_gzipped(path) else path


def iter_decompressed_blocks(file: Path) -> Iterator[bytes]:
    """Yield the content of a gzip file.

    Raises:
        VisitorError: If it is corrupt, or expands beyond the limit for its size.
    """
    byte_limit = min(max(MAX_EXPANSION * file.stat().st_size, MIN_EXPANSION_LIMIT), MAX_BYTES)
    try:
        with gzip.open(file) as stream:
            while block := stream.read(BLOCK_BYTES):
                if stream.tell() > byte_limit:
                    raise VisitorError(
                        f"the file expands to over {byte_limit >> 20:,} MB, the limit for a gzip file of its "
                        "size. Decompress it first, or split it."
                    )
                yield block
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise VisitorError(f"the file is truncated, corrupt or not a gzip file ({error}).") from error
