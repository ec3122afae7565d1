"""The kinds of log file, and their grouping into sources that are read as a unit."""

import hashlib
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.run_log import EVALUATIONS_FILE, MONITOR_FILE
from rlvisitor.analysis.logs.content import LogContent
from rlvisitor.analysis.logs.event_files import read_event_file
from rlvisitor.analysis.logs.sb3_files import MAX_LOG_BYTES, read_evaluations, read_monitors, read_progress

PROGRESS_FILE = "progress.csv"
# RL Zoo uploads a run's evaluations.npz and monitor files to the Hub in this archive.
LOG_ARCHIVE_FILE = "train_eval_metrics.zip"
_EVALUATION_NAME_PATTERN = re.compile(
    r"(?i)(eval(uation)?|validation)s?([-_.]?(env|logs?))?([-_.]?monitor(\.csv)?)?"
)

LogKind = Literal["events", "progress", "monitor", "evaluations", "archive"]
_KINDS_BY_NAME: dict[str, LogKind] = {
    PROGRESS_FILE: "progress",
    EVALUATIONS_FILE: "evaluations",
    LOG_ARCHIVE_FILE: "archive",
}


class LogSource(NamedTuple):
    """One log file, or the monitor files of one directory."""

    kind: LogKind
    files: tuple[Path, ...]

    @property
    def key(self) -> str:
        """An identifier that stays the same as the run writes more."""
        return f"{self.kind}:{self.files[0].parent if self.kind == 'monitor' else self.files[0]}"

    def compute_signature(self) -> str:
        """Return a digest that changes whenever one of the files does."""
        digest = hashlib.sha256()
        for file in self.files:
            with suppress(OSError):
                status = file.stat()
                digest.update(repr((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        return digest.hexdigest()[:16]


def get_log_kind(name: str) -> LogKind | None:
    """Return the kind of log that a file's name indicates, or None."""
    if name.startswith("."):
        return None
    if "tfevents" in name and not name.endswith(".profile-empty"):
        return "events"
    return "monitor" if name.endswith(MONITOR_FILE) else _KINDS_BY_NAME.get(name)


def group_log_files(files: Iterable[Path]) -> list[LogSource]:
    """Return the sources in `files`.

    An evaluation environment's monitor file is left out, since its lengths do not sum to training steps.
    """
    sources: list[LogSource] = []
    monitors_by_directory: dict[Path, list[Path]] = defaultdict(list)
    for file in sorted(set(files)):
        if (kind := get_log_kind(file.name)) == "monitor":
            monitors_by_directory[file.parent].append(file)
        elif kind:
            sources.append(LogSource(kind, (file,)))
    for directory, monitors in monitors_by_directory.items():
        if not _EVALUATION_NAME_PATTERN.fullmatch(directory.name) and (
            training_monitors := [
                file for file in monitors if not _EVALUATION_NAME_PATTERN.fullmatch(file.name)
            ]
        ):
            sources.append(LogSource("monitor", tuple(training_monitors)))
    return sources


def read_source(
    source: LogSource, frames_per_step: int = 1, tags: Iterable[str] | None = None, env_count: int = 1
) -> LogContent:
    """Read `source`. Logs are optional, so an unreadable one gives `LogContent.problems` and no error.

    Args:
        frames_per_step: The action repeat, by which a monitor file's lengths are divided.
        tags: The scalars that are needed from an event file. None reads all.
        env_count: The run's `n_envs`, for `read_monitors`.
    """
    path = source.files[0]
    try:
        match source.kind:
            case "events":
                return read_event_file(path, tags)
            case "progress":
                return read_progress(str(path), _read_limited_bytes(path))
            case "evaluations":
                return read_evaluations(_read_limited_bytes(path))
            case "monitor":
                return read_monitors(
                    {str(file): _read_limited_bytes(file) for file in source.files},
                    frames_per_step,
                    env_count,
                )
            case "archive":
                return _read_archive(path, frames_per_step, env_count)
    # A corrupt file can make zipfile or numpy raise almost any exception type.
    except Exception as error:
        return LogContent(problems=(f"{path} was not read: {format_error(error)}",))


def _read_limited_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_LOG_BYTES:
        raise VisitorError(f"{path.name} exceeds {MAX_LOG_BYTES >> 20} MiB.")
    return path.read_bytes()


def _read_archive(path: Path, frames_per_step: int, env_count: int) -> LogContent:
    evaluations, monitor_contents = LogContent(), {}
    for kind, name, content in _iter_archive_members(path):
        if kind == "evaluations":
            evaluations = read_evaluations(content)
        else:
            monitor_contents[f"{path}/{name}"] = content
    monitors = read_monitors(monitor_contents, frames_per_step, env_count)
    return LogContent(
        evaluations.series | monitors.series,
        monitors.problems,
        evaluation_returns=evaluations.evaluation_returns,
    )


def _iter_archive_members(path: Path) -> Iterator[tuple[LogKind, str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        members = [
            (kind, member)
            for member in archive.infolist()
            if (kind := get_log_kind(PurePosixPath(member.filename).name)) in ("evaluations", "monitor")
        ]
        if sum(member.file_size for _, member in members) > MAX_LOG_BYTES:
            raise VisitorError(f"its logs exceed {MAX_LOG_BYTES >> 20} MiB.")
        for kind, member in members:
            yield kind, member.filename, archive.read(member)
