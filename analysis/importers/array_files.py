"""The named arrays of an .npz or HDF5 file, as streams. Sizes are checked before anything is decoded."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.row_stream import RowStream, get_block_row_count
from rlvisitor.analysis.core.safe_pickle import read_pickle
from rlvisitor.analysis.importers.base import (
    MAX_BYTES,
    MAX_COLUMNS,
    MAX_EPISODES,
    check_limit,
    get_streamed_byte_limit,
)

MAX_PICKLE_BYTES = 512 << 20
MAX_PICKLED_VALUES = 30_000_000
MAX_DEPTH = 4
# A block of an HDF5 dataset grows to the height of a chunk, up to this many times its default size.
MAX_BLOCK_GROWTH = 8
GROUP_ATTRIBUTES = ("env_args", "seed", "success")
HDF5_SUFFIXES = (".hdf5", ".h5")
MASK_PREFIX = "mask/"
MAX_MASK_BYTES = 64 * MAX_EPISODES


@dataclass
class ArrayFile:
    arrays: dict[str, RowStream] = field(default_factory=dict)
    scalars: dict[str, Any] = field(default_factory=dict)
    """The zero-dimensional arrays."""
    unreadable_names: list[str] = field(default_factory=list)
    """The names of the non-numeric entries."""
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By HDF5 group, its attributes that are in `GROUP_ATTRIBUTES`."""
    masks: dict[str, set[str]] = field(default_factory=dict)
    """robomimic's filter keys, each with the names of its episodes."""
    byte_limit: int | None = None
    """The limit on the size of the observations, if it is not `MAX_BYTES`."""

    @property
    def other_names(self) -> list[str]:
        """The names of everything outside `arrays`."""
        return [*self.scalars, *self.unreadable_names, *(MASK_PREFIX + key for key in self.masks)]


