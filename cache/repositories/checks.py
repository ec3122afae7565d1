"""The workspace's own check file, which users may also edit in place."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from rlvisitor.analysis.checks.check_file import (
    MAX_FILE_BYTES,
    CheckFile,
    append_block,
    decode_check_file,
    format_check,
    parse_check_file,
)
from rlvisitor.analysis.core.errors import wrap_permission_errors
from rlvisitor.cache.store import Store

FILE_NAME = "checks.toml"


def read_check_text(path: Path, source: str) -> str:
    """Return the text of the check file at `path`, which messages call `source`."""
    with path.open("rb") as file:
        return decode_check_file(file.read(MAX_FILE_BYTES + 1), source)


class CheckRepository:
    """The file `FILE_NAME` of a workspace. A missing file is an empty one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.path = store.root / FILE_NAME

    def read_text(self) -> str:
        return read_check_text(self.path, FILE_NAME) if self.path.exists() else ""

    def load_file(self) -> CheckFile:
        """Parse the file, or raise `CheckFileError`."""
        return parse_check_file(self.read_text(), FILE_NAME)

    def update_text(self, change: Callable[[str], str]) -> CheckFile:
        """Replace the text by `change(text)` under a lock, unless that has mistakes.

        Raises:
            CheckFileError: If the new text has a mistake. The file is then unchanged.
        """
        self._store.create()
        with wrap_permission_errors(self.path), FileLock(self._store.root / ".checks.lock"):
            file = parse_check_file(change(text := self.read_text()), FILE_NAME)
            if file.text != text:
                self._store.staging.write_bytes(self.path, file.text.encode())
        return file

    def merge_file(self, other: CheckFile) -> tuple[int, list[str]]:
        """Add the checks of `other` whose names are new.

        Returns:
            Their count, and the names that both files have for different checks.
        """
        added_names: list[str] = []
        differing_names: list[str] = []

        def add_checks(text: str) -> str:
            own_checks = {check.name: check for check in parse_check_file(text, str(self.path)).checks}
            has_defaults = other.settings.env or other.settings.episodes
            for check in other.checks:
                if check.name not in own_checks:
                    is_portable = not (other.is_inline or has_defaults)
                    text = append_block(
                        text, other.get_block(check.name) if is_portable else format_check(check)
                    )
                    added_names.append(check.name)
                elif own_checks[check.name] != check:
                    differing_names.append(check.name)
            return text

        self.update_text(add_checks)
        return len(added_names), differing_names
