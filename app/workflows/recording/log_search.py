"""The search for the logs of the checkpoints that are being recorded."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from pathlib import Path

from rlvisitor.analysis.agents.checkpoint import Checkpoint
from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.agents.sb3.run_grouping import BEST_MODEL, get_stem
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.logs.directory_scan import DirectoryScanner, is_structure_name
from rlvisitor.analysis.logs.discovery import FoundLogs, RunLocation, find_log_files, find_logs_in_directory
from rlvisitor.analysis.logs.sources import get_log_kind
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice

MAX_LISTED_DIRECTORIES = 3
# The number of trailing directory names by which a tree of logs may mirror a tree of runs.
MAX_MIRRORED_DEPTH = 4

_readable_directories: ContextVar[Sequence[Path] | None] = ContextVar("readable_directories", default=None)


@contextmanager
def limit_log_search(readable_directories: Sequence[Path] | None) -> Iterator[None]:
    """Confine the block's searches to these resolved directories. Every job of a dashboard runs in one."""
    with _readable_directories.set(readable_directories):
        yield


def is_readable_path(path: Path) -> bool:
    """Return whether `path` resolves within the directories of an enclosing `limit_log_search`."""
    return DirectoryScanner(_readable_directories.get()).is_readable(path)


def attach_log_files(checkpoints: Sequence[Checkpoint], directories: Sequence[Path] = ()) -> list[Checkpoint]:
    """Return `checkpoints` with the `log_files` of their runs.

    Args:
        directories: Further directories with logs of these runs, which the user named.

    Raises:
        VisitorError: If one of `directories` holds no log that can be attributed to a run.
    """
    scanner = DirectoryScanner(_readable_directories.get())
    members: dict[tuple[Path, Path], list[Checkpoint]] = defaultdict(list)
    for checkpoint in checkpoints:
        members[checkpoint.run, checkpoint.file.parent].append(checkpoint)
    known_settings = {checkpoint.file: checkpoint.run_settings for checkpoint in checkpoints}
    get_settings = cache(lambda file: known_settings.get(file) or _read_run_settings(file))
    runs = [_locate_run(run_checkpoints, get_settings) for run_checkpoints in members.values()]
    # A run whose checkpoints are in several directories has several locations.
    runs_by_path = {run_path: run for (run_path, _), run in zip(members, runs, strict=True)}
    named_files = _search_named_directories([*runs_by_path.values()], directories, scanner)
    named_files_by_run = dict(zip(runs_by_path, map(tuple, named_files), strict=True))
    files_by_run = {path: set(files) for path, files in named_files_by_run.items()}
    ambiguous_directories: dict[Path, list[Path]] = {}
    for (run_path, _), run in zip(members, runs, strict=True):
        if scanner.is_readable(run.directory):
            found = find_log_files(run, scanner)
        else:
            # The server chose this directory, as for a demo or a model from the Hub.
            found = FoundLogs(DirectoryScanner().list_directory(run.directory).log_files, [])
        files_by_run[run_path].update(found.files)
        ambiguous_directories[run_path] = found.ambiguous_directories
    for run_path, candidates in ambiguous_directories.items():
        if candidates and not directories:
            warnings.warn(
                f"The logs in {_format_directories(candidates)} were not read, because they "
                f"may not be those of {run_path}. Pass its directory with --logs.",
                RecordingNotice,
                stacklevel=2,
            )
    return [
        replace(
            checkpoint,
            log_files=tuple(sorted(files_by_run[checkpoint.run])),
            named_log_files=named_files_by_run[checkpoint.run],
        )
        for checkpoint in checkpoints
    ]


def find_named_logs(directories: Sequence[Path]) -> list[Path]:
    """Return the log files in `directories`, which the user named for one run. See `attach_log_files`."""
    scanner = DirectoryScanner(_readable_directories.get())
    return _search_named_directories([RunLocation(Path())], directories, scanner)[0]


