"""Storage of a workspace's labels, with undo and redo.

Each change writes a numbered snapshot of all labels. Undo moves the newest change to the redo stack in
`undone/`, which later changes do not clear.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from rlvisitor.analysis.annotation.label_changes import LabelChange
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.labels import Label, merge_labels
from rlvisitor.cache.io.corruption import get_file_signature, read_record, rename_corrupt_file
from rlvisitor.cache.store import Store

UNDO_DEPTH = 50
MAX_LABELS = 200
MAX_FILE_BYTES = 100 << 20


class LabelFile(FrozenModel):
    labels: tuple[Label, ...] = ()


class _Snapshot(LabelFile):
    editor: str = ""


class _EditorChange(LabelChange):
    editor: str = ""


def parse_labels(data: bytes, source: str) -> tuple[Label, ...]:
    """Parse the content of a labels file. `source` names the file in error messages."""
    if len(data) > MAX_FILE_BYTES:
        raise VisitorError(f"{source} exceeds the size limit of {MAX_FILE_BYTES >> 20} MB.")
    try:
        return LabelFile.model_validate_json(data.decode("utf-8-sig")).labels
    except (ValidationError, UnicodeDecodeError) as error:
        raise VisitorError(f"{source} is not a valid labels file: {format_error(error)[:300]}") from error


class LabelRepository:
    """The labels of a workspace and their history. Writes are serialised by a file lock."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._directory = store.root / "labels"
        self._redo_directory = self._directory / "undone"

    def get_revision(self) -> str:
        """Return a token for the current labels. An undo restores the previous token."""
        snapshot_paths = self._list_snapshots()
        try:
            return (
                f"{snapshot_paths[-1].stem}.{snapshot_paths[-1].stat().st_mtime_ns}" if snapshot_paths else ""
            )
        except FileNotFoundError:
            return self.get_revision()

    def get_history_revision(self) -> str:
        """Return a token that changes with `get_revision` and with the redo stack."""
        signatures = [
            (path.name, get_file_signature(path)) for path in _list_numbered_files(self._redo_directory)
        ]
        return f"{self.get_revision()}-{signatures}"

    def load_labels(self) -> tuple[Label, ...]:
        snapshot_paths = self._list_snapshots()
        try:
            return read_record(snapshot_paths[-1], _Snapshot).labels if snapshot_paths else ()
        except FileNotFoundError:
            # A concurrent undo removed the snapshot between listing and reading.
            return self.load_labels()

    def to_json(self) -> str:
        return LabelFile(labels=self.load_labels()).model_dump_json()

    def update(self, edit: Callable[[tuple[Label, ...]], Iterable[Label]], editor: str = "") -> None:
        """Apply `edit` to the current labels under the lock, so that concurrent writers lose no update."""
        with self._create_lock():
            before = self.load_labels()
            if (after := merge_labels(edit(before))) != before:
                self._write_snapshot(after, editor)

    def get_undo_change(self) -> LabelChange | None:
        """Return the change that `undo` would revert, or None. Raises if the newest snapshot is corrupt."""
        with suppress(FileNotFoundError):
            return (
                self._read_last_change(snapshot_paths)
                if _can_undo(snapshot_paths := self._list_snapshots())
                else None
            )
        return None

    def get_redo_change(self, editor: str = "") -> LabelChange | None:
        """Return the change that `redo` would make to the current labels, or None."""
        entry = self._find_redo_entry(editor)
        return entry[1] if entry else None

    def undo(self, editor: str = "", expected_revision: str | None = None) -> LabelChange | None:
        """Revert the last change and return it, or None if its snapshot is corrupt.

        Raises:
            VisitorError: If there is no change to undo, the revision differs from `expected_revision`, or a
                user other than `editor` made the change.
        """
        with self._create_lock():
            if not _can_undo(snapshot_paths := self._list_snapshots()):
                raise VisitorError("There is no change of labels left to undo.")
            self._check_revision(expected_revision, "undone")
            try:
                change = self._read_last_change(snapshot_paths)
            except VisitorError:
                rename_corrupt_file(snapshot_paths[-1])
                return None
            if not _is_same_editor(editor, change.editor):
                raise VisitorError(f"Only {change.editor}, who made the last change of labels, can undo it.")
            self._store.write_record(_get_next_path(self._redo_directory), change)
            snapshot_paths[-1].unlink()
            return change

    def redo(self, editor: str = "", expected_revision: str | None = None) -> LabelChange:
        """Apply the change that was undone last to the current labels, and return its effect.

        Changes of users other than `editor` are skipped.

        Raises:
            VisitorError: If there is no change to redo, or the revision differs from `expected_revision`.
        """
        with self._create_lock():
            self._check_revision(expected_revision, "redone")
            if (entry := self._find_redo_entry(editor)) is None:
                raise VisitorError("There is no undone change of labels to redo.")
            path, change = entry
            self._write_snapshot(change.after, editor)
            path.unlink()
            return change

    def _find_redo_entry(self, editor: str) -> tuple[Path, LabelChange] | None:
        """Return the newest applicable redo entry as its path and its effect on the current labels.

        Entries without effect are skipped, such as one left by an interrupted undo or redo.
        """
        labels = self.load_labels()
        for path in reversed(_list_numbered_files(self._redo_directory)):
            with suppress(FileNotFoundError):
                try:
                    with self._store.corruption_log.make_monitor(path)():
                        change = read_record(path, _EditorChange)
                except VisitorError:
                    # The catalog reports the corrupt file.
                    continue
                if _is_same_editor(editor, change.editor) and (after := change.apply_to(labels)) != labels:
                    return path, LabelChange(before=labels, after=after)
        return None

    def _read_last_change(self, snapshot_paths: list[Path]) -> _EditorChange:
        """Return the difference between the last two snapshots. A corrupt previous one counts as empty."""
        newest = read_record(snapshot_paths[-1], _Snapshot)
        before: tuple[Label, ...] = ()
        with suppress(VisitorError):
            before = read_record(snapshot_paths[-2], _Snapshot).labels if len(snapshot_paths) > 1 else ()
        return _EditorChange(before=before, after=newest.labels, editor=newest.editor)

    def _write_snapshot(self, labels: tuple[Label, ...], editor: str) -> None:
        if len(labels) > MAX_LABELS:
            raise VisitorError(f"A workspace holds at most {MAX_LABELS} labels, got {len(labels)}.")
        snapshot_paths = self._list_snapshots()
        self._store.write_record(_get_next_path(self._directory), _Snapshot(labels=labels, editor=editor))
        for old_path in snapshot_paths[:-UNDO_DEPTH]:
            old_path.unlink()

    def _check_revision(self, expected_revision: str | None, participle: str) -> None:
        if expected_revision not in (None, self.get_revision()):
            raise VisitorError(
                f"The labels were changed concurrently, so nothing was {participle}. Review them and retry."
            )

    def _list_snapshots(self) -> list[Path]:
        return _list_numbered_files(self._directory)

    def _create_lock(self) -> FileLock:
        self._store.create()
        self._directory.mkdir(exist_ok=True)
        return FileLock(self._directory / ".lock")


def _list_numbered_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("[0-9]" * 9 + ".json"))


def _get_next_path(directory: Path) -> Path:
    paths = _list_numbered_files(directory)
    return directory / f"{int(paths[-1].stem) + 1 if paths else 1:09}.json"


def _can_undo(snapshot_paths: list[Path]) -> bool:
    """Return whether the newest snapshot has a predecessor. That of snapshot 1 is the empty set of labels."""
    return len(snapshot_paths) > 1 or (len(snapshot_paths) == 1 and int(snapshot_paths[0].stem) == 1)


def _is_same_editor(first: str, second: str) -> bool:
    """Compare two editors. An anonymous editor matches every user."""
    return not (first and second) or first == second
