"""A CRC-32 inside a JSON object, as its last key. Objects of formats 1 and 2 have none."""

import re
import zlib

from pydantic import BaseModel

_SUFFIX = re.compile(rb',?"crc32":"([0-9a-f]{8})"\}\s*\Z')
_MAX_SUFFIX_BYTES = 32


class ChecksumError(ValueError):
    """A JSON object's bytes do not have the CRC-32 that it states."""


def add_checksum(data: bytes) -> bytes:
    """Append the key `crc32` to the JSON object `data`. Other JSON is returned unchanged."""
    if not data.endswith(b"}"):
        return data
    separator = b"" if data[:-1].strip() == b"{" else b","
    return b'%b%b"crc32":"%08x"}' % (data[:-1], separator, zlib.crc32(data))


def strip_checksum(data: bytes) -> bytes:
    """Verify `data`, and return exactly the bytes that `add_checksum` was given.

    Corruption of the key itself leaves an unknown key, which the record's model rejects.
    """
    match = _SUFFIX.search(data, max(0, len(data) - _MAX_SUFFIX_BYTES))
    if match is None:
        return data
    content = data[: match.start()] + b"}"
    if zlib.crc32(content) != int(match[1], 16):
        raise ChecksumError("crc32 does not match the content")
    return content


def encode_record(record: BaseModel) -> bytes:
    """Serialise `record` as one line of JSON with a checksum."""
    return add_checksum(record.model_dump_json().encode())


def encode_file(name: str, data: bytes) -> bytes:
    """Add a checksum if `name` is that of a JSON file. An `.npz` file has its own."""
    return add_checksum(data) if name.endswith(".json") else data
