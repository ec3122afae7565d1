"""A reader for files written by `torch.save`. It executes none of their code, and imports no torch."""

import io
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.safe_pickle import PERSISTENT_ID, PickledGlobal, PickledObject, read_next_pickle

MAX_WEIGHT_BYTES = 4 << 30
MAX_PICKLE_BYTES = 512 << 20
ZIP_SIGNATURE = b"PK\x03\x04"
LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
# The magic number as the opcode LONG1, which follows the header of a pickle of any protocol from 2.
LEGACY_SIGNATURE = pickle.LONG1 + b"\x0a" + LEGACY_MAGIC_NUMBER.to_bytes(10, "little")
# NumPy has no bfloat16, so its bits are read as uint16 and widened to float32.
BFLOAT16 = "<u2"
STORAGE_DTYPES = {
    "BFloat16Storage": BFLOAT16, "BoolStorage": "?", "ByteStorage": "u1", "CharStorage": "i1",
    "DoubleStorage": "<f8", "FloatStorage": "<f4", "HalfStorage": "<f2", "IntStorage": "<i4",
    "LongStorage": "<i8", "ShortStorage": "<i2",
}  # fmt: skip

TorchFormat = Literal["zip", "legacy", "torchscript"]


def detect_torch_format(file: Path) -> TorchFormat | None:
    """Return the format of `file` by its content, or None if torch did not write it or it is corrupt."""
    with file.open("rb") as stream:
        header = stream.read(32)
        if LEGACY_SIGNATURE in header:
            return "legacy"
        if not header.startswith(ZIP_SIGNATURE):
            return None
        try:
            names = {name.partition("/")[2] for name in zipfile.ZipFile(stream).namelist()}
        except zipfile.BadZipFile:
            return None
    return "torchscript" if "constants.pkl" in names else "zip" if "data.pkl" in names else None


def read_state_dict(data: bytes, file_name: str) -> dict[str, Array]:
    """Decode `data`, which must hold only tensors, into arrays by parameter name.

    Raises:
        VisitorError: If `data` is corrupt, holds anything but tensors, or decodes to over `MAX_WEIGHT_BYTES`.
    """
    with _wrap_read_errors(file_name):
        state_dict = dict(_read_object(io.BytesIO(data)))
        for name, value in state_dict.items():
            if not isinstance(value, np.ndarray):
                raise VisitorError(f"the entry {name!r} is not a tensor")
        return state_dict


def read_torch_file(file: Path) -> Any:
    """Return the saved object as `read_pickle` does, with each tensor as an array, whatever its device.

    Raises:
        VisitorError: If `file` is corrupt, or decodes to over `MAX_WEIGHT_BYTES`.
    """
    with file.open("rb") as stream, _wrap_read_errors("the file"):
        return _read_object(stream)


def read_torch_structure(file: Path) -> Any:
    """Read like `read_torch_file`, but leave each tensor as a `PickledObject`, which is much faster."""
    with file.open("rb") as stream, _wrap_read_errors("the file"):
        return _open_object(stream)[0]


def widen_bfloat16(bits: Array) -> Array:
    return np.asarray(bits.astype("<u4") << 16).view("<f4")


