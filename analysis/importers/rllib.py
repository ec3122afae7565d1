"""RLlib's offline data in Parquet: one row per step, with observations that may be packed."""

import base64
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.safe_pickle import read_pickle
from rlvisitor.analysis.importers.base import MAX_BYTES, ImportOptions, Trajectories, check_limit
from rlvisitor.analysis.importers.column_parsing import SourceTable, is_list_type
from rlvisitor.analysis.importers.parquet_files import open_parquet, read_parquet
from rlvisitor.analysis.importers.table import read_steps

# The magic number of an LZ4 frame, in base64.
PACKED_PREFIX = "BCJNG"
MAX_PACKED_BYTES = 16 << 20


def has_rllib_schema(schema: pa.Schema) -> bool:
    names = set(schema.names)
    has_steps = {"eps_id", "obs"} <= names and not names.isdisjoint(("new_obs", "terminateds"))
    return has_steps or _has_serialised_episodes(schema)


def _has_serialised_episodes(schema: pa.Schema) -> bool:
    return schema.names == ["item"] and schema.types[0] in (pa.binary(), pa.large_binary())


def find_rllib_files(path: Path) -> list[Path]:
    """Return the Parquet files of an output directory. An episode can continue in the next file."""
    files = sorted(
        file
        for pattern in ("*.parquet", "run-*/*.parquet", "*/run-*/*.parquet")
        for file in path.glob(pattern)
    )
    return files if files and all(has_rllib_schema(open_parquet(file).schema_arrow) for file in files) else []


def read_rllib(path: Path, options: ImportOptions) -> Iterator[Trajectories]:
    """Read a Parquet file or an output directory, unpacking compressed vector observations."""
    files = find_rllib_files(path) if path.is_dir() else [path]
    schema = open_parquet(files[0]).schema_arrow
    if _has_serialised_episodes(schema):
        raise VisitorError(
            "the file contains RLlib episodes in msgpack, which is not supported. Record with "
            "`config.offline_data(output_write_episodes=False)`."
        )
    if is_list_type(schema.field("eps_id").type):
        raise VisitorError(
            "the file contains RLlib SampleBatch rows of the old API stack, which are not supported. "
            "Save one row per step."
        )
    source = SourceTable(read_parquet(files, options))
    if len(source) and source.infer_kind("obs") == "other" and not options.state:
        raise VisitorError(
            f"the file contains RLlib observations of the type {schema.field('obs').type}, but only "
            "vectors are supported. Record with Gymnasium's FlattenObservation wrapper."
        )
    for index, name in enumerate(source.table.column_names):
        if (
            len(source)
            and source.infer_kind(name) == "text"
            and str(source.table[name][0]).startswith(PACKED_PREFIX)
        ):
            source = replace(source, table=source.table.set_column(index, name, _unpack_column(source, name)))
    for trajectories in read_steps(source, options, {}):
        yield replace(trajectories, format="RLlib's offline data")


def _unpack_column(source: SourceTable, name: str) -> pa.Array:
    codes, cells = source.factorise(name)
    arrays: list[Array] = []
    for code, cell in enumerate(cells):
        array = _unpack_cell(cell)
        if array is None or array.ndim > 2 or (arrays and array.shape != arrays[0].shape):
            raise source.create_cell_error(
                name,
                int((codes == code).argmax()),
                "but packed RLlib data is supported only for vectors of one shape, not for images or dicts",
            )
        check_limit(array.nbytes * len(source), MAX_BYTES, "bytes")
        arrays.append(array)
    return pa.FixedSizeListArray.from_arrays(np.stack(arrays)[codes].ravel(), arrays[0].size)


def _unpack_cell(cell: str) -> Array | None:
    """Decode base64 of LZ4 of a pickle, without running it. Return None unless it is an array."""
    try:
        with pa.CompressedInputStream(pa.BufferReader(base64.b64decode(cell)), "lz4") as stream:
            data = b""
            while len(data) < MAX_PACKED_BYTES and (chunk := stream.read(max(len(data), 4096))):
                data += chunk
    except ValueError, OSError:
        return None
    value = read_pickle(data) if len(data) < MAX_PACKED_BYTES else None
    return value if isinstance(value, np.ndarray) and value.size else None
