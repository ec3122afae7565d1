"""Workspaces that earlier commits stored: format 2 by c0da31f (Python 3.11), and format 3 by 48142f1.

Each archive holds `workspace/`, the `inputs/` that it was made from, the values that the same commit read
back from it in `expected/`, and `generate.py`, which wrote all three. Never regenerate one with later code.
`format-3-runs.zip` has the files that were added to format 3 afterwards, and its own `generate.py`.
"""

import importlib
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

from rlvisitor import Workspace

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@dataclass(frozen=True)
class StoredWorkspace:
    workspace: Workspace
    inputs: Path
    expected_directory: Path
    expected: dict

    def get_agent(self, role):
        return self.workspace.store.load_catalog().get_agent(self.expected["agent_ids"][role])

    def load_domain(self, monkeypatch):
        """Import the custom domain from the archive, because its id hashes its module's source."""
        monkeypatch.syspath_prepend(self.inputs)
        return importlib.import_module("fishery").Fishery()


def extract_workspace(format_version, directory):
    with zipfile.ZipFile(DATA_DIRECTORY / f"format-{format_version}.zip") as archive:
        archive.extractall(directory)
    expected = json.loads((directory / "expected" / "records.json").read_text(encoding="utf-8"))
    return StoredWorkspace(
        Workspace(directory / "workspace"), directory / "inputs", directory / "expected", expected
    )
