"""The step cap of an episode's condition, through new recordings, merges and deletions."""

import tempfile
import warnings

import pytest
from gymnasium.wrappers import TimeLimit
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvisitor import Workspace
from rlvisitor.app.workflows.recording import stored_agents
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from tests.support.envs import Corridor
from tests.support.files import snapshot_directory
from tests.support.old_headers import downgrade_headers
from tests.support.stored_agents import add_stump

# The lengths of the stump's uncapped episodes, by seed.
FULL_LENGTHS = [41, 51, 35, 36, 25]
# It caps seeds 0 and 1. The others end before it.
STEP_CAP = 40
DEFAULT, CAPPED = "deterministic", f"deterministic, max {STEP_CAP} steps"
ALL_SEEDS = [0, 1, 2, 3, 4]

parametrize_formats = pytest.mark.parametrize("is_old", [False, True], ids=["format 3", "format 2"])


def record_stump(workspace, is_old=False, **options):
    agent_id = add_stump(workspace)
    record_agent_in_process(workspace.store, agent_id, RecordOptions(**{"frames": False} | options), False)
    if is_old:
        downgrade_headers(workspace)
    return agent_id


def get_seeds_by_condition(workspace):
    [agent] = workspace.agents()
    return {group.name: [info.seed for info in group.episodes] for group in agent.conditions}


def snapshot_agents(workspace):
    return snapshot_directory(workspace.store.root / "agents")


@parametrize_formats
def test_episodes_that_end_before_the_cap_share_its_condition(workspace, is_old):
    record_stump(workspace, is_old, max_steps=STEP_CAP)
    [agent] = workspace.agents()
    assert [info.length for info in agent.episodes] == [min(length, STEP_CAP) for length in FULL_LENGTHS]
    assert get_seeds_by_condition(workspace) == {CAPPED: ALL_SEEDS}


@parametrize_formats
def test_greedy_sampled_and_capped_episodes_are_separate_conditions(workspace, is_old):
    record_stump(workspace)
    record_stump(workspace, greedy=False, episodes=2)
    record_stump(workspace, is_old, seed=5, episodes=3, max_steps=10)
    assert get_seeds_by_condition(workspace) == {
        DEFAULT: ALL_SEEDS,
        "sampled": [0, 1],
        "deterministic, max 10 steps": [5, 6, 7],
    }
    assert workspace.agents()[0].mean_return == pytest.approx(sum(FULL_LENGTHS) / 5)


@parametrize_formats
@pytest.mark.parametrize(
    ("max_steps", "expected_name"), [(None, DEFAULT), (1000, DEFAULT), (45, "deterministic, max 45 steps")]
)
def test_larger_cap_moves_all_episodes(workspace, is_old, max_steps, expected_name):
    record_stump(workspace, is_old, max_steps=STEP_CAP)
    record_stump(workspace, max_steps=max_steps)
    assert get_seeds_by_condition(workspace) == {expected_name: ALL_SEEDS}
    expected_lengths = [min(length, max_steps or 500) for length in FULL_LENGTHS]
    assert [info.length for info in workspace.agents()[0].episodes] == expected_lengths


@parametrize_formats
def test_partial_recording_leaves_the_other_episodes_in_their_condition(workspace, is_old):
    record_stump(workspace, is_old, max_steps=STEP_CAP)
    record_stump(workspace, episodes=3)
    assert get_seeds_by_condition(workspace) == {DEFAULT: [0, 1, 2], CAPPED: [3, 4]}
    record_stump(workspace)
    assert get_seeds_by_condition(workspace) == {DEFAULT: ALL_SEEDS}


def test_extending_one_of_two_old_caps_does_not_apply_the_other_to_all(workspace):
    record_stump(workspace, episodes=1, max_steps=10)
    record_stump(workspace, seed=1, episodes=1, max_steps=STEP_CAP)
    record_stump(workspace, is_old=True, seed=2, episodes=3)
    record_stump(workspace, episodes=1)
    assert get_seeds_by_condition(workspace) == {DEFAULT: [0, 2, 3, 4], CAPPED: [1]}


