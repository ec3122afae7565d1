"""Attribution of log files to a run. docs/logs.md states the rules.

A *root* is the checkpoints' directory, or its parent if it has a name such as checkpoints. The root's *parts*
are its subdirectories with such names. Any other subdirectory is a *candidate*: it may be another run's, so
it needs evidence.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from rlvisitor.analysis.core.run_log import EVALUATIONS_FILE
from rlvisitor.analysis.logs.directory_scan import DirectoryScanner, is_structure_name
from rlvisitor.analysis.logs.event_files import starts_with_tag
from rlvisitor.analysis.logs.start_times import (
    list_event_starts,
    match_start_time,
    was_modified_since,
    was_open_at,
)

MAX_PART_DEPTH = 3
MAX_CANDIDATE_DEPTH = 2
MAX_ROOT_ASCENT = 2
# A relative `tensorboard_log` is tried against this many ancestors of the checkpoints.
MAX_ANCESTORS = 5
_RUN_NAME_PATTERN = re.compile(r"[A-Z]\w*_\d+|(?i:seed|run|trial)[-_=]?\d+")


@dataclass(frozen=True)
class RunLocation:
    """Where a run's checkpoints are, and what they state about its logs."""

    directory: Path
    name: str = ""
    """The run's name in its file names, if that is not the directory's."""
    is_exclusive: bool = True
    """Whether the checkpoints in `directory` are of one run."""
    has_best_model: bool = False
    """Whether one checkpoint is `EvalCallback`'s, which also writes evaluations.npz."""
    start_times: tuple[float, ...] = ()
    """The start of each known call of `learn`, in seconds since the epoch."""
    tensorboard_log: str = ""
    is_foreign: Callable[[Path], bool] = lambda file: False
    """Tests whether a checkpoint file is known to be of another run."""


class FoundLogs(NamedTuple):
    files: list[Path]
    ambiguous_directories: list[Path]
    """Directories of which one may hold the run's logs. Empty if any was attributed to it."""


def find_log_files(run: RunLocation, scanner: DirectoryScanner | None = None) -> FoundLogs:
    """Return the logs in and around the directory of `run` that are its own."""
    scanner = scanner or DirectoryScanner()
    ascent = len([*takewhile(is_structure_name, reversed(run.directory.parts[-MAX_ROOT_ASCENT:]))])
    roots = [run.directory, *run.directory.parents[:ascent]]
    search = _Search(run, scanner)
    for root in roots:
        search.add_root(root, run.is_exclusive and not search.has_foreign_checkpoints(root))
    own_listing = scanner.list_directory(run.directory)
    if run.is_exclusive and not any(map(run.is_foreign, own_listing.checkpoint_files)):
        search.files += own_listing.log_files
    elif run.has_best_model:
        search.files += [file for file in own_listing.log_files if file.name == EVALUATIONS_FILE]
    if run.is_exclusive and is_structure_name((home := roots[-1]).parent.name):
        # A mirrored tree, such as models/NAME beside logs/NAME.
        search.names.add(home.name)
        search.add_root(home.parent.parent, is_owned=False)
    return search.finish()


def find_logs_in_directory(
    directory: Path, run: RunLocation, is_owned: bool, scanner: DirectoryScanner
) -> FoundLogs:
    """Return the logs of `run` in a directory that the user named.

    Args:
        is_owned: Whether the user named it for this run alone. Its only candidate then needs no evidence.
    """
    search = _Search(run, scanner, is_named_by_user=True)
    search.add_root(directory, is_owned)
    return search.finish()


