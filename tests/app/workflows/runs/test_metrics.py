import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from rlvisitor import Workspace
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.runs import step_metrics
from rlvisitor.app.workflows.runs.metrics import compute_recorded_metric, list_metrics
from rlvisitor.cache.io.ids import make_run_id
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from tests.support.reward_terms import Delivery


def record_checkpoint(workspace, action, step, name="a", **options):
    """Record episodes of 4 and 5 steps, of which the second crashes."""
    env = Delivery(crash_seeds=(1,))
    options = {"episodes": 2, "frames": False} | options
    return workspace.record(lambda _: action, env, name=name, step=step, **options)[0]


def get_values(workspace, name, **options):
    return {series.run: series.values.tolist() for series in workspace.metric_series(name, **options)}


def run_metrics(workspace, *arguments):
    result = CliRunner().invoke(
        cli, ["metrics", "--workspace", str(workspace.store.root), *arguments], catch_exceptions=False
    )
    return result.stdout


@pytest.fixture
def workspace(workspace):
    record_checkpoint(workspace, 0, 100)
    agent = record_checkpoint(workspace, 1, 200)
    scalars = {
        "train/loss": ScalarSeries(np.array([10, 30, 20, 40]), np.array([0.1, np.nan, np.inf, 4])),
        "mean_return": ScalarSeries(np.array([5]), np.array([7.0])),
        "logged:mean_return": ScalarSeries(np.array([5]), np.array([8.0])),
    }
    RunScalarRepository(workspace.store).add_series(make_run_id(agent.spec.env.id, "a"), "log", scalars)
    workspace.query("action == 1 and t < 2", save="early")
    return workspace


def test_every_metric_has_its_known_values(workspace):
    expected = {
        "mean_return": [-21.125, -16.625],
        "success_rate": [0.5, 0.5],
        "mean_length": [4.5, 4.5],
        "reward_term:reward_progress": [0, 4.5],
        "reward_term:reward_goal": [5, 5],
        "query:early": [0, 4 / 9],
        "logged:logged:mean_return": [8],
        "logged:mean_return": [7],
        "train/loss": [0.1, None, None, 4],
    }
    output = json.loads(run_metrics(workspace, "--json"), parse_constant=pytest.fail)
    series = {item["name"]: item for item in output["series"]}
    assert {name: item["values"] for name, item in series.items()} == expected
    assert (series["train/loss"]["steps"], series["mean_return"]["steps"]) == ([10, 30, 20, 40], [100, 200])
    assert series["mean_return"]["agents"] == [agent.id for agent in workspace.agents()]
    metrics = list_metrics(workspace.store, workspace.store.load_catalog().get_environment())
    assert {metric.name for metric in metrics} == expected.keys()


def test_conditions_are_not_pooled(workspace):
    record_checkpoint(workspace, 1, 300, seed=5, max_steps=2)
    assert get_values(workspace, "mean_length") == {"a": [4.5, 4.5]}
    condition = workspace.agents()[-1].default_group.name
    assert get_values(workspace, "mean_length", condition=condition) == {"a": [2]}
    assert get_values(workspace, "query:early", condition=condition) == {"a": [1]}
    assert get_values(workspace, "reward_term:reward_progress", condition=condition) == {"a": [2]}


def test_cached_values_follow_episodes_and_queries(workspace, monkeypatch):
    assert get_values(workspace, "query:early") == {"a": [0, 4 / 9]}
    with monkeypatch.context() as patch:
        patch.setattr(step_metrics, "read_step_table", pytest.fail)
        assert get_values(Workspace(workspace.store.root), "query:early") == {"a": [0, 4 / 9]}
    workspace.delete(workspace.agents()[-1].episodes[-1].id)
    assert get_values(workspace, "query:early") == {"a": [0, 0.5]}
    workspace.query("t == 0", save="early", replace=True)
    assert get_values(workspace, "query:early") == {"a": [2 / 9, 0.25]}


def test_run_without_the_queried_column_has_no_value(workspace):
    env = Delivery(crash_seeds=(1,))
    workspace.record(lambda _: (1, {"value": 2.0}), env, name="b", step=1, episodes=1, frames=False)
    workspace.query("value > 1", save="confident")
    assert get_values(workspace, "query:confident") == {"b": [1]}


def test_checkpoint_without_training_step_has_a_value_but_no_point(workspace):
    agent = record_checkpoint(workspace, 1, None, "b")
    environment = workspace.store.load_catalog().get_environment()
    assert compute_recorded_metric(workspace.store, environment, [agent], "mean_length") == {agent.id: 4.5}
    assert [*get_values(workspace, "mean_length")] == ["a"]


@pytest.mark.parametrize(("suffix", "read_table"), [(".csv", pd.read_csv), (".parquet", pd.read_parquet)])
def test_file_holds_every_value(workspace, tmp_path, suffix, read_table):
    path = tmp_path / f"metrics{suffix}"
    run_metrics(workspace, "--name", "train/loss", "--name", "mean_length", "--out", str(path))
    table = read_table(path)
    assert table["name"].tolist() == ["train/loss"] * 4 + ["mean_length"] * 2
    assert table["step"].tolist() == [10, 30, 20, 40, 100, 200]
    assert table["agent"].isna().tolist() == [True] * 4 + [False] * 2
    np.testing.assert_array_equal(table["value"], [0.1, np.nan, np.inf, 4, 4.5, 4.5])


def test_text_has_a_row_for_each_metric_or_run(workspace):
    def list_rows(*arguments):
        return [" ".join(line.split()) for line in run_metrics(workspace, *arguments).splitlines()]

    assert "train/loss logged 1 4 10 to 40 4" in list_rows()
    assert list_rows("--name", "train/loss")[-1] == "train/loss a 4 10 to 40 0.1 4 0.1 inf"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "train/los"}, "no metric 'train/los'. Available metrics: 'train/loss'"),
        ({"run": "b"}, "no run 'b'. Available runs: 'a'"),
        ({"condition": "windy"}, "no condition 'windy'"),
        ({"out": "metrics.txt"}, "must end in .parquet or .csv"),
    ],
)
def test_unknown_names_are_rejected(workspace, options, message):
    with pytest.raises(VisitorError, match=message):
        workspace.metrics(**options)


def test_empty_workspace_has_no_rows(tmp_path):
    assert Workspace(tmp_path / "empty").metrics(out=tmp_path / "metrics.csv").shape == (0, 7)


def test_run_without_the_common_condition_is_listed_in_its_own(workspace):
    condition = record_checkpoint(workspace, 1, 100, "b", seed=5, max_steps=2).default_group.name
    first, second = workspace.metric_series("mean_length")
    assert (second.run, second.values.tolist(), second.condition) == ("b", [2], condition)
    assert get_values(workspace, "query:early") == {"a": [0, 4 / 9], "b": [1]}
    assert [*get_values(workspace, "mean_length", condition=first.condition)] == ["a"]
    rows = [line.split() for line in run_metrics(workspace).splitlines()]
    assert [row[-1] for row in rows if row[:1] == ["mean_length"]] == ["4.5", "2"]
