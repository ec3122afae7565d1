import json
import subprocess

import pytest

from rlvisitor import VisitorError
from rlvisitor.analysis.envs.terrain_env import Terrain
from tests.support.browser import COMMAND
from tests.support.envs import Corridor, move_right


def test_recorded_rover_episodes_follow_selected_routes(workspace):
    options = ["--weights", "1", "-0.7", "0.1", "--effect", "exact", "--record", "--json"]
    command = [*COMMAND, "demonstrations", *options, "--workspace", workspace.store.root]
    records = json.loads(subprocess.run(command, capture_output=True).stdout)["demonstrations"]
    selected = workspace.demonstrations(record=True, weights=(1, -0.7, 0.1), effect="exact").demonstrations
    assert [record["episode"] for record in records] == [demonstration.episode for demonstration in selected]
    assert len(workspace.agents()[0].episodes) == len(selected) > 1
    for demonstration in selected:
        assert tuple(workspace.episode(demonstration.episode).observations[:, 0]) == demonstration.route
    assert selected[-1].belief > 2 * selected[-1].by_chance


def test_recorded_agents_are_candidates_with_fitted_reward_weights(workspace):
    agent_ids = []
    for name, weights in (("grass", (1, 0, 0)), ("water", (0, 0, 1)), ("double grass", (2, 0, 0))):
        env = Terrain(weights)
        agent_ids.append(workspace.record(env.predict_optimal_action, env, episodes=6, name=name)[0].id)
    for learner_options in ({"effect": "exact"}, {"distance": "euclidean"}):
        result = workspace.demonstrations(agent_ids[0], coverage=False, **learner_options)
        [demonstration] = result.demonstrations
        beliefs = dict(zip(result.candidates, demonstration.beliefs, strict=True))
        assert beliefs == {"grass": 0.5, "double grass": 0.5, "water": 0}
    workspace.delete(agent_ids[1])
    [corridor_agent] = workspace.record(move_right, Corridor(), episodes=1)
    for call, message in (
        (lambda: workspace.demonstrations(agent_ids[0], effect="exact"), "same reward"),
        (lambda: workspace.demonstrations(corridor_agent.id), "no reward components"),
        (lambda: workspace.demonstrations(weights=(0, 0, 0)), "non-zero"),
    ):
        with pytest.raises(VisitorError, match=message):
            call()