class _Search:
    def __init__(self, run: RunLocation, scanner: DirectoryScanner, is_named_by_user: bool = False) -> None:
        self._run, self._scanner, self._is_named_by_user = run, scanner, is_named_by_user
        self.files: list[Path] = []
        self.names = {run.name} - {""}
        self._candidates: list[Path] = []
        self._owned_candidates: list[Path] = []

    def has_foreign_checkpoints(self, root: Path) -> bool:
        listings = map(self._scanner.list_directory, self._iter_parts(root))
        return any(self._run.is_foreign(file) for listing in listings for file in listing.checkpoint_files)

    def add_root(self, root: Path, is_owned: bool) -> None:
        for part in self._iter_parts(root):
            listing = self._scanner.list_directory(part)
            self.files += [
                file
                for file in listing.log_files
                if is_owned or any(file.name == f"{name}.monitor.csv" for name in self.names)
            ]
            candidates = [child for child in listing.directories if not is_structure_name(child.name)]
            self._candidates += candidates
            if not is_owned:
                continue
            if has_events := bool(list_event_starts(listing.log_files)):
                self.files += self._iter_nested_scalar_files(part)
            for candidate in candidates:
                if not (files := self._list_candidate_logs(candidate)):
                    continue
                # `add_hparams` and `add_scalars` write below the event file's directory.
                if has_events and not _RUN_NAME_PATTERN.fullmatch(candidate.name):
                    self.files += [file for _, file in list_event_starts(files)]
                elif part != root or self._run.start_times or self._is_named_by_user:
                    self._owned_candidates.append(candidate)

    def finish(self) -> FoundLogs:
        named = [
            candidate
            for candidate in dict.fromkeys(self._candidates)
            if any(re.fullmatch(rf"{re.escape(name)}(_\d+)?", candidate.name) for name in self.names)
            and self._list_candidate_logs(candidate, allow_checkpoints=candidate.name in self.names)
        ]
        attributed_files = set(self.files)
        owned = [
            candidate
            for candidate in dict.fromkeys(self._owned_candidates)
            if not attributed_files.issuperset(self._list_candidate_logs(candidate))
        ]
        timed, tied = self._match_start_times(named)
        selected = timed or self._select_candidate(named, owned)
        selected += [candidate for candidate in named if candidate.name in self.names and not timed]
        for candidate in selected:
            self.files += self._list_candidate_logs(candidate, allow_checkpoints=True)
        return FoundLogs(sorted(set(self.files)), [] if selected else sorted({*tied, *named, *owned}))

    def _select_candidate(self, named: Sequence[Path], owned: Sequence[Path]) -> list[Path]:
        """Return the only candidate that the run may have written, or none."""
        start_times, candidates = self._run.start_times, [*(named or owned)]
        if len(candidates) == 1 and (self._is_named_by_user or not start_times):
            return candidates
        if self._run.tensorboard_log or not start_times:
            # An event file that `tensorboard_log` created would have matched a start time.
            return []
        logs = {candidate: self._list_candidate_logs(candidate) for candidate in candidates}
        if len(candidates) == 1 and (named or is_structure_name(candidates[0].parent.name)):
            return candidates if was_modified_since(logs[candidates[0]], min(start_times)) else []
        candidates = [
            path for path in candidates if any(was_open_at(logs[path], time) for time in start_times)
        ]
        return candidates if len(candidates) == 1 else []

    def _match_start_times(self, named: Sequence[Path]) -> tuple[list[Path], list[Path]]:
        """Return the directories that `tensorboard_log` gave the run, and those that tie with each other."""
        matches: list[Path] = []
        ties: list[Path] = []
        if not self._run.tensorboard_log:
            return matches, ties
        list_directory = self._scanner.list_directory
        parents = [] if self._is_named_by_user else self._iter_tensorboard_directories()
        directories = [
            *self._candidates,
            *(child for path in parents for child in list_directory(path).directories),
        ]
        starts = list_event_starts(
            file for directory in dict.fromkeys(directories) for file in list_directory(directory).log_files
        )
        preferred = {*named, *self._owned_candidates}
        for start_time in self._run.start_times:
            files = match_start_time(start_time, starts)
            files = [file for file in files if file.parent in preferred] or files
            found = [*dict.fromkeys(file.parent for file in files)]
            (matches if len(found) == 1 else ties).extend(found)
        return matches, ties

    def _iter_tensorboard_directories(self) -> Iterator[Path]:
        """Yield the paths that `tensorboard_log` may mean, now that the run may have been moved or copied."""
        parts = PureWindowsPath(self._run.tensorboard_log).parts[-MAX_ANCESTORS:]
        for base in (self._run.directory, *self._run.directory.parents[:MAX_ANCESTORS]):
            yield from (base.joinpath(*parts[index:]) for index in range(len(parts) or 1))
        yield Path(self._run.tensorboard_log).absolute()

    def _iter_nested_scalar_files(self, directory: Path) -> Iterator[Path]:
        """Yield the event files of tensorboardX's `add_scalars`, which are in `directory`/TAG/KEY."""
        for path in self._scanner.walk_directories(directory, MAX_PART_DEPTH):
            if tag := "/".join(path.relative_to(directory).parts[:-1]):
                files = self._scanner.list_directory(path).log_files
                yield from (file for file in files if starts_with_tag(file, tag))

    def _iter_parts(self, directory: Path, depth: int = MAX_PART_DEPTH) -> Iterator[Path]:
        yield directory
        for child in self._scanner.list_directory(directory).directories if depth else ():
            if is_structure_name(child.name):
                yield from self._iter_parts(child, depth - 1)

    def _list_candidate_logs(self, candidate: Path, allow_checkpoints: bool = False) -> list[Path]:
        """Return the logs under `candidate`, or none if it holds a run of its own."""
        directories = self._scanner.walk_directories(candidate, MAX_CANDIDATE_DEPTH)
        listings = [*map(self._scanner.list_directory, directories)]
        checkpoint_files = (file for listing in listings for file in listing.checkpoint_files)
        if self._is_named_by_user or allow_checkpoints:
            checkpoint_files = (file for file in checkpoint_files if self._run.is_foreign(file))
        # Below a candidate without logs of its own, several named directories are several runs.
        log_directories = {
            next((name for name in directory.relative_to(candidate).parts if not is_structure_name(name)), "")
            for directory, listing in zip(directories, listings, strict=True)
            if listing.log_files
        }
        if any(checkpoint_files) or (len(log_directories) > 1 and "" not in log_directories):
            return []
        return [file for listing in listings for file in listing.log_files]
