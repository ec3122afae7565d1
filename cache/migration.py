"""Migration from format 2, which stored generators and training results in `derived/`, to format 3."""

import io
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.errors import CorruptFileError, VisitorError
from rlvisitor.cache.io.atomic import Staging, remove_path
from rlvisitor.cache.io.checksums import add_checksum
from rlvisitor.cache.io.corruption import read_verified_bytes

# Increment its version when the generator's networks change.
GENERATOR_FILE = "generator-v1.npz"
RECORDED_STEPS = "recorded_steps"
RESULT_KINDS = ("trainings", "searches", "corrections", "stress-tests", "diagnoses")


class LegacyFile(NamedTuple):
    """A format 2 file that has a different path in format 3."""

    path: Path
    target: Path
    """Its path in format 3, relative to the workspace."""

    @property
    def source_paths(self) -> set[Path]:
        """The file, and for a generator the adjacent JSON file with its step count."""
        return {self.path, self.path.with_suffix(".json")}

    def convert(self) -> bytes:
        """Return the content of the format 3 file."""
        data = read_verified_bytes(self.path)
        if self.path.suffix == ".json":
            return add_checksum(data)
        arrays = dict(np.load(io.BytesIO(data)))
        with suppress(FileNotFoundError, CorruptFileError, KeyError):
            arrays[RECORDED_STEPS] = np.array(
                json.loads(read_verified_bytes(self.path.with_suffix(".json")))["steps"]
            )
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        return buffer.getvalue()


def get_legacy_generator(root: Path, agent_id: str) -> LegacyFile:
    return LegacyFile(
        root / "derived" / "generators-v1" / f"{agent_id}.npz", Path("agents", agent_id, GENERATOR_FILE)
    )


def list_legacy_files(root: Path) -> list[LegacyFile]:
    generators = [
        get_legacy_generator(root, path.stem)
        for path in root.glob("derived/generators-v1/[!.]*.npz")
        if (root / "agents" / path.stem).is_dir()
    ]
    return generators + [
        LegacyFile(path, Path("results", kind, path.name))
        for kind in RESULT_KINDS
        for path in root.glob(f"derived/{kind}/[!.]*.json")
    ]


def migrate_legacy_files(root: Path, remove_sources: bool) -> None:
    """Copy each file that has no format 3 counterpart. Files that cannot be read or written are skipped.

    The format version is not changed, since an older release ignores the copies.
    """
    staging = Staging(root / ".staging")
    for file in list_legacy_files(root):
        with suppress(OSError, VisitorError):
            if not (root / file.target).exists():
                staging.write_bytes(root / file.target, file.convert())
            for path in file.source_paths if remove_sources else ():
                remove_path(path)
