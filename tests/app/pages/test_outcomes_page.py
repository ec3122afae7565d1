import pytest

from rlvisitor import DomainEnv
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.outcomes.sources import apply_weights, resolve_source
from rlvisitor.app.pages.outcomes.summary import build_return_summary
from rlvisitor.app.settings import Settings
from rlvisitor.app.url_state import OutcomesState
from rlvisitor.components.common.static_html import to_html
from tests.support.envs import Corridor, move_right
from tests.support.reward_terms import Delivery


def test_default_source_is_recorded_environment_unless_link_is_to_domain(workspace):
    def get_source_key(query):
        context = DashboardContext(Settings(workspace=workspace.store.root))
        return resolve_source(context, OutcomesState.parse(query)).key

    workspace.record(move_right, DomainEnv("swm", horizon=3), episodes=1)
    assert get_source_key("") == "wildfire"
    for env in (Corridor(3), Delivery()):
        workspace.record(move_right, env, episodes=1, frames=False)
    queries = ("", "env=Corridor", "domain=swm", 'weights={"timber":2}')
    assert [*map(get_source_key, queries)] == ["Delivery:2", "Corridor:2", "swm", "wildfire"]


def test_apply_weights_reports_different_reward_functions(workspace):
    def record_outcomes(name, env):
        [agent] = workspace.record(
            lambda state: int(state[0] > 0.5), env, episodes=2, name=name, frames=False
        )
        return workspace.outcomes(agent)

    default = record_outcomes("default", DomainEnv("swm"))
    custom = record_outcomes("custom", DomainEnv("swm", {"income": 99}))
    assert apply_weights([default, default], {})[1] == ""
    (_, rescored), note = apply_weights([default, custom], {})
    assert "different weights of reward income." in note
    assert rescored.returns == pytest.approx(default.returns)

    delivery = record_outcomes("delivery", Delivery())
    (_, unchanged), note = apply_weights([delivery, custom], {})
    assert "reward functions may differ" in note
    assert unchanged.returns == pytest.approx(custom.returns)


def test_summary_names_reward_arguments_that_differ(workspace):
    sets = [
        workspace.outcomes(workspace.record(move_right, "SWM-v0", episodes=2, env_args=env_args)[0])
        for env_args in ({"horizon": 3}, {"horizon": 3, "weights": {"income": 99}})
    ]
    source = resolve_source(DashboardContext(Settings(workspace=workspace.store.root)), OutcomesState())
    assert "Their reward functions differ: the default weights against" in to_html(
        build_return_summary(source, sets, "")
    )
    assert "differ:" not in to_html(build_return_summary(source, [sets[0], sets[0]], ""))
