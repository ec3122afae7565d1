import pytest

from rlvisitor import Workspace
from tests.support.envs import Corridor, move_right


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """A workspace with two agents of three 6-step episodes. The first's name contains markup."""
    workspace = Workspace(tmp_path_factory.mktemp("notebook") / "workspace")
    workspace.record(move_right, Corridor(6), episodes=3, name="<script>a</script>")
    workspace.record(move_right, Corridor(6), episodes=3, name="second")
    yield workspace
    workspace.close_dashboard()
