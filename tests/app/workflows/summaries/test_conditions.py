"""Summaries use the episodes of one condition."""

import pytest

from rlvisitor import VisitorError
from rlvisitor.analysis.envs.terrain_env import Terrain
from tests.support.stored_agents import add_stump

CAPPED = "deterministic, max 5 steps"


@pytest.fixture
def agent(workspace):
    """An agent with seeds 0 to 2 in its default condition, and seeds 10 to 15 in `CAPPED`."""
    agent_id = add_stump(workspace)
    workspace.record(agent_id, episodes=3, workers=1)
    return workspace.record(agent_id, episodes=6, seed=10, max_steps=5, workers=1)[0]


@pytest.mark.parametrize("condition", [None, CAPPED])
def test_highlights_rules_and_counterfactuals_use_one_condition(workspace, agent, condition):
    group = agent.select_condition(condition).default_group
    episode_ids = {info.id for info in group.episodes}
    assert len(episode_ids) == (6 if condition else 3)
    summary = workspace.highlights(agent, count=50, length=1, condition=condition)
    assert ({clip.episode for clip in summary.clips}, summary.condition) == (episode_ids, group.name)
    for rule in workspace.rules(agent, condition=condition):
        steps = workspace.steps(link=rule.link)
        assert set(steps["episode"]) <= episode_ids
        assert len(steps) == round(rule.share * group.step_count)
    counterfactuals = workspace.counterfactuals(agent, 10, condition=condition)
    assert {counterfactual.step.episode for counterfactual in counterfactuals} <= episode_ids


def test_unknown_condition_lists_those_of_the_agent(workspace, agent):
    for method in (
        workspace.highlights,
        workspace.rules,
        workspace.counterfactuals,
        workspace.demonstrations,
    ):
        with pytest.raises(VisitorError, match=f"no condition 'windy'.*'{CAPPED}'"):
            method(agent, condition="windy")


def test_demonstrations_use_one_condition_and_name_candidates_in_another(workspace):
    def record_rover(name, weights, **options):
        env = Terrain(weights)
        return workspace.record(env.predict_optimal_action, env, name=name, frames=False, **options)[0]

    record_rover("grass", (1, 0, 0), episodes=3)
    agent = record_rover("grass", (1, 0, 0), episodes=3, seed=3, max_steps=5)
    record_rover("water", (0, 0, 1), episodes=6)
    for group, seeds in zip(agent.conditions, ({0, 1, 2}, {3, 4, 5}), strict=True):
        result = workspace.demonstrations(agent, condition=group.name)
        assert {demonstration.seed for demonstration in result.demonstrations} <= seeds
        assert ("across conditions" in result.caveat) == (3 in seeds)