@parametrize_formats
@pytest.mark.parametrize("max_steps", [None, STEP_CAP])
def test_repeated_recording_runs_nothing(workspace, monkeypatch, is_old, max_steps):
    record_stump(workspace, is_old, max_steps=max_steps)
    expected = snapshot_agents(workspace)
    monkeypatch.delattr(stored_agents, "record_seed")
    with warnings.catch_warnings(action="error"):
        record_stump(workspace, max_steps=max_steps)
    assert snapshot_agents(workspace) == expected


@pytest.mark.parametrize("max_steps", [500, 1000, 100_000])
def test_cap_at_or_above_the_time_limit_is_the_default(workspace, monkeypatch, max_steps):
    record_stump(workspace, max_steps=max_steps)
    monkeypatch.delattr(stored_agents, "record_seed")
    with warnings.catch_warnings(action="error"):
        record_stump(workspace, max_steps=max_steps)
    assert get_seeds_by_condition(workspace) == {DEFAULT: ALL_SEEDS}


@parametrize_formats
@pytest.mark.parametrize(("max_steps", "expected_name"), [(None, DEFAULT), (STEP_CAP, CAPPED)])
def test_replay_for_frames_keeps_the_condition(workspace, is_old, max_steps, expected_name):
    record_stump(workspace, is_old, max_steps=max_steps)
    record_stump(workspace, max_steps=max_steps, frames=True)
    assert all(info.has_deferred_frames for info in workspace.agents()[0].episodes)
    assert get_seeds_by_condition(workspace) == {expected_name: ALL_SEEDS}


@parametrize_formats
def test_smaller_cap_changes_nothing_and_names_the_next_seed(workspace, is_old):
    record_stump(workspace, is_old)
    expected = snapshot_agents(workspace)
    with pytest.warns(RecordingNotice, match=r"Did not record 5 episodes with max_steps=20.*--seed 5\)"):
        record_stump(workspace, max_steps=20)
    assert snapshot_agents(workspace) == expected


@parametrize_formats
def test_live_policy_follows_the_same_rules(workspace, is_old):
    def record_live_stump(**options):
        workspace.record(lambda state: int(state[2] > 0), "CartPole-v1", name="live", frames=False, **options)

    record_live_stump(max_steps=STEP_CAP)
    if is_old:
        downgrade_headers(workspace)
    expected = snapshot_agents(workspace)
    record_live_stump(max_steps=STEP_CAP)
    with pytest.warns(RecordingNotice, match="Did not record 5 episodes with max_steps=38"):
        record_live_stump(max_steps=38)
    assert snapshot_agents(workspace) == expected
    record_live_stump(max_steps=45, episodes=3)
    assert get_seeds_by_condition(workspace) == {
        "as recorded, max 45 steps": [0, 1, 2],
        "as recorded, max 40 steps": [3, 4],
    }
    record_live_stump()
    assert get_seeds_by_condition(workspace) == {"as recorded": ALL_SEEDS}


@pytest.mark.parametrize(
    ("step_limit", "expected_name"), [(None, "as recorded, max 30000 steps"), (50_000, "as recorded")]
)
def test_default_cap_is_the_time_limit_or_else_27000(workspace, step_limit, expected_name):
    env = TimeLimit(Corridor(), step_limit) if step_limit else Corridor()
    with warnings.catch_warnings(action="ignore", category=RecordingNotice):
        for max_steps in (None, 30_000, None):
            workspace.record(lambda _: 1, env, name="live", episodes=1, max_steps=max_steps, frames=False)
    assert get_seeds_by_condition(workspace) == {expected_name: [0]}


def test_file_from_a_cluster_moves_an_episode_to_the_larger_cap(workspace, tmp_path):
    remote = Workspace(tmp_path / "remote")
    record_stump(workspace, seed=4, episodes=1, max_steps=STEP_CAP)
    episode_id = f"{record_stump(remote, seed=4, episodes=1)}_s4-greedy"
    workspace.store.add_episode_file(episode_id, remote.store.pop_episode_file(episode_id))
    assert get_seeds_by_condition(workspace) == {DEFAULT: [4]}


