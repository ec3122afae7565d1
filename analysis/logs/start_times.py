"""Matching of event files to the calls of `learn` that wrote them, by time."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rlvisitor.analysis.logs.event_files import read_start_time
from rlvisitor.analysis.logs.sources import LogSource, get_log_kind, read_source

# `learn` stores its start time, resets the environments, and then creates the event file.
MAX_START_DELAY_SECONDS = 60
# Among concurrent runs, the first event file after the start must be this many times closer than the next.
MIN_DELAY_RATIO = 10
CLOCK_RESOLUTION_SECONDS = 0.002


def list_event_starts(files: Iterable[Path]) -> list[tuple[float, Path]]:
    """Return the start time and path of each event file among `files`, earliest first. Copies count once."""
    starts: dict[float, Path] = {}
    for file in files:
        if get_log_kind(file.name) == "events" and (start_time := read_start_time(file)) is not None:
            starts.setdefault(start_time, file)
    return sorted(starts.items())


def match_start_time(start_time: float, event_starts: Sequence[tuple[float, Path]]) -> list[Path]:
    """Return the event files that a call of `learn` at `start_time` may have created.

    There are several if runs started at nearly the same time.
    """
    candidates = [
        (file_time, file)
        for file_time, file in event_starts
        if -CLOCK_RESOLUTION_SECONDS <= file_time - start_time <= MAX_START_DELAY_SECONDS
    ]
    if not candidates:
        return []
    first_time, first_file = candidates[0]
    time_limit = first_time + MIN_DELAY_RATIO * max(first_time - start_time, CLOCK_RESOLUTION_SECONDS)
    if len(candidates) > 1 and candidates[1][0] <= time_limit:
        # A run that began after the first had ended was not concurrent with it.
        segment = read_source(LogSource("events", (first_file,))).segment
        if segment and segment.end_time > first_time:
            time_limit = min(time_limit, segment.end_time)
    return [file for file_time, file in candidates if file_time <= time_limit]


def was_modified_since(files: Iterable[Path], start_time: float) -> bool:
    with suppress(OSError):
        # Some file systems round modification times to two seconds.
        return any(file.stat().st_mtime + 2 >= start_time for file in files)
    return False


def was_open_at(files: Sequence[Path], start_time: float) -> bool:
    """Return whether the logs `files` may have been in use by a call of `learn` at `start_time`."""
    starts = list_event_starts(files)
    has_started = not starts or starts[0][0] <= start_time + MAX_START_DELAY_SECONDS
    return has_started and was_modified_since(files, start_time)
