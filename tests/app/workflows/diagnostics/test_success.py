import json
import shutil
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from rlvisitor import RecordEpisodes, VisitorError, Workspace
from rlvisitor.analysis.core.errors import DamageWarning
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.cache.episodes.reader import EpisodeFile
from tests.cache.test_read_only import make_read_only
from tests.support.envs import Corridor, move_right
from tests.support.stored_agents import add_stump, flip_byte, get_episode_path

SEED_QUERY = "steps_to_end == 0 and `obs_1` >= 1"


class FlaggedCorridor(Corridor):
    """A corridor of three steps that reports success on odd seeds, as `flag_type`."""

    def __init__(self, flag_type=bool, key="is_success", reports_failure=True):
        super().__init__(length=3)
        self._flag_type, self._key, self._reports_failure = flag_type, key, reports_failure

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        is_success = bool(observation[1] % 2)
        has_flag = terminated and (is_success or self._reports_failure)
        info = {self._key: self._flag_type(is_success)} if has_flag else {}
        return observation, reward, terminated, truncated, info


def list_judgements(workspace):
    return [judgement for agent in workspace.agents() for judgement in agent.judgement_by_episode.values()]


def list_outcomes(workspace):
    return [judgement.outcome for judgement in list_judgements(workspace)]


def record_corridor(workspace, episodes=3, **options):
    """Record episodes of ten steps whose `obs_1` is their seed."""
    return workspace.record(
        move_right, Corridor(), episodes=episodes, frames=False, name="walker", **options
    )[0]


def import_table(workspace, path, **columns):
    """Import two episodes of two steps."""
    table = {"episode": [0, 0, 1, 1], "obs_0": [0.1, 0.2, 0.3, 0.4], "reward": 0.0, "done": [0, 1, 0, 1]}
    pd.DataFrame(table | columns).to_csv(path, index=False)
    return workspace.import_(path, env="World-v0")[0]


@pytest.fixture
def forbid_step_reads(monkeypatch):
    def reject_read(_file):
        raise AssertionError("The steps were read.")

    return lambda: monkeypatch.setattr(EpisodeFile, "scalars", property(reject_read))


@pytest.mark.parametrize("flag_type", [bool, np.bool_, np.array, float])
@pytest.mark.parametrize(("key", "reports_failure"), [("is_success", True), ("success", False)])
def test_record_reads_success_flag(workspace, flag_type, key, reports_failure):
    workspace.record(move_right, FlaggedCorridor(flag_type, key, reports_failure), episodes=2, frames=False)
    assert list_judgements(workspace) == [("failure", "info"), ("success", "info")]


@pytest.mark.parametrize("flag_type", [bool, np.bool_, np.array])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("reports_failure", [True, False])
def test_vector_wrapper_reads_success_flag(workspace, flag_type, mode, reports_failure):
    factories = [lambda: FlaggedCorridor(flag_type, reports_failure=reports_failure)] * 2
    env = RecordEpisodes(gym.vector.SyncVectorEnv(factories, autoreset_mode=mode), workspace, frames=False)
    env.reset(seed=0)
    for _ in range(3):
        env.step(np.ones(2, int))
    env.close()
    assert sorted(list_judgements(workspace)) == [("failure", "info"), ("success", "info")]


@pytest.mark.parametrize("column", ["is_success", "success", "info_success", "next.success"])
@pytest.mark.parametrize("flags", [[False, True, False, False], [0, 1, 0, 0], [None, "true", None, None]])
def test_import_reads_success_column(workspace, tmp_path, column, flags):
    import_table(workspace, tmp_path / "steps.csv", **{column: flags})
    assert list_judgements(workspace) == [("success", "info"), ("failure", "info")]


def test_definition_applies_to_stored_and_later_episodes(workspace):
    record_corridor(workspace, episodes=2)
    cache, revision = WorkspaceCache(workspace.store), workspace.store.get_revision()
    assert "outcome" not in cache.find_embedded_steps("", "").table.columns
    assert workspace.success(SEED_QUERY).agents[0].success_rate == 0.5
    assert workspace.store.get_revision() != revision
    assert cache.find_embedded_steps("", "").table.episodes[1].judgement == ("success", "definition")
    record_corridor(workspace, episodes=1, seed=5, max_steps=4)
    record_corridor(workspace, episodes=1, seed=6)
    assert list_outcomes(Workspace(workspace.store.root)) == ["failure", "success", "success", "success"]
    workspace.success("t == 9")
    assert list_outcomes(workspace) == ["success", "success", "timeout", "success"]
    assert workspace.success(clear=True).success_definition is None
    assert set(list_outcomes(workspace)) == {"unknown"}


def test_definition_precedes_flag_and_applies_to_one_environment(workspace):
    record_corridor(workspace, episodes=1)
    workspace.record(move_right, FlaggedCorridor(), episodes=2, frames=False)
    workspace.success("info_is_success == 0", "FlaggedCorridor")
    expected = [("unknown", "none"), ("success", "definition"), ("failure", "definition")]
    assert list_judgements(workspace) == expected


def test_extended_episode_is_evaluated_again(workspace):
    agent_id = add_stump(workspace)
    workspace.record(agent_id, episodes=1, max_steps=5, frames=False, workers=1)
    assert workspace.success("t >= 20").agents[0].success_rate == 0
    [agent] = workspace.record(agent_id, episodes=1, frames=False, workers=1)
    assert agent.success_rate == 1


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("reward >", "Expected a value"),
        ("", "empty"),
        ("rewrd > 0", "Did you mean reward"),
        ("reward + 1", "Expected a boolean"),
        ("action == 'JUMP'", "has no value"),
        ("outcome == 'success'", "result of the definition"),
        ("agent == 'walker'", "what happened in an episode"),
        ("label == 'good'", "changes with the labels"),
        ("x > 0", "changes with the map"),
    ],
)
def test_invalid_definition_keeps_previous_one(workspace, expression, message):
    record_corridor(workspace, episodes=1)
    workspace.success(SEED_QUERY)
    with pytest.raises(VisitorError, match=message):
        workspace.success(expression)
    assert workspace.success().success_definition == SEED_QUERY


