"""The experiment on ignored features, on policies with known inputs."""

import numpy as np
import pytest

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.perturbation import FEATURE_PREFIX
from tests.support.cue_task import CueTask, record_run
from tests.support.envs import Dot, create_linear_policy, move_right
from tests.support.experiments import run_experiment, run_in_context
from tests.support.held_objects import release_held_objects
from tests.support.stored_agents import add_stump


def run_features(workspace, agent_id):
    return run_experiment(workspace.store, agent_id, "features")["features"]


def test_separates_used_ignored_and_constant_features(workspace):
    ids = record_run(workspace, create_linear_policy(1, 3, 0), create_linear_policy(1, 0, 0))
    result = run_features(workspace, ids[1])
    assert (result.status, result.finding) == ("noted", None)
    assert result.sentence.startswith("The policy does not need observation 1:")
    assert result.details[1].endswith("since 200 steps.")
    assert result.details[2].endswith("untested: observation 2.")
    [series] = result.charts[0].series
    assert series.x == ("observation 1", "observation 0")
    assert series.y == (0, pytest.approx(0.5, abs=0.15))
    assert "does not need" not in run_features(workspace, ids[0]).sentence


def test_without_a_simulator_no_feature_is_confirmed(workspace):
    [agent_id] = record_run(workspace, create_linear_policy(1, 0, 0), env=lambda: CueTask())
    release_held_objects(workspace.store.read_agent_spec(agent_id))
    result = run_features(workspace, agent_id)
    assert "does not need" not in result.sentence
    assert "observation 1, untested in rollouts" in result.details[1]


def test_tree_ignores_the_features_without_a_split(workspace):
    sentence = run_features(workspace, add_stump(workspace)).sentence
    assert sentence.startswith("The policy does not need observation 0, observation 1 and observation 3:")


def test_replaced_feature_is_stored_with_the_true_state(workspace):
    [agent_id] = record_run(workspace, create_linear_policy(1, 0, 0))
    info, _ = run_in_context(
        workspace.store,
        agent_id,
        lambda context: context.store_example(
            context.baseline.with_perturbation(f"{FEATURE_PREFIX}0", 0.25), 0
        ),
    )
    episode = workspace.episode(info.id)
    assert (episode.observations[:, 0] == 0.25).all()
    assert (episode.actions == 1).all()
    [states] = episode.read_states(np.arange(10)).values()
    assert (np.abs(states[:, 0]) >= 0.5).all()


def test_images_point_to_attribution(workspace):
    [agent] = workspace.record(move_right, Dot(), episodes=1, max_steps=2, frames=False)
    with pytest.raises(VisitorError, match="Attribution"):
        run_features(workspace, agent.id)
