import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from rlvisitor import Workspace
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.diagnosis.comparability import find_differences
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.deletion import plan_deletion
from rlvisitor.app.workflows.runs.follow_targets import build_follow_target
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from rlvisitor.components.common.colours import get_run_gradient
from tests.support.step_tables import make_agent_spec
from tests.support.stored_agents import add_stump, flip_byte
from tests.support.stored_runs import add_run, add_sweep, get_group_members

SWEEP_GROUPS = {"lr3e-3": ["lr3e-3/seed0", "lr3e-3/seed1"], "lr3e-4": ["lr3e-4/seed0", "lr3e-4/seed1"]}


@pytest.fixture
def sweep(workspace):
    add_sweep(workspace)
    return workspace


def add_scalar(workspace, agent_id, values):
    run_id = workspace.store.load_catalog().get_agent(agent_id).run_id
    series = ScalarSeries(np.arange(len(values)), np.array(values, float))
    RunScalarRepository(workspace.store).add_series(run_id, "log", {"loss": series})


def read_scalars(workspace):
    repository = RunScalarRepository(workspace.store)
    return {
        run.name: repository.read_series(run.id, "loss").values.tolist()
        for group in workspace.runs()
        for run in group.runs
    }


def test_runs_recorded_one_at_a_time_are_named_by_path_and_grouped(sweep):
    assert get_group_members(sweep) == SWEEP_GROUPS
    assert [group.hyperparameters for group in sweep.runs()] == [
        {"learning_rate": 3e-3},
        {"learning_rate": 3e-4},
    ]
    assert [run.seed for run in sweep.runs()[1].runs] == [0, 1]


def test_groups_without_shared_name_are_named_by_hyperparameters(workspace):
    for index, gamma in enumerate((0.9, 0.9, 0.99)):
        add_run(workspace, f"/multirun/{index}", {"gamma": gamma, "tau": 1, "seed": index})
    assert get_group_members(workspace) == {"gamma=0.9": ["PPO 0", "PPO 1"], "gamma=0.99": ["PPO 2"]}


@pytest.mark.parametrize("settings", [{}, {"gamma": 0.9}])
def test_configurations_that_differ_in_code_only_are_separate_groups(workspace, settings):
    for path in ("/s/base/run0", "/s/base/run1", "/s/shaped/run0"):
        add_run(workspace, path, settings)
    assert get_group_members(workspace) == {"base": ["base/run0", "base/run1"], "shaped": ["shaped/run0"]}


@pytest.mark.parametrize(("settings", "group_count"), [({}, 2), ({"gamma": 0.9}, 1)])
def test_unrelated_paths_are_grouped_only_by_known_hyperparameters(workspace, settings, group_count):
    add_run(workspace, "/s/monday", settings)
    add_run(workspace, "/s/tuesday", settings)
    assert len(workspace.runs()) == group_count


def test_equal_initial_weights_do_not_join_configurations(workspace):
    add_run(workspace, "/s/a/seed0", steps=(0, 100))
    add_run(workspace, "/s/b/seed0", steps=(0,))
    assert get_group_members(workspace) == {"a": ["a/seed0"], "b": ["b/seed0"]}


def test_moved_directory_adds_to_its_run(workspace):
    [agent_id] = add_run(workspace, "/old/seed0", weights="same")
    assert add_run(workspace, "/new/seed0", steps=(100, 200), weights="same")[0] == agent_id
    assert [agent.spec.run for agent in workspace.agents()] == ["PPO seed0"] * 2


def test_one_user_name_for_two_paths_gets_the_path(workspace):
    add_run(workspace, "/s/a/seed0", name="mine")
    add_run(workspace, "/s/b/seed0", name="mine")
    assert [agent.spec.run for agent in workspace.agents()] == ["mine", "mine b/seed0"]


def test_numbered_names_of_older_workspace_show_paths_and_keep_ids(workspace):
    agent_ids = [
        workspace.store.add_agent(
            make_agent_spec(
                "100 steps",
                run=run,
                algorithm="PPO",
                source=path,
                training_step=100,
                fingerprint=f"{path} 100",
            ),
            {},
        )
        for run, path in (("PPO seed0", "/s/a/seed0"), ("PPO seed0 (2)", "/s/b/seed0"))
    ]
    assert [agent.spec.run for agent in workspace.agents()] == ["a/seed0", "b/seed0"]
    assert add_run(workspace, "/s/b/seed0") == agent_ids[1:]