def read_npz(file: Path) -> ArrayFile:
    """Open an .npz file's arrays as streams. Pickled dicts become one array per key, named `array/key`."""
    content = ArrayFile()
    with _open_npz(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_limit(len(members), MAX_COLUMNS, "arrays")
        check_limit(sum(member.file_size for member in members), MAX_BYTES, "bytes")
        for member in members:
            with archive.open(member) as stream:
                _add_member(content, file, member, stream)
    return content


@contextmanager
def _open_npz(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise VisitorError(f"the file is truncated, corrupt or not an .npz file ({error}).") from error


def _add_member(content: ArrayFile, file: Path, member: zipfile.ZipInfo, stream: IO[bytes]) -> None:
    name, size = member.filename.removesuffix(".npy"), member.file_size
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    shape, is_fortran_order, dtype = (
        np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    )(stream)
    if dtype.hasobject:
        check_limit(size, MAX_PICKLE_BYTES, "bytes")
        items = read_pickle(stream.read(), MAX_PICKLED_VALUES)
        _add_pickled(content, name, items if isinstance(items, list) else [], is_single_item=not shape)
        return
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > size:
        raise VisitorError(f"the array {name} declares the shape {shape}, but has only {size:,} bytes.")
    if not shape:
        content.scalars[name] = np.frombuffer(stream.read(dtype.itemsize), dtype)[0]
        return
    data_offset = stream.tell()
    # In Fortran order, a row is spread over the whole member.
    row_count = max(shape[0], 1) if is_fortran_order else get_block_row_count(shape[1:], dtype)

    def read_blocks() -> Iterator[Array]:
        with _open_npz(file) as archive, archive.open(member.filename) as data:
            data.read(data_offset)
            for start in range(0, shape[0], row_count):
                block_shape = (min(row_count, shape[0] - start), *shape[1:])
                values = np.frombuffer(data.read(math.prod(block_shape) * dtype.itemsize), dtype)
                yield values.reshape(block_shape, order="F" if is_fortran_order else "C")

    content.arrays[name] = RowStream(shape, dtype, read_blocks)


def _add_pickled(
    content: ArrayFile, name: str, items: list[Any], is_single_item: bool, depth: int = 0
) -> None:
    """Add pickled `items`: one per step, or the single item of a zero-dimensional array."""
    dicts = [item for item in items if isinstance(item, Mapping)]
    if dicts and depth < MAX_DEPTH:
        keys = dict.fromkeys(key for item in dicts for key in item)
        key_count = len(content.arrays) + len(content.unreadable_names) + len(keys)
        check_limit(key_count, MAX_COLUMNS, "arrays")
        # A key that occurs at one step is filled in at every step.
        check_limit(key_count * len(items), 4 * MAX_PICKLED_VALUES, "pickled values, with missing keys")
        for key in keys:
            values = [item.get(key) if isinstance(item, Mapping) else None for item in items]
            _add_pickled(content, f"{name}/{key}", values, is_single_item, depth + 1)
    elif (rows := _stream_items(items)) is None:
        content.unreadable_names.append(name)
    elif not is_single_item:
        content.arrays[name] = rows
    elif rows.ndim > 1:
        content.arrays[name] = RowStream(rows.shape[1:], rows.dtype, lambda: iter(rows.read_all()[:1]))
    else:
        content.scalars[name] = rows.read_all()[0]


def _stream_items(items: list[Any]) -> RowStream | None:
    """Stack `items` on demand, with NaN for None. Return None unless they are numbers of one shape."""
    # A pickle can refer to one large value many times, so each distinct object is converted once.
    distinct_items = {id(item): item for item in items if item is not None}.values()
    if not all(isinstance(item, int | float | list | tuple | np.ndarray) for item in distinct_items):
        return None
    try:
        signatures = {(array.shape, array.dtype) for array in map(np.asarray, distinct_items)}
    except ValueError:
        return None
    shapes, dtypes = {shape for shape, _ in signatures}, {dtype for _, dtype in signatures}
    if len(shapes) != 1 or any(dtype.kind not in "biuf" for dtype in dtypes):
        return None
    has_missing_items, [shape] = any(item is None for item in items), shapes
    dtype = np.result_type(*dtypes, *([np.float64] if has_missing_items else []))
    row_count, nan_row = get_block_row_count(shape, dtype), np.broadcast_to(np.nan, shape)

    def read_blocks() -> Iterator[Array]:
        for start in range(0, len(items), row_count):
            yield np.array(
                [nan_row if item is None else item for item in items[start : start + row_count]], dtype
            )

    return RowStream((len(items), *shape), dtype, read_blocks)


def list_hdf5_datasets(hdf5_file: Any) -> dict[str, Any]:
    """Return the datasets of an open HDF5 file, by path.

    Raises:
        VisitorError: If it has external links or storage, which could expose other files on this machine.
    """
    import h5py

    links: list[tuple[str, Any]] = []
    hdf5_file.visititems_links(lambda name, link: links.append((name, link)))
    datasets: dict[str, Any] = {}
    for name, link in links:
        item = hdf5_file[name] if isinstance(link, h5py.HardLink) else None
        is_external = isinstance(link, h5py.ExternalLink)
        if item is not None and isinstance(item, h5py.Dataset):
            is_external = bool(item.external or item.is_virtual)
            datasets[name] = item
        if is_external:
            raise VisitorError(f"the dataset {name} is stored in another file.")
    return datasets


def open_hdf5(file: Path) -> Any:
    import h5py

    try:
        return h5py.File(file, "r")
    except OSError as error:
        raise VisitorError("the file is truncated, corrupt or not an HDF5 file.") from error


def read_hdf5(file: Path) -> ArrayFile:
    """Open an HDF5 file's datasets as streams, named by their paths."""
    content = ArrayFile(byte_limit=(byte_limit := get_streamed_byte_limit(file.stat().st_size)))
    with open_hdf5(file) as hdf5_file:
        datasets = list_hdf5_datasets(hdf5_file)
        for name, dataset in datasets.items():
            if name.startswith(MASK_PREFIX) and dataset.dtype.kind in "SO" and dataset.ndim == 1:
                check_limit(dataset.nbytes, MAX_MASK_BYTES, "bytes", f"That is the filter key {name}.")
                content.masks[name.removeprefix(MASK_PREFIX)] = {
                    item.decode(errors="replace") for item in dataset[()] if isinstance(item, bytes)
                }
            elif dataset.dtype.kind not in "biuf" or dataset.shape is None:
                content.unreadable_names.append(name)
            elif dataset.shape:
                read_blocks = partial(_read_dataset, file, name)
                content.arrays[name] = RowStream(dataset.shape, dataset.dtype, read_blocks, read_blocks)
            else:
                content.scalars[name] = dataset[()]
        for group in {"/".join(name.split("/")[:-1][:depth]) for name in datasets for depth in (1, 2)} - {""}:
            attributes = hdf5_file[group].attrs
            content.attributes[group] = {
                key: attributes[key] for key in GROUP_ATTRIBUTES if key in attributes
            }
    check_limit(sum(rows.nbytes for rows in content.arrays.values()), byte_limit, "bytes")
    return content


def _read_dataset(file: Path, name: str, mask: Mask | None = None) -> Iterator[Array]:
    """Yield the rows in blocks. With `mask`, only those rows, such as the last of each next_obs."""
    with open_hdf5(file) as hdf5_file:
        dataset = hdf5_file[name]
        row_count = get_block_row_count(dataset.shape[1:], dataset.dtype)
        if dataset.chunks:
            # A block that ends inside a chunk makes HDF5 decompress that chunk again.
            chunk_rows = dataset.chunks[0]
            row_count = min(max(row_count // chunk_rows, 1) * chunk_rows, MAX_BLOCK_GROWTH * row_count)
        try:
            for start in range(0, len(dataset), row_count):
                if mask is None:
                    yield dataset[start : start + row_count]
                elif len(rows := start + np.flatnonzero(mask[start : start + row_count])):
                    yield dataset[rows[0] : rows[-1] + 1][rows - rows[0]]
        except OSError as error:
            raise VisitorError(f"the file is corrupt ({error}).") from error
