"""Selection of the importer for a path."""

from collections.abc import Callable, Iterator
from pathlib import Path

from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.model_formats import reject_unsupported_model
from rlvisitor.analysis.importers.array_files import HDF5_SUFFIXES
from rlvisitor.analysis.importers.array_layouts import read_arrays
from rlvisitor.analysis.importers.base import MAX_AGENTS, ImportOptions, Trajectories, check_limit
from rlvisitor.analysis.importers.gzip_files import GZIP_SUFFIX, is_gzipped
from rlvisitor.analysis.importers.imitation import (
    ARROW_SUFFIX,
    has_imitation_schema,
    is_saved_dataset,
    read_imitation_rows,
)
from rlvisitor.analysis.importers.lerobot import read_lerobot
from rlvisitor.analysis.importers.lerobot_metadata import is_lerobot_dataset
from rlvisitor.analysis.importers.minari_dataset import find_minari_data_directory, read_minari
from rlvisitor.analysis.importers.parquet_files import open_parquet
from rlvisitor.analysis.importers.rllib import find_rllib_files, has_rllib_schema, read_rllib
from rlvisitor.analysis.importers.table import read_table
from rlvisitor.analysis.importers.table_files import PARQUET_SUFFIXES, TEXT_SUFFIXES
from rlvisitor.analysis.importers.unsupported_formats import reject_unsupported_dataset

Importer = Callable[[Path, ImportOptions], Iterator[Trajectories]]

IMPORTERS_BY_SUFFIX: dict[str, Importer] = {
    **dict.fromkeys((*TEXT_SUFFIXES, *PARQUET_SUFFIXES), read_table),
    **{suffix + GZIP_SUFFIX: read_table for suffix in TEXT_SUFFIXES},
    **dict.fromkeys((".npz", *HDF5_SUFFIXES), read_arrays),
    ARROW_SUFFIX: read_imitation_rows,
}
# The first predicate that holds selects the importer. A file that matches none is read by its suffix.
DIRECTORY_LAYOUTS: tuple[tuple[Callable[[Path], object], Importer], ...] = (
    (is_lerobot_dataset, read_lerobot),
    (is_saved_dataset, read_imitation_rows),
    (find_rllib_files, read_rllib),
)
PARQUET_LAYOUTS = ((has_imitation_schema, read_imitation_rows), (has_rllib_schema, read_rllib))


def get_suffix(path: Path) -> str:
    """Return the key of `IMPORTERS_BY_SUFFIX` for `path`, such as ".csv" or ".csv.gz"."""
    return "".join(path.suffixes[-2:] if is_gzipped(path) else [path.suffix]).lower()


def validate_format_options(importer: Importer, options: ImportOptions) -> None:
    """Raise `VisitorError` if `options` selects something that the format of `importer` lacks."""
    if options.filter_key and importer is not read_arrays:
        raise VisitorError("--filter-key applies only to robomimic's HDF5 files.")
    if options.cameras not in ((), ("none",)) and importer not in (read_arrays, read_lerobot):
        raise VisitorError("--cameras applies only to LeRobot directories, and robomimic or Isaac Lab files.")


def find_importer(path: Path) -> Importer | None:
    """Return the importer for a file or dataset directory, or None if its format is not supported."""
    if find_minari_data_directory(path):
        return read_minari
    with wrap_load_errors(path):
        if not path.is_file():
            return next((importer for is_match, importer in DIRECTORY_LAYOUTS if is_match(path)), None)
        if path.suffix.lower() in PARQUET_SUFFIXES:
            schema = open_parquet(path).schema_arrow
            return next((importer for is_match, importer in PARQUET_LAYOUTS if is_match(schema)), read_table)
    return IMPORTERS_BY_SUFFIX.get(get_suffix(path))


def find_import_sources(path: Path) -> list[tuple[Path, Importer]]:
    """Return `path` with its importer or, for a plain directory, each of its entries that has an importer.

    Raises:
        VisitorError: If `path` does not exist, or nothing in it has a supported format.
    """
    if not path.exists():
        raise VisitorError(f"There is no file or directory at {path}.")
    if importer := find_importer(path):
        return [(path, importer)]
    entries = sorted(
        entry
        for entry in path.glob("*")
        if not entry.name.startswith(".") and get_suffix(entry) not in (".txt", ".txt.gz", ARROW_SUFFIX)
    )
    if len(entries) > MAX_AGENTS:
        reject_unsupported_dataset(path)
    check_limit(len(entries), MAX_AGENTS, "files")
    if sources := [(entry, importer) for entry in entries if (importer := find_importer(entry))]:
        return sources
    with wrap_load_errors(path):
        reject_unsupported_model(path)
    reject_unsupported_dataset(path)
    advice = " For a checkpoint, use `record`." if path.suffix.lower() == ".zip" else ""
    raise VisitorError(
        f"Cannot import {path}. Expected a Minari, LeRobot, imitation or RLlib directory, or a file with "
        f"one of the suffixes {', '.join(IMPORTERS_BY_SUFFIX)}.{advice}"
    )