def test_rename_run_keeps_ids_and_receives_new_checkpoints(sweep):
    agent_ids, revision = [agent.id for agent in sweep.agents()], sweep.store.get_revision()
    run_id = sweep.runs()[0].runs[0].id
    sweep.rename_run("lr3e-3/seed0", " lucky  one ")
    assert sweep.store.get_revision() != revision
    assert [agent.id for agent in sweep.agents()] == agent_ids
    assert add_run(sweep, "/sweep/lr3e-3/seed0", steps=(100, 200))[0] == agent_ids[0]
    add_run(sweep, "/sweep/lr3e-3/seed0", steps=(300,), name="lucky one")
    run = sweep.runs()[0].runs[0]
    assert (run.id, [agent.title for agent in run.agents]) == (
        run_id,
        [f"lucky one · {step} steps" for step in (100, 200, 300)],
    )
    sweep.rename_run(run, None)
    assert get_group_members(sweep) == SWEEP_GROUPS


def test_renamed_run_is_exported_under_its_new_name(workspace):
    workspace.record(add_stump(workspace), episodes=1, frames=False, workers=1)
    assert {*workspace.steps()["run"]} == {"run"}
    workspace.rename_run("run", "baseline")
    assert {*workspace.steps()["run"]} == {"baseline"}


def test_renamed_group_receives_later_seeds_and_can_be_reset(sweep):
    sweep.move_runs("lr3e-3/seed1", "outliers")
    sweep.rename_group("lr3e-3", "fast")
    add_run(sweep, "/sweep/lr3e-3/seed2", {"learning_rate": 3e-3, "gamma": 0.99, "seed": 2})
    sweep.move_runs(["lr3e-4/seed0"], "fast")
    assert get_group_members(sweep) == {
        "fast": ["lr3e-3/seed0", "lr3e-4/seed0", "lr3e-3/seed2"],
        "outliers": ["lr3e-3/seed1"],
        "lr3e-4": ["lr3e-4/seed1"],
    }
    assert sweep.runs()[0].hyperparameters == {}
    sweep.rename_group("fast", "mixed")
    sweep.move_runs("lr3e-3/seed1", None)
    assert [len(group.runs) for group in sweep.runs()] == [4, 1]
    assert [(group.name, len(group.runs)) for group in sweep.reset_runs()] == [("lr3e-3", 3), ("lr3e-4", 2)]


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("rename_run", ("missing", "a"), "no run 'missing'. Runs: 'lr3e-3/seed0'"),
        ("rename_run", ("lr3e-3/seed0", "lr3e-3/seed1"), "already has a run"),
        ("rename_run", ("lr3e-3/seed0", " "), "1 to 200 printable"),
        ("rename_group", ("lr3e-3", "lr3e-4"), "already has a group"),
        ("rename_group", ("lr3e-3", "x" * 201), "1 to 200 printable"),
        ("move_runs", (["lr3e-3/seed0", "missing"], "a"), "no run 'missing'"),
        ("move_runs", ([], "a"), "at least one run"),
    ],
)
def test_invalid_edit_changes_nothing(sweep, method, arguments, message):
    with pytest.raises(VisitorError, match=message):
        getattr(sweep, method)(*arguments)
    assert get_group_members(sweep) == SWEEP_GROUPS


def test_runs_command(sweep):
    def invoke(*arguments):
        return CliRunner().invoke(cli, ["runs", "--workspace", str(sweep.store.root), *arguments]).stdout

    rows = [line.split() for line in invoke("--rename-group", "lr3e-3", "fast").splitlines()]
    assert rows[2:5] == [["Group", "learning_rate"], ["fast", "0.003"], ["lr3e-4", "0.0003"]]
    assert ["lr3e-4/seed1", "lr3e-4", "1", "1", "100"] in rows
    assert json.loads(invoke("--reset-groups", "--json"))["groups"][0] == {
        "name": "lr3e-3",
        "env": "World-v0",
        "hyperparameters": {"learning_rate": 0.003},
        "runs": SWEEP_GROUPS["lr3e-3"],
    }


def test_run_files_are_deleted_with_its_last_agent(workspace):
    first_id, last_id = add_run(workspace, "/s/seed0", {"gamma": 0.9}, steps=(1, 2))
    add_scalar(workspace, first_id, [1])
    assert plan_deletion(workspace.store, [first_id]).dependants == []
    workspace.delete(first_id)
    assert read_scalars(workspace) == {"PPO seed0": [1]}
    assert [dependant.kind for dependant in plan_deletion(workspace.store, [last_id]).dependants] == ["run"]
    workspace.delete(last_id)
    assert not any((workspace.store.root / "runs").iterdir())


