"""A workspace of format 2 or 3 opens completely, with every kind of durable record."""

import hashlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from rlvisitor import Workspace
from tests.support.files import snapshot_directory
from tests.support.stored_workspaces import extract_workspace

pytestmark = pytest.mark.filterwarnings("error::rlvisitor.analysis.core.errors.DamageWarning")

# Later archives list these ids themselves.
FORMAT_2_IDS = {
    "embedding_ids": ["pca-2b7a91a2", "columns-f70cf9ee"],
    "set_ids": ["swm-a02677b9", "fishery-20d4ccfa"],
}


@pytest.fixture(params=[2, 3], ids="format-{}".format)
def stored_workspace(request, tmp_path):
    return extract_workspace(request.param, tmp_path / "stored")


@pytest.fixture
def format_3(tmp_path):
    return extract_workspace(3, tmp_path / "stored")


def assert_records_equal(models, expected_records):
    """Compare the fields that the format had. Later versions may add others."""
    actual_records = [json.loads(model.model_dump_json()) for model in models]
    pairs = zip(actual_records, expected_records, strict=True)
    assert [{key: actual[key] for key in expected} for actual, expected in pairs] == expected_records


def assert_contents_equal(workspace, fixture):
    expected = fixture.expected
    agents = workspace.agents()
    assert not workspace.store.load_catalog().load_errors
    assert {agent.id for agent in agents} == {*expected["agent_ids"].values()}
    for agent in agents:
        assert_records_equal(agent.episodes, expected["episodes"][agent.id])
    for episode_id, digests in expected["array_digests"].items():
        arrays = workspace.episode(episode_id).arrays
        assert {
            name: hashlib.sha256(np.asarray(arrays[name]).tobytes()).hexdigest() for name in digests
        } == digests

    expected_steps = pd.read_parquet(fixture.expected_directory / "steps.parquet").set_index(["episode", "t"])
    steps = workspace.steps().set_index(["episode", "t"])
    assert len(steps) == len(expected_steps)
    pd.testing.assert_frame_equal(
        steps.loc[expected_steps.index, expected_steps.columns], expected_steps, check_dtype=False, atol=1e-4
    )

    notes = workspace.store.load_catalog().get_agent(expected["agent_ids"]["sb3"]).notes
    assert (notes.description, notes.tags) == ("a description", ("baseline", "small"))
    assert_records_equal(workspace.labels, expected["labels"])
    assert_records_equal(workspace.lessons(), expected["lessons"])
    expected_feedback = pd.read_parquet(fixture.expected_directory / "feedback.parquet")
    assert expected_feedback["undone"].sum() == 1
    pd.testing.assert_frame_equal(workspace.feedback()[expected_feedback.columns], expected_feedback)
    expected = FORMAT_2_IDS | expected
    assert [embedding.id for embedding in workspace.maps()] == expected["embedding_ids"]
    assert [rollouts.id for rollouts in workspace.outcome_sets()] == expected["set_ids"]


def test_records_match_and_reading_changes_none(stored_workspace):
    root = stored_workspace.workspace.store.root
    before = {
        path: data for path, data in snapshot_directory(root).items() if root / "derived" not in path.parents
    }
    assert_contents_equal(stored_workspace.workspace, stored_workspace)
    assert before.items() <= snapshot_directory(root).items()


def test_records_match_without_derived_files(stored_workspace):
    shutil.rmtree(stored_workspace.workspace.store.root / "derived")
    assert_contents_equal(stored_workspace.workspace, stored_workspace)


def test_merge_copies_every_record(stored_workspace, workspace):
    assert not workspace.merge(stored_workspace.workspace).skipped
    assert_contents_equal(workspace, stored_workspace)


@pytest.mark.parametrize("role", ["sb3", "box2d", "module", "tree", "taught", "corrected"])
def test_stored_policy_reproduces_its_episode(stored_workspace, role):
    workspace, agent = stored_workspace.workspace, stored_workspace.get_agent(role)
    info = next(info for info in agent.episodes if info.greedy)
    episode = workspace.episode(info.id)
    expected_actions, expected_observations = episode.actions.tolist(), np.asarray(episode.observations)
    workspace.delete(info.id)

    workspace.record(agent.id, episodes=1, seed=info.seed, greedy=True, max_steps=info.length, frames=False)

    [new_info] = [
        candidate
        for candidate in stored_workspace.get_agent(role).episodes
        if candidate.greedy and candidate.seed == info.seed
    ]
    episode = workspace.episode(new_info.id)
    assert episode.actions.tolist() == expected_actions
    np.testing.assert_allclose(np.asarray(episode.observations), expected_observations, atol=1e-4)