def find_remembered_logs(files: Sequence[Path]) -> list[Path]:
    """Return those of a run's named log `files` that are readable, and the event files of later resumes."""
    scanner, known_files = DirectoryScanner(_readable_directories.get()), set(files)
    event_directories = {file.parent for file in files if get_log_kind(file.name) == "events"}
    return [
        file
        for directory in sorted({file.parent for file in files})
        for file in scanner.list_directory(directory).log_files
        if file in known_files or (directory in event_directories and get_log_kind(file.name) == "events")
    ]


def _locate_run(checkpoints: Sequence[Checkpoint], get_settings: Callable[[Path], str]) -> RunLocation:
    last = checkpoints[-1]
    own_settings = {checkpoint.run_settings for checkpoint in checkpoints}
    has_best_model = any(get_stem(checkpoint.file) == BEST_MODEL for checkpoint in checkpoints)
    return RunLocation(
        directory=last.file.parent,
        name="" if last.file.parent.is_relative_to(last.run) else last.run.name,
        is_exclusive=any(checkpoint.log_directory for checkpoint in checkpoints),
        has_best_model=has_best_model,
        start_times=tuple(sorted({time for checkpoint in checkpoints if (time := checkpoint.start_time)})),
        tensorboard_log=last.tensorboard_log,
        is_foreign=lambda file: get_settings(file) not in {"", *own_settings},
    )


def _read_run_settings(file: Path) -> str:
    """Return the `TrainingState.settings` of an SB3 checkpoint, or "" for any other file."""
    with suppress(VisitorError, OSError):
        return CheckpointArchive(file).read_training_state().settings if file.suffix == ".zip" else ""
    return ""


def _search_named_directories(
    runs: Sequence[RunLocation], directories: Sequence[Path], scanner: DirectoryScanner
) -> list[list[Path]]:
    """Return each run's files in `directories`. With several runs, a subdirectory must identify its run."""
    files: list[list[Path]] = [[] for _ in runs]
    suffixes = [*map(_list_path_suffixes, runs)]
    suffix_counts = Counter(suffix for run_suffixes in suffixes for suffix in run_suffixes)
    for directory in (path.expanduser().absolute() for path in directories):
        if not (scanner.is_readable(directory) and directory.is_dir()):
            raise VisitorError(f"`logs` (--logs) must be a readable directory, got {directory}.")
        results = []
        for run, run_suffixes in zip(runs, suffixes, strict=True):
            mirrors = (directory.joinpath(*suffix) for suffix in run_suffixes if suffix_counts[suffix] == 1)
            mirror = next((path for path in mirrors if scanner.is_readable(path) and path.is_dir()), None)
            results.append(
                find_logs_in_directory(mirror or directory, run, bool(mirror) or len(runs) == 1, scanner)
            )
        if not any(result.files for result in results):
            raise VisitorError(_describe_missing_logs(directory, scanner))
        for run_files, result in zip(files, results, strict=True):
            run_files += result.files
    return files


def _list_path_suffixes(run: RunLocation) -> list[tuple[str, ...]]:
    """Return the relative paths that may name `run` in another tree, most specific first."""
    parts = tuple(part for part in run.directory.parts[1:] if not is_structure_name(part))
    paths = [(*parts, run.name), parts] if run.name else [parts]
    return [path[-length:] for path in paths for length in range(min(MAX_MIRRORED_DEPTH, len(path)), 0, -1)]


def _describe_missing_logs(directory: Path, scanner: DirectoryScanner) -> str:
    paths = scanner.walk_directories(directory, MAX_MIRRORED_DEPTH)
    if log_directories := [path for path in paths if scanner.list_directory(path).log_files]:
        return (
            f"It is not clear which run wrote the logs in {_format_directories(log_directories)}. "
            "Record one run at a time, and pass its own directory with --logs."
        )
    return f"{directory} holds no event file, progress.csv, monitor file or evaluations.npz."


def _format_directories(directories: Sequence[Path]) -> str:
    suffix = ", …" if len(directories) > MAX_LISTED_DIRECTORIES else ""
    return ", ".join(map(str, directories[:MAX_LISTED_DIRECTORIES])) + suffix