def test_definition_needs_episodes_and_excludes_clear(workspace):
    add_stump(workspace)
    with pytest.raises(VisitorError, match="no episodes"):
        workspace.success("t > 0")
    with pytest.raises(VisitorError, match="not both"):
        workspace.success("t > 0", clear=True)


def test_missing_info_key_is_false_in_simulator_and_unknown_in_import(workspace, tmp_path):
    workspace.record(
        move_right, FlaggedCorridor(key="docked", reports_failure=False), episodes=2, frames=False
    )
    workspace.success("info_docked > 0")
    import_table(workspace, tmp_path / "a.csv", docked=[0, 1, 0, 0])
    import_table(workspace, tmp_path / "b.csv")
    workspace.success("info_docked > 0", "World-v0")
    assert list_outcomes(workspace) == ["failure", "success", "success", "failure", "unknown", "unknown"]


def test_episode_without_signal_is_unknown(workspace):
    workspace.record(lambda _: (1, {"value": 2.0}), Corridor(), episodes=1, frames=False, name="critic")
    record_corridor(workspace, episodes=1)
    workspace.success("value > 1")
    assert list_outcomes(workspace) == ["success", "unknown"]


def test_results_are_cached_and_recomputed_if_corrupt(workspace, forbid_step_reads):
    record_corridor(workspace)
    workspace.success(SEED_QUERY)
    [cache_path] = workspace.store.root.glob("derived/success-*/*")
    cache_path.write_text(cache_path.read_text().replace("false", "true"))
    expected = ["failure", "success", "success"]
    assert list_outcomes(Workspace(workspace.store.root)) == expected
    forbid_step_reads()
    assert list_outcomes(Workspace(workspace.store.root)) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux permissions and capabilities")
def test_read_only_workspace_applies_definition_without_cache(workspace):
    record_corridor(workspace, episodes=2)
    workspace.success(SEED_QUERY)
    shutil.rmtree(workspace.store.root / "derived")
    with make_read_only(workspace.store.root):
        reader = Workspace(workspace.store.root)
        for options in ({"expression": "t > 0"}, {"clear": True}):
            with pytest.raises(VisitorError, match="Cannot write"):
                reader.success(**options)
        assert list_outcomes(reader) == ["failure", "success"]


def test_corrupt_definition_is_reported_and_preserved(workspace):
    record_corridor(workspace, episodes=1)
    workspace.success(SEED_QUERY)
    [path] = workspace.store.success_definitions.directory.iterdir()
    path.write_text(path.read_text().replace(">= 1", ">= 0"))
    with pytest.warns(DamageWarning, match="without this success definition"):
        assert list_outcomes(workspace) == ["unknown"]
    assert workspace.success("t > 0").agents[0].success_rate == 1
    assert len([*path.parent.glob("*.damaged")]) == 1


def test_corrupt_episode_is_excluded_from_definition(workspace):
    agent = record_corridor(workspace)
    flip_byte(get_episode_path(workspace, agent.episodes[0]), "steps.parquet")
    with pytest.warns(DamageWarning, match="corrupt"):
        assert workspace.success(SEED_QUERY).agents[0].success_rate == 1


def test_merge_copies_definition_unless_target_has_one(workspace, tmp_path):
    record_corridor(workspace, episodes=2)
    workspace.success(SEED_QUERY)
    target = Workspace(tmp_path / "target")
    assert target.merge(workspace).added["success definition"] == 1
    assert list_outcomes(target) == ["failure", "success"]
    assert target.merge(workspace).differences == []
    target.success("t > 0")
    [difference] = target.merge(workspace).differences
    assert SEED_QUERY in difference
    assert target.success().success_definition == "t > 0"


def test_old_episodes_are_summarised_once(format_2, forbid_step_reads):
    root = format_2.workspace.store.root
    (root / "derived" / "listings").mkdir(parents=True, exist_ok=True)
    expected = list_judgements(format_2.workspace)
    assert ("failure", "task") in expected
    assert not (root / "derived" / "listings").exists()
    forbid_step_reads()
    assert list_judgements(Workspace(root)) == expected
    assert json.loads((root / "workspace.json").read_text()) == {"rlvisitor_format": 2}


def test_unchanged_agents_are_not_judged_again(workspace):
    record_corridor(workspace, episodes=1)
    [agent] = workspace.agents()
    assert workspace.agents()[0] is agent
    workspace.describe(agent, "changed")
    assert workspace.agents()[0].notes.description == "changed"
    workspace.delete(agent.episodes[0])
    assert workspace.agents()[0].episodes == ()


def test_listing_excludes_episode_that_definition_finds_corrupt(workspace):
    record_corridor(workspace, episodes=1)
    workspace.success(SEED_QUERY)
    agent = record_corridor(workspace, episodes=1, seed=1)
    flip_byte(get_episode_path(workspace, agent.episodes[0]), "steps.parquet")
    with pytest.warns(DamageWarning, match="corrupt"):
        assert list_outcomes(workspace) == ["success"]


def test_import_without_state_columns_reads_success_column(workspace, tmp_path):
    (tmp_path / "steps.csv").write_text(
        "episode,height,done,is_success\n0,1,0,0\n0,2,1,1\n1,1,0,0\n1,2,1,0\n"
    )
    workspace.import_(tmp_path / "steps.csv")
    assert list_judgements(workspace) == [("success", "info"), ("failure", "info")]
