"""The colours of compared agents."""

from rlvisitor import Workspace
from rlvisitor.app.presenters.comparison import list_compared_colours
from rlvisitor.components.common.colours import CATEGORICAL_PALETTE, RUN_GRADIENTS
from tests.support.stored_runs import add_run


def test_only_similar_colours_are_replaced(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    add_run(workspace, "/run", steps=range(1, 11))
    environment = workspace.store.load_catalog().get_environment()
    first, second, *_, last = environment.agents
    assert list_compared_colours(environment, [first, last]) == [*RUN_GRADIENTS[0][::2]]
    assert list_compared_colours(environment, [first, second]) == [*CATEGORICAL_PALETTE[:2]]
