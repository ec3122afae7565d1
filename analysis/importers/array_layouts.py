"""The importer for .npz and HDF5 files, which detects their array layout."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.importers.array_files import ArrayFile, read_hdf5, read_npz
from rlvisitor.analysis.importers.base import ImportOptions, Trajectories
from rlvisitor.analysis.importers.column_mapping import format_names
from rlvisitor.analysis.importers.episode_arrays import match_d3rlpy_1, match_d3rlpy_2, match_episode_groups
from rlvisitor.analysis.importers.flat_arrays import FlatArrays, read_flat_arrays
from rlvisitor.analysis.importers.imitation import match_imitation_arrays
from rlvisitor.analysis.importers.time_axis import match_time_axis

# Each returns None for a file that does not have its layout. The first match is used.
ARRAY_LAYOUTS: tuple[Callable[[ArrayFile, ImportOptions], FlatArrays | None], ...] = (
    match_episode_groups,
    match_d3rlpy_2,
    match_d3rlpy_1,
    match_imitation_arrays,
    match_time_axis,
)


def read_arrays(path: Path, options: ImportOptions) -> Iterator[Trajectories]:
    """Read `path` by the first of `ARRAY_LAYOUTS` that matches, or else as flat arrays."""
    content = read_npz(path) if path.suffix.lower() == ".npz" else read_hdf5(path)
    if options.filter_key and options.filter_key not in content.masks:
        raise VisitorError(
            f"the file has no filter key {options.filter_key!r}. "
            f"Available keys: {format_names([*content.masks]) or 'none'}."
        )
    # imitation's `indices` is empty for a single episode.
    arrays = {name: rows for name, rows in content.arrays.items() if rows.size or name == "indices"}
    content = replace(content, arrays=arrays)
    layout = next(filter(None, (match_layout(content, options) for match_layout in ARRAY_LAYOUTS)), None)
    layout = layout or FlatArrays("flat arrays", arrays, content.other_names)
    yield read_flat_arrays(replace(layout, byte_limit=content.byte_limit), options)
