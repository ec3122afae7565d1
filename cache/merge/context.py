"""The state that the steps of a merge share, and their guarded access to the source workspace."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rlvisitor.analysis.core.errors import (
    CorruptFileError,
    DiskFullError,
    NotWritableError,
    VisitorError,
    format_error,
    wrap_disk_full_errors,
)
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.cache.io.ids import is_valid_id
from rlvisitor.cache.store import Store


@dataclass
class MergeResult:
    """What a merge added, and what it could not add."""

    added: Counter[str] = field(default_factory=Counter)
    """The number of added or extended items of each kind."""
    differences: list[str] = field(default_factory=list)
    """A message for each item that differs between the workspaces, with how it was resolved."""
    skipped: list[str] = field(default_factory=list)
    """A message for each item that was not merged, with the cause."""

    @property
    def summary(self) -> str:
        counts = [format_count(count, kind) for kind, count in self.added.items()]
        return f"Merged {', '.join(counts)}." if counts else "Nothing new."


def validate_path(root: Path, path: Path) -> Path:
    """Return `path` unless it leaves `root` or is a special file. Call it before reading any source path."""
    if path.is_symlink() and not path.exists():
        raise VisitorError(f"{path} is a broken symbolic link.")
    if not path.resolve().is_relative_to(root):
        raise VisitorError(f"{path} is a symbolic link to a path outside its workspace.")
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise VisitorError(f"{path} is not a regular file.")
    return path


def validate_id(path: Path, stored_id: str) -> None:
    """Raise unless `stored_id` matches the file name, since ids are later used as paths."""
    if stored_id != path.stem:
        raise CorruptFileError(f"{path} is corrupt: its id {stored_id!r} does not match its file name.")


class MergeContext:
    """The two workspaces of a merge, and its result so far."""

    def __init__(self, source: Store, target: Store) -> None:
        self.source, self.target = source, target
        self.result = MergeResult()
        self.target_ids: dict[str, str | None] = {}
        """The target's id for each merged source episode, or None if the target has different steps."""
        self.target_agents = {agent.id: agent for agent in target.load_catalog().agents}
        """The target's agents before the merge."""

    def validate_source_path(self, path: Path) -> Path:
        return validate_path(self.source.root, path)

    def get_target_path(self, path: Path) -> Path:
        return self.target.root / path.relative_to(self.source.root)

    def copy_file(self, path: Path) -> None:
        with self.target.staging.write_atomically(self.get_target_path(path)) as temp_path:
            shutil.copyfile(path, temp_path)

    def list_paths(self, directory: Path, pattern: str) -> list[Path]:
        """List the matches of `pattern`, except hidden files, which copying between systems creates."""
        with self.skip_on_error(directory):
            return sorted(
                path
                for path in self.validate_source_path(directory).glob(pattern)
                if not path.name.startswith(".")
            )
        return []

    def merge_each(self, paths: list[Path], merge_path: Callable[[Path], None]) -> None:
        for path in paths:
            with self.skip_on_error(path):
                self.validate_source_path(path)
                if not is_valid_id(path.stem if path.is_file() else path.name):
                    raise VisitorError(f"{path} has a name that is not a valid id.")
                merge_path(path)

    @contextmanager
    def skip_on_error(self, path: Path) -> Iterator[None]:
        try:
            with wrap_disk_full_errors(self.target.root):
                yield
        except DiskFullError, NotWritableError:
            raise
        except (VisitorError, OSError, ValueError) as error:
            cause = format_error(error)
            self.result.skipped.append(cause if str(path) in cause else f"{path}: {cause}")