@pytest.mark.parametrize("is_source_old", [False, True])
@pytest.mark.parametrize("is_target_old", [False, True])
@pytest.mark.parametrize(
    ("source_options", "target_options", "expected"),
    [
        ({"max_steps": STEP_CAP}, {"max_steps": STEP_CAP}, {CAPPED: ALL_SEEDS}),
        ({}, {"max_steps": STEP_CAP}, {DEFAULT: ALL_SEEDS}),
        ({"max_steps": STEP_CAP}, {}, {DEFAULT: ALL_SEEDS}),
        (
            {"max_steps": STEP_CAP, "episodes": 4},
            {"seed": 4, "episodes": 1},
            {CAPPED: [0, 1, 2, 3], DEFAULT: [4]},
        ),
        (
            {"seed": 4, "episodes": 1},
            {"max_steps": STEP_CAP, "episodes": 4},
            {CAPPED: [0, 1, 2, 3], DEFAULT: [4]},
        ),
    ],
)
def test_merge_keeps_each_episode_in_the_condition_with_its_larger_cap(
    workspace, tmp_path, is_source_old, is_target_old, source_options, target_options, expected
):
    source = Workspace(tmp_path / "source")
    record_stump(source, is_source_old, **source_options)
    record_stump(workspace, is_target_old, **target_options)
    result = workspace.merge(source)
    assert (get_seeds_by_condition(workspace), result.differences, result.skipped) == (expected, [], [])
    snapshot = snapshot_agents(workspace)
    assert (workspace.merge(source).summary, snapshot_agents(workspace)) == ("Nothing new.", snapshot)


@pytest.mark.parametrize("max_steps", [None, STEP_CAP])
def test_merge_of_the_same_episodes_in_another_format_rewrites_nothing(workspace, tmp_path, max_steps):
    source = Workspace(tmp_path / "source")
    record_stump(source, max_steps=max_steps)
    record_stump(workspace, is_old=True, max_steps=max_steps)
    expected = snapshot_agents(workspace), snapshot_agents(source)
    assert (workspace.merge(source).summary, source.merge(workspace).summary) == ("Nothing new.",) * 2
    assert (snapshot_agents(workspace), snapshot_agents(source)) == expected


def test_merge_of_the_same_bundle_in_another_format_is_no_conflict(workspace, tmp_path):
    source, path = Workspace(tmp_path / "source"), tmp_path / "steps.csv"
    path.write_text("episode,x,action,reward\n0,0.5,0,1\n0,0.6,1,2\n1,0.7,0,3\n")
    for importer in (source, workspace):
        with warnings.catch_warnings(action="ignore"):
            importer.import_(path)
    downgrade_headers(source)
    result = workspace.merge(source)
    assert (result.summary, result.differences, result.skipped) == ("Nothing new.", [], [])


def test_deleting_the_capped_old_episodes_keeps_the_others_in_their_condition(workspace):
    agent_id = record_stump(workspace, is_old=True, max_steps=STEP_CAP)
    for seed in (0, 1):
        workspace.delete(f"{agent_id}_s{seed}-greedy")
    assert get_seeds_by_condition(workspace) == {CAPPED: [2, 3, 4]}


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    st.booleans(),
    st.lists(st.tuples(st.integers(0, 4), st.integers(1, 5), st.sampled_from([10, 30, 45, 500])), max_size=3),
)
def test_each_seed_is_in_the_condition_of_its_largest_cap(is_old, recordings):
    expected_caps = dict.fromkeys(ALL_SEEDS, STEP_CAP)
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        record_stump(workspace := Workspace(directory), is_old, max_steps=STEP_CAP)
        for first_seed, episode_count, max_steps in recordings:
            seeds = ALL_SEEDS[first_seed : first_seed + episode_count]
            record_stump(workspace, seed=first_seed, episodes=len(seeds), max_steps=max_steps)
            expected_caps |= {seed: max(expected_caps[seed], max_steps) for seed in seeds}
        [agent] = workspace.agents()
    assert {
        info.seed: (agent.condition_by_episode[info.id].step_cap or 500, info.length)
        for info in agent.episodes
    } == {seed: (cap, min(cap, FULL_LENGTHS[seed])) for seed, cap in expected_caps.items()}
