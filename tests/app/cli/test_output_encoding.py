import os
import subprocess

import pytest

from tests.support.browser import COMMAND
from tests.support.envs import Corridor, move_right


@pytest.mark.parametrize(("encoding", "expected"), [("ascii", rb"\xe9\u2192"), ("cp1252", b"\xe9\\u2192")])
def test_unencodable_output_is_escaped(workspace, encoding, expected):
    [agent] = workspace.record(move_right, Corridor, episodes=1)
    workspace.labels.add("é→", {agent.episodes[0].id: [(0, 1)]})
    command = [*COMMAND, "labels", "--workspace", workspace.store.root]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": encoding})
    assert output.startswith(expected)
