"""The imitation library's trajectories: an .npz file, or one row per episode in Parquet or Arrow files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.row_stream import RowStream
from rlvisitor.analysis.importers.array_files import ArrayFile
from rlvisitor.analysis.importers.base import (
    MAX_BYTES,
    MAX_EPISODES,
    ImportOptions,
    Trajectories,
    check_limit,
)
from rlvisitor.analysis.importers.column_mapping import format_names
from rlvisitor.analysis.importers.column_parsing import is_list_type
from rlvisitor.analysis.importers.flat_arrays import (
    TIMEOUT_INFO_KEY,
    EpisodeIndex,
    FlatArrays,
    infer_array_mapping,
    read_flat_arrays,
)
from rlvisitor.analysis.importers.parquet_files import check_parquet_limits, open_parquet

# `datasets.Dataset.save_to_disk` writes it beside the Arrow files.
DATASET_STATE_FILE = "state.json"
ARROW_SUFFIX = ".arrow"
STEP_COLUMNS = ("obs", "acts", "rews")


def match_imitation_arrays(content: ArrayFile, options: ImportOptions) -> FlatArrays | None:
    """Match flat arrays whose `indices` are the offsets into the actions of all episodes but the first."""
    arrays = content.arrays
    if "indices" not in arrays or not (
        action_names := infer_array_mapping(arrays, options).multiple["action"]
    ):
        return None
    step_count = len(arrays[action_names[0]])
    lengths: Array = np.ediff1d(
        np.hstack([0, arrays["indices"].read_all().ravel(), step_count]).astype(np.int64)
    )
    if (lengths <= 0).any():
        raise VisitorError(
            f"indices must be strictly increasing, and between 1 and {step_count - 1:,}. "
            f"The first invalid one is at position {(lengths <= 0).argmax()}."
        )
    terminal = (arrays["terminal"].read_all().ravel() if "terminal" in arrays else np.ones(len(lengths))) != 0
    if len(terminal) != len(lengths):
        raise VisitorError(
            f"indices defines {len(lengths):,} episodes, but terminal has {len(terminal):,} values."
        )
    timed_out = None
    if TIMEOUT_INFO_KEY in arrays and arrays[TIMEOUT_INFO_KEY].shape == (step_count,):
        timed_out = arrays[TIMEOUT_INFO_KEY].read_all()[np.cumsum(lengths) - 1] == 1
    index, warnings = _build_index("split by indices", lengths, terminal, timed_out)
    index_arrays = ("indices", "terminal", TIMEOUT_INFO_KEY)
    return FlatArrays("imitation's npz", arrays, content.other_names, index, index_arrays, warnings=warnings)


def _build_index(
    description: str, lengths: Array, terminal: Mask, timed_out: Mask | None
) -> tuple[EpisodeIndex, list[str]]:
    """Return the index and its warnings. imitation sets `terminal` for a timeout too."""
    warnings = []
    if timed_out is None:
        timed_out = (lengths == lengths.max()) & (np.count_nonzero(lengths == lengths.max()) > 1)
        if timed_out.any():
            warnings.append(f"Episodes of {lengths.max():,} steps, the longest, were read as timeouts.")
    return EpisodeIndex(description, lengths, (terminal & ~timed_out, ~terminal | timed_out)), warnings


def has_imitation_schema(schema: pa.Schema) -> bool:
    """Return whether a row is an episode. In a table of steps, `rews` and `infos` would not be lists."""
    is_list = {field.name: is_list_type(field.type) for field in schema}
    return (
        all(is_list.get(name) for name in ("obs", "acts"))
        and is_list.get("terminal") is False
        and is_list.get("rews", is_list.get("infos", False))
    )


def is_saved_dataset(path: Path) -> bool:
    """Return whether `path` is the directory of a saved Hugging Face dataset."""
    return (path / DATASET_STATE_FILE).is_file() and any(path.glob("*.arrow"))


def read_imitation_rows(path: Path, options: ImportOptions) -> Iterator[Trajectories]:
    """Read a Parquet file, or the directory that imitation 1.0 saves, or an Arrow file of it."""
    files = sorted(path.glob("*.arrow")) if path.is_dir() else [path]
    if files[0].suffix.lower() == ARROW_SUFFIX:
        check_limit(sum(file.stat().st_size for file in files), MAX_BYTES, "bytes")
    else:
        check_parquet_limits(files)
    lengths: list[int] = []
    first_episode: dict[str, Array] = {}
    terminal, timed_out, column_names = [], [], []
    for row in _read_rows(files):
        if not has_imitation_schema(row.schema):
            raise VisitorError(
                "the input is a Hugging Face dataset, but not of imitation's trajectories. Save it with "
                f"`to_parquet` to import it as a table. The columns are: {format_names(row.schema.names)}."
            )
        episode = {name: _convert_cell(row, name) for name in STEP_COLUMNS if name in row.schema.names}
        if not first_episode:
            first_episode, column_names = episode, row.schema.names
        step_count = len(episode["acts"])
        for name, rows in episode.items():
            expected_shape = (step_count + (name == "obs"), *first_episode[name].shape[1:])
            if rows.shape != expected_shape or not step_count:
                raise VisitorError(
                    f"in episode {len(lengths):,} of {step_count:,} actions, {name} has the shape "
                    f"{rows.shape}, expected {expected_shape}."
                )
        lengths.append(step_count)
        terminal.append(bool(row["terminal"][0].as_py()))
        timed_out.append(_read_timeout(row))
        check_limit(len(lengths), MAX_EPISODES, "episodes")
    if not lengths:
        raise VisitorError("the dataset has no episodes.")

    def stream_column(name: str) -> RowStream:
        shape = (sum(lengths) + len(lengths) * (name == "obs"), *first_episode[name].shape[1:])
        return RowStream(
            shape,
            first_episode[name].dtype,
            lambda: (_convert_cell(row, name) for row in _read_rows(files, name)),
        )

    has_timeouts = any(flag is not None for flag in timed_out)
    index, warnings = _build_index(
        "one for each row",
        np.array(lengths),
        np.array(terminal),
        np.array(timed_out, np.bool_) if has_timeouts else None,
    )
    ignored_names = [name for name in column_names if name not in (*STEP_COLUMNS, "terminal")]
    arrays = {name: stream_column(name) for name in first_episode}
    yield read_flat_arrays(
        FlatArrays("imitation's dataset", arrays, ignored_names, index, warnings=warnings), options
    )


def _read_rows(files: Sequence[Path], column: str | None = None) -> Iterator[pa.RecordBatch]:
    """Yield one row at a time, with at least `column`, or else all columns."""
    try:
        for file in files:
            if file.suffix.lower() != ARROW_SUFFIX:
                yield from open_parquet(file).iter_batches(1, columns=[column] if column else None)
                continue
            with pa.OSFile(str(file)) as stream:
                for batch in pa.ipc.open_stream(stream):
                    batch.validate(full=True)
                    yield from (batch.slice(index, 1) for index in range(len(batch)))
    except pa.ArrowException as error:
        raise VisitorError(f"the rows cannot be read ({error}).") from error


def _convert_cell(row: pa.RecordBatch, name: str) -> Array:
    """Return the nested lists in the column `name` as an array."""
    values, shape = row[name], []
    while is_list_type(values.type):
        sizes = pc.unique(pc.list_value_length(values)).to_pylist() or [0]
        if len(sizes) != 1 or sizes[0] is None:
            raise VisitorError(f"the lists in the column {name!r} are missing, or differ in size.")
        shape.append(sizes[0])
        values = pc.list_flatten(values)
    array: Array = values.to_numpy(zero_copy_only=False)
    if values.null_count or array.dtype.kind not in "biuf":
        raise VisitorError(f"the column {name!r} must be numeric without nulls, got {values.type}.")
    return array.reshape(shape)


def _read_timeout(row: pa.RecordBatch) -> bool | None:
    """Return TimeLimit.truncated from the last step's info, which is JSON, or None if it is absent."""
    with suppress(KeyError, IndexError, TypeError, ValueError, RecursionError):
        flag = json.loads(row["infos"][0][-1].as_py())["TimeLimit.truncated"]
        return flag if isinstance(flag, bool) else None
    return None
