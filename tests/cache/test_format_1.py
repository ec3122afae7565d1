"""A format 1 workspace opens completely. `steps.csv` is what the release that wrote it exported."""

import json
import zipfile
from pathlib import Path

import pandas as pd

from rlvisitor import Workspace
from tests.support.envs import Corridor, move_right


def test_format_1_workspace_loads_and_upgrades(tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "data" / "format-1.zip").extractall(tmp_path)
    workspace, expected = Workspace(tmp_path), pd.read_csv(tmp_path / "steps.csv")
    pd.testing.assert_frame_equal(workspace.steps()[expected.columns], expected, check_dtype=False)
    callable_agent, network_agent = workspace.agents()
    assert (callable_agent.notes.tags, [label.note for label in workspace.labels]) == (("plain",), ["a note"])
    assert workspace.episode(callable_agent.episodes[0].id).frames[3].max() == 3
    assert workspace.explain(network_agent.episodes[0].id, 0).parts[""].any()

    assert workspace.record(move_right, Corridor(5), episodes=1, name="walker")[0].id == callable_agent.id
    assert json.loads((tmp_path / "workspace.json").read_text()) == {"rlvisitor_format": 3}