@pytest.mark.parametrize("role", ["sb3", "box2d"])
def test_deferred_frames_render_from_a_replay(stored_workspace, role):
    info = next(info for info in stored_workspace.get_agent(role).episodes if info.has_deferred_frames)
    assert stored_workspace.workspace.episode(info.id).frames[info.length].std() > 0


def test_label_history_can_be_undone(stored_workspace):
    stored_workspace.workspace.labels.undo()
    assert [label.name for label in stored_workspace.workspace.labels] == ["start"]


def test_feedback_session_replays_to_the_stored_policy(stored_workspace):
    expected = stored_workspace.expected["lessons"][0]
    assert stored_workspace.workspace.keep(expected["id"]).returns == expected["returns"]


def test_rollout_sets_have_their_returns(stored_workspace, monkeypatch):
    workspace, expected = stored_workspace.workspace, stored_workspace.expected["set_returns"]
    domain, stored_sets = stored_workspace.load_domain(monkeypatch), workspace.outcome_sets()
    assert workspace.outcomes("swm", rollouts=4, horizon=5).returns.tolist() == expected["swm"]
    assert workspace.outcomes(domain, rollouts=4).returns.tolist() == expected["fishery"]
    assert workspace.outcome_sets() == stored_sets


def test_trained_generator_loads(stored_workspace):
    episode_id = stored_workspace.get_agent("image").episodes[0].id
    counterfactual = stored_workspace.workspace.counterfactual(episode_id, 0)
    assert counterfactual.changed.shape == (3, 16, 16)


def test_agent_specs_keep_their_stored_keys(format_3):
    expected = format_3.expected["specs"]
    assert_records_equal(
        [format_3.workspace.store.read_agent_spec(agent_id) for agent_id in expected], [*expected.values()]
    )
    assert {agent.id for agent in format_3.workspace.agents()} == expected.keys()
    assert format_3.get_agent("soft").spec.critic.entropy_coefficient == 1
    assert format_3.get_agent("tuple").spec.env.wrappers[0].arguments == {"shape": (2, 3)}


def test_undone_label_change_can_be_redone(format_3):
    format_3.workspace.labels.redo()
    assert [label.name for label in format_3.workspace.labels] == ["start", "tilt", "undone"]


def test_custom_object_replacement_is_loaded(format_3, monkeypatch):
    monkeypatch.syspath_prepend(format_3.inputs)
    workspace = Workspace(format_3.workspace.store.root, trust=True)
    [agent] = workspace.record(format_3.get_agent("replaced"), episodes=2)
    assert len(agent.episodes) == 2


def test_tombstone_gives_a_repeated_episode_its_old_id(format_3):
    agent = format_3.get_agent("tree")
    [agent] = format_3.workspace.record(agent, episodes=2, seed=agent.episodes[0].seed)
    assert [info.id for info in agent.episodes] == [
        f"{agent.id}_s{info.seed}-greedy" for info in agent.episodes
    ]
    assert len(agent.episodes) == 2


def test_runs_logs_and_checks_open_and_merge(workspace, tmp_path):
    stored = extract_workspace("3-runs", tmp_path / "stored")
    assert not workspace.merge(stored.workspace).skipped
    for target in (stored.workspace, workspace):
        groups = {
            group.name: [[run.id, run.name, run.seed, run.hyperparameters] for run in group.runs]
            for group in target.runs()
        }
        assert groups == stored.expected["groups"]
        series = [[item.run, item.steps.tolist(), item.values.tolist()] for item in target.metric_series("x")]
        assert sorted(series) == stored.expected["series"]
        assert [[item.name, item.value] for item in target.check().checks] == stored.expected["checks"]
        assert not target.store.load_catalog().load_errors