def test_corrupt_record_is_reported_and_preserved(sweep):
    path = sweep.store.root / "runs" / sweep.runs()[0].runs[0].id / "run.json"
    flip_byte(path)
    [error] = sweep.store.load_catalog().load_errors
    assert str(path) in error
    add_run(sweep, "/sweep/lr3e-3/seed0", {"learning_rate": 3e-3, "gamma": 0.99, "seed": 0})
    assert (get_group_members(sweep), sweep.store.load_catalog().load_errors) == (SWEEP_GROUPS, ())
    assert len([*path.parent.glob("*.damaged")]) == 1


def test_merge_keeps_different_runs_of_one_name_apart(workspace, tmp_path):
    source = Workspace(tmp_path / "source")
    add_scalar(workspace, *add_run(workspace, "/s/a/seed0", {"gamma": 0.9}), [1])
    [agent_id] = add_run(source, "/s/b/seed0", {"gamma": 0.99})
    add_scalar(source, agent_id, [2])
    assert workspace.merge(source).added == {"agent": 1, "log": 1}
    assert read_scalars(workspace) == {"a/seed0": [1], "b/seed0": [2]}
    assert not workspace.merge(source).added
    assert add_run(workspace, "/s/b/seed0") == [agent_id]
    add_run(source, "/s/b/seed0", steps=(200,))
    add_scalar(source, agent_id, [2, 3])
    workspace.merge(source)
    assert read_scalars(workspace) == {"a/seed0": [1], "b/seed0": [2, 3]}


def test_merge_keeps_own_name_and_skips_corrupt_log(sweep, tmp_path):
    source = Workspace(tmp_path / "source")
    source.merge(sweep)
    sweep.rename_run("lr3e-3/seed0", "mine")
    source.rename_run("lr3e-3/seed0", "theirs")
    source.rename_group("lr3e-4", "slow")
    add_scalar(source, source.agents()[0].id, range(100))
    flip_byte(next(source.store.root.glob("runs/*/scalars/*.bin")))
    result = sweep.merge(source)
    assert (result.added, len(result.differences), len(result.skipped)) == ({"run": 2}, 1, 1)
    assert get_group_members(sweep) == {"lr3e-3": ["mine", "lr3e-3/seed1"], "slow": SWEEP_GROUPS["lr3e-4"]}


def test_hundred_runs_have_distinct_gradients():
    assert len({get_run_gradient(index) for index in range(100)}) == 100


def test_experiment_number_that_equals_the_seed_stays_in_a_lone_group(workspace):
    for number in (1, 2):
        add_run(workspace, f"/ppo/Boat-v0_{number}", {"gamma": number / 3, "seed": 2})
    assert [*get_group_members(workspace)] == ["PPO Boat 1", "PPO Boat 2"]


def test_zoo_groups_are_named_by_algorithm_without_the_environment(workspace):
    for algorithm in ("PPO", "DQN"):
        add_run(workspace, f"/{algorithm.lower()}/World-v0_1", {"gamma": 0.9}, algorithm=algorithm)
    assert sorted(get_group_members(workspace)) == ["DQN", "PPO"]


def test_name_that_starts_another_name_is_a_new_run(workspace):
    add_run(workspace, "/s/seed0", name="baseline")
    add_run(workspace, "/s/seed0", name="base")
    assert sorted(agent.spec.run for agent in workspace.agents()) == ["base", "baseline"]


def test_follow_target_finds_its_run_after_another_rename(workspace):
    add_run(workspace, "/s/seed0", name="mine")
    workspace.rename_run("mine", "first")
    target = build_follow_target(workspace.agents(), Path("/s/seed0"), 1)
    workspace.rename_run("first", "second")
    add_run(workspace, "/s/seed0", steps=(200,), name=target.load_options.name)
    assert [agent.spec.run for agent in workspace.agents()] == ["second"] * 2


def test_renamed_run_of_a_custom_domain_keeps_its_differences(workspace):
    for run in ("fish, own weights 00aa", "fish 11bb"):
        workspace.store.add_agent(make_agent_spec(run, run=run), {})
    workspace.rename_run("fish, own weights 00aa", "greedy")
    [difference] = find_differences(*workspace.agents()).reward
    assert {*difference} == {"its own weights", "the default weights"}