@contextmanager
def _wrap_read_errors(file_name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f" ({error})" if isinstance(error, VisitorError) else ""
        raise VisitorError(
            f"{file_name} is corrupt, or holds something other than weights{cause}."
        ) from error


_StorageReader = Callable[[dict[str, str]], dict[str, bytes]]
"""Takes the dtype of each storage by key, and returns its bytes."""


def _read_object(stream: IO[bytes]) -> Any:
    saved_object, read_storages = _open_object(stream)
    dtypes: dict[str, str] = {}
    byte_count = 0

    def register_tensor(key: str, dtype: str, _offset: int, shape: Any, _strides: Any) -> None:
        nonlocal byte_count
        dtypes[key] = dtype
        byte_count += int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize

    _map_tensors(saved_object, register_tensor)
    # Strides of 0 let a small file describe a tensor of any size.
    _check_size(byte_count, MAX_WEIGHT_BYTES)
    storages = read_storages(dtypes)

    def build_tensor(key: str, dtype: str, offset: int, shape: Any, strides: Any) -> Array:
        size = np.dtype(dtype).itemsize
        if 0 in shape:
            view = np.empty(shape, dtype)
        else:
            # The constructor raises if the view reaches outside its buffer.
            view = np.ndarray(shape, dtype, storages[key], offset * size, [step * size for step in strides])
        return widen_bfloat16(view) if dtype == BFLOAT16 else view.copy()

    return _map_tensors(saved_object, build_tensor)


def _open_object(stream: IO[bytes]) -> tuple[Any, _StorageReader]:
    is_zip = stream.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE
    return _open_zip_format(stream) if is_zip else _open_legacy_format(stream)


def _open_zip_format(stream: IO[bytes]) -> tuple[Any, _StorageReader]:
    archive = zipfile.ZipFile(stream)
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    _check_size(sum(member.file_size for member in members.values()), MAX_WEIGHT_BYTES)
    _check_size(members["data.pkl"].file_size, MAX_PICKLE_BYTES)
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise VisitorError("the file is big-endian")
    saved_object = read_next_pickle(io.BytesIO(archive.read(members["data.pkl"])))
    return saved_object, lambda dtypes: {key: archive.read(members[f"data/{key}"]) for key in dtypes}


def _open_legacy_format(stream: IO[bytes]) -> tuple[Any, _StorageReader]:
    """Open the pre-1.6 format, which `torch.load` rejects under `weights_only=True`.

    It is five pickles (magic number, protocol version, system information, the saved object, and the keys of
    its storages), then each storage as a little-endian int64 element count and the elements.
    """
    _check_size(stream.seek(0, io.SEEK_END), MAX_WEIGHT_BYTES)
    stream.seek(0)
    file = io.BytesIO(stream.read())
    if read_next_pickle(file) != LEGACY_MAGIC_NUMBER:
        raise VisitorError("the file does not start with torch's magic number")
    _version, _system, saved_object, storage_keys = (read_next_pickle(file) for _ in range(4))

    def read_storage(dtype: str) -> bytes:
        [element_count] = struct.unpack("<q", file.read(8))
        data = file.read(byte_count := element_count * np.dtype(dtype).itemsize)
        if len(data) != byte_count:
            raise VisitorError("the file is truncated")
        return data

    return saved_object, lambda dtypes: {key: read_storage(dtypes[key]) for key in storage_keys}


def _check_size(byte_count: int, limit: int) -> None:
    if byte_count > limit:
        raise VisitorError(f"its content takes {byte_count:,} bytes, over the limit of {limit:,}")


def _map_tensors(value: Any, convert: Callable[[str, str, int, Any, Any], Any]) -> Any:
    """Replace each pickled tensor by `convert(storage key, dtype, offset, shape, strides)`."""
    match value:
        case PickledObject(
            "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state", (tensor, *_)
        ):
            return _map_tensors(tensor, convert)
        case PickledObject(
            "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2",
            (PickledObject(path, ("storage", PickledGlobal(storage), key, *_)), offset, shape, strides, *_),
        ) if path == PERSISTENT_ID:
            if (storage_name := storage.rpartition(".")[2]) not in STORAGE_DTYPES:
                raise VisitorError(f"tensors of {storage} are not supported")
            return convert(key, STORAGE_DTYPES[storage_name], offset, shape, strides)
        case PickledObject(_, arguments, state):
            return replace(
                value, arguments=_map_tensors(arguments, convert), state=_map_tensors(state, convert)
            )
        case dict():
            return {key: _map_tensors(item, convert) for key, item in value.items()}
        case list() | tuple():
            return type(value)(_map_tensors(item, convert) for item in value)
    return value
