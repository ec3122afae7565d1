"""The TFRecord framing of event files.

A record is its length (8 bytes), that length's CRC, its data, and the data's CRC. Each is a masked CRC-32C.
"""

import os
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

from google_crc32c import value as compute_crc32c

HEADER_BYTES = 12
CRC_BYTES = 4
LARGE_RECORD_BYTES = 4096
PREFIX_BYTES = 512
MAX_RECORD_BYTES = 256 << 20
SCAN_BYTES = 1 << 16
# A header with a length below 4 GiB, and the key of the wall time with which an event starts.
_HEADER_PATTERN = re.compile(rb"(?=.{4}\0{4}.{4}\x09)", re.DOTALL)


class RecordReader:
    """Iterates over a file's intact records. It skips corrupt ones, and stops at one that is incomplete.

    Args:
        file: A seekable binary file.
        can_skip: Called with a large record's first `PREFIX_BYTES` and its length. If it returns True, the
            rest of the record is not read.
    """

    def __init__(self, file: BinaryIO, can_skip: Callable[[bytes, int], bool]) -> None:
        self._file, self._can_skip = file, can_skip
        self.corrupt_count = 0

    def __iter__(self) -> Iterator[bytes]:
        file, read = self._file, self._file.read
        # A file has few distinct lengths, so each header is verified once.
        lengths: dict[bytes, int] = {}
        while len(header := read(HEADER_BYTES)) == HEADER_BYTES:
            if (length := lengths.get(header)) is None:
                if not _is_valid_header(header):
                    self._skip_corruption(file.tell() - HEADER_BYTES)
                    continue
                length = lengths[header] = int.from_bytes(header[:8], "little")
            if length > LARGE_RECORD_BYTES:
                start = file.tell()
                if self._can_skip(read(PREFIX_BYTES), length) or length > MAX_RECORD_BYTES:
                    file.seek(start + length + CRC_BYTES)
                    continue
                file.seek(start)
            data, crc = read(length), read(CRC_BYTES)
            if len(crc) < CRC_BYTES:
                return
            if _compute_masked_crc(data) == int.from_bytes(crc, "little"):
                yield data
            else:
                # The record may be a fragment, with the next one starting inside its stated length.
                self._skip_corruption(file.tell() - length - CRC_BYTES - HEADER_BYTES)

    def _skip_corruption(self, position: int) -> None:
        """Seek to the first valid header after `position`, or to the end of the file."""
        self.corrupt_count += 1
        position += 1
        while True:
            self._file.seek(position)
            chunk = self._file.read(SCAN_BYTES + HEADER_BYTES)
            for match in _HEADER_PATTERN.finditer(chunk):
                if _is_valid_header(chunk[match.start() : match.start() + HEADER_BYTES]):
                    self._file.seek(position + match.start())
                    return
            if len(chunk) < SCAN_BYTES + HEADER_BYTES:
                self._file.seek(0, os.SEEK_END)
                return
            position += SCAN_BYTES


def _is_valid_header(header: bytes) -> bool:
    return not any(header[4:8]) and _compute_masked_crc(header[:8]) == int.from_bytes(header[8:], "little")


def _compute_masked_crc(data: bytes) -> int:
    crc: int = compute_crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
