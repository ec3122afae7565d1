"""`workspace.json`, which marks a directory as a workspace and holds its format number."""

from pathlib import Path

from pydantic import BaseModel

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.cache.io.atomic import Staging
from rlvisitor.cache.io.corruption import read_record
from rlvisitor.cache.migration import RESULT_KINDS

FORMAT_VERSION = 3
# Not `results` itself, which many project directories have.
RESERVED_DIRECTORIES = (
    *("agents", "maps", "labels", "outcomes", "lessons", "tombstones", "derived"),
    "success-definitions",
    *(f"results/{kind}" for kind in RESULT_KINDS),
)


class _ManifestRecord(BaseModel):
    rlvisitor_format: int


class Manifest:
    """The `workspace.json` of the directory `root`."""

    def __init__(self, root: Path, staging: Staging) -> None:
        self._root, self._staging = root, staging
        self.path = root / "workspace.json"

    def read_format(self) -> int | None:
        """Return the format version, or None if the root is not a workspace yet.

        Raises:
            VisitorError: If the root cannot become a workspace, or its format is newer than `FORMAT_VERSION`.
        """
        if not self.path.exists():
            if self._root.is_file():
                raise VisitorError(f"The workspace must be a directory, but {self._root} is a file.")
            existing_names = [name for name in RESERVED_DIRECTORIES if (self._root / name).exists()]
            if not existing_names:
                return None
            # Another process may have created the workspace meanwhile.
            if not self.path.exists():
                raise VisitorError(
                    f"{self._root} is not a workspace, and already has a directory named "
                    f"{existing_names[0]!r}. Choose an empty or new directory."
                )
        if (format_version := read_record(self.path, _ManifestRecord).rlvisitor_format) > FORMAT_VERSION:
            raise VisitorError(
                f"The workspace {self._root} has format {format_version}, and this rlvisitor reads up to "
                f"{FORMAT_VERSION}. Upgrade rlvisitor to open it."
            )
        return format_version

    def upgrade_format(self) -> None:
        """Write the current format version. Older formats are subsets of it, so nothing else changes."""
        if self.read_format() != FORMAT_VERSION:
            self._staging.write_text(
                self.path, _ManifestRecord(rlvisitor_format=FORMAT_VERSION).model_dump_json()
            )
