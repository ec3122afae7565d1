"""Bounded listing of the directories that may hold logs, within those that the caller may read."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rlvisitor.analysis.logs.sources import get_log_kind

MAX_DIRECTORY_ENTRIES = 20_000
MAX_SCANNED_DIRECTORIES = 20_000
CHECKPOINT_SUFFIXES = (".zip", ".pt", ".pth", ".onnx", ".cleanrl_model", ".safetensors")
# A directory whose name has only these words is a part of a run, and not a run.
STRUCTURE_WORDS = frozenset(
    """
    best checkpoint checkpoints ckpt ckpts csv dir eval evaluation evaluations event events exported final log
    logdir logs model models monitor monitors nn output outputs p0 results runs save saved saves sb3 summaries
    summary tb tblog tblogs tensorboard test train training validation weights
    """.split()  # noqa: SIM905
)


class Listing(NamedTuple):
    log_files: list[Path]
    checkpoint_files: list[Path]
    directories: list[Path]


def is_structure_name(name: str) -> bool:
    """Return whether a directory's name, such as tb_logs or checkpoints, says nothing about a run."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    return bool(words) and STRUCTURE_WORDS.issuperset(words)


class DirectoryScanner:
    """Lists each directory once. Symbolic links are followed unless they leave `readable_directories`.

    Args:
        readable_directories: Resolved paths outside which nothing is listed. None allows any path.
    """

    def __init__(self, readable_directories: Sequence[Path] | None = None) -> None:
        self._readable_directories = readable_directories
        self._listings: dict[Path, Listing] = {}

    def is_readable(self, path: Path) -> bool:
        if self._readable_directories is None:
            return True
        with suppress(OSError, ValueError):
            return any(map(path.resolve().is_relative_to, self._readable_directories))
        return False

    def list_directory(self, directory: Path) -> Listing:
        """Return the sorted entries of `directory`. One that is missing or unreadable has none."""
        if directory not in self._listings:
            self._listings[directory] = listing = Listing([], [], [])
            if self.is_readable(directory):
                with suppress(OSError, ValueError), os.scandir(directory) as entries:
                    for entry in sorted(islice(entries, MAX_DIRECTORY_ENTRIES), key=lambda entry: entry.name):
                        with suppress(OSError):
                            self._add_entry(listing, entry)
        return self._listings[directory]

    def walk_directories(self, directory: Path, depth: int) -> list[Path]:
        """Return `directory` and those up to `depth` levels below it, at most `MAX_SCANNED_DIRECTORIES`."""

        def iter_directories(parent: Path, remaining_depth: int) -> Iterator[Path]:
            yield parent
            for child in self.list_directory(parent).directories if remaining_depth else ():
                yield from iter_directories(child, remaining_depth - 1)

        return [*islice(iter_directories(directory, depth), MAX_SCANNED_DIRECTORIES)]

    def _add_entry(self, listing: Listing, entry: os.DirEntry[str]) -> None:
        is_hidden = entry.name.startswith((".", "__")) and entry.name != ".summary"
        if is_hidden or (entry.is_symlink() and not self.is_readable(Path(entry.path))):
            return
        if entry.is_dir():
            listing.directories.append(Path(entry.path))
        elif entry.is_file() and get_log_kind(entry.name):
            listing.log_files.append(Path(entry.path))
        elif entry.is_file() and entry.name.lower().endswith(CHECKPOINT_SUFFIXES):
            listing.checkpoint_files.append(Path(entry.path))
