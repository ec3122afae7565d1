from rlvisitor.app.presenters.figures import build_reward_view
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from tests.support.envs import move_right
from tests.support.reward_terms import Delivery


def test_reward_view_names_outcomes_and_conditions_and_pools_none(workspace):
    def get_tooltips(query):
        embedded_steps = WorkspaceCache(workspace.store).find_embedded_steps("", "")
        figure, _, _ = build_reward_view(embedded_steps, ExploreState.parse(query))
        return [text for trace in figure["data"][-2:] for text in trace["hovertext"]]

    env = Delivery(crash_seeds=[1])
    workspace.record(move_right, env, episodes=2, name="a", frames=False)
    assert get_tooltips("")[1:] == [
        "a, seed 0, success: return 13 in 4 steps",
        "a, seed 1, failure: return -46.25 in 5 steps",
    ]
    [agent] = workspace.record(move_right, env, episodes=1, seed=9, max_steps=2, name="a", frames=False)
    capped_name = agent.conditions[1].name
    agent_tooltip, *_, episode_tooltip = get_tooltips("")
    assert agent_tooltip.startswith("a, return -16.62 ± 41.9, success 50%")
    assert agent_tooltip.endswith("(as recorded)")
    assert episode_tooltip.endswith("(as recorded, max 2 steps): return 1.5 in 2 steps")
    assert get_tooltips(f"focus=condition:{capped_name}&only=true")[0].startswith("a, return 1.5")
