import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.explore.export_table import ExportTable
from tests.support.envs import Corridor, move_right


def push_toward_lean(observation):
    return int(observation[2] > 0)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two CartPole agents. "=lean" has two full episodes and one of 5 steps, and "left" a full one."""
    workspace = Workspace(tmp_path_factory.mktemp("queries") / "workspace")
    workspace.record(move_right, Corridor(4), episodes=1, name="walker", frames=False)
    workspace.record(push_toward_lean, "CartPole-v1", episodes=2, name="=lean", frames=False)
    workspace.record(
        push_toward_lean, "CartPole-v1", episodes=1, seed=7, max_steps=5, name="=lean", frames=False
    )
    workspace.record(lambda _: 0, "CartPole-v1", episodes=1, name="left", frames=False)
    return workspace


@pytest.fixture(scope="module")
def exported(recorded):
    table = ExportTable.from_environment(recorded.store, recorded.store.load_catalog().get_environment())
    return table, recorded.steps("CartPole-v1")


def run_command(workspace, *arguments):
    result = CliRunner().invoke(
        cli, [*arguments, "--workspace", str(workspace.store.root)], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


COLUMNS = st.sampled_from(
    ["t", "action", "steps_to_end", "cumulative_reward", "`obs_pole angle`", "`obs_cart velocity`"]
)
NUMBERS = st.recursive(
    COLUMNS,
    lambda child: (
        child.map("abs({})".format)
        | st.builds(
            "({} {} {})".format, child, st.sampled_from("+-*/"), child | st.sampled_from(["0.1", "2"])
        )
    ),
    max_leaves=3,
)
COMPARISONS = st.builds(
    "{} {} {}".format,
    NUMBERS,
    st.sampled_from(["<", "<=", "==", "!=", ">"]),
    COLUMNS | st.sampled_from(["0", "0.05", "3"]),
) | st.sampled_from(
    [
        "terminated",
        "truncated",
        "2 < t <= 6",
        "t in [1, 4]",
        "run != 'left'",
        "outcome == 'failure'",
        "outcome_source not in ['task']",
        "condition == 'as recorded'",
    ]
)
QUERIES = st.recursive(
    COMPARISONS,
    lambda child: (
        child.map("not ({})".format)
        | st.builds("{} {} {}".format, child, st.sampled_from(["and", "or", "&", "|"]), child)
    ),
    max_leaves=4,
)


@given(QUERIES)
def test_query_agrees_with_pandas_on_export(exported, text):
    table, dataframe = exported
    expected = dataframe.eval(text, engine="python")
    assert table.select_rows(parse_query(text)).tolist() == expected.tolist()


def test_every_exported_column_selects_its_own_values(exported):
    table, dataframe = exported
    assert {"run", "condition", "outcome", "outcome_source"} <= {*dataframe}
    for name, value in dataframe.iloc[-1].to_dict().items():
        assert (
            table.select_rows(parse_query(f"`{name}` == {value!r}")).tolist()
            == (dataframe[name] == value).tolist()
        )


def test_fraction_does_not_pool_conditions(recorded):
    _, lean, left = recorded.agents()
    full_step_count = lean.steps - 5
    result = json.loads(run_command(recorded, "query", "t < 3", "--json"))
    assert (result["env"], result["step_count"], result["episode_count"]) == ("CartPole-v1", 12, 4)
    assert [(row["agent"], row["step_count"], row["fraction"]) for row in result["agents"]] == [
        (lean.id, 9, 6 / full_step_count),
        (left.id, 3, 3 / left.steps),
    ]
    assert [(row["name"], row["fraction"]) for row in result["agents"][0]["conditions"]] == [
        ("as recorded", 6 / full_step_count),
        ("as recorded, max 5 steps", 0.6),
    ]


def test_condition_limits_selection(recorded):
    result = recorded.query("t < 3 or t > 100", condition="as recorded, max 5 steps")
    assert [(row.step_count, row.fraction) for row in result.agents] == [(3, 0.6), (0, None)]
    assert result.steps["t"].tolist() == [0, 1, 2]
    assert recorded.query(result.expression).step_count == result.step_count == 3
    with pytest.raises(VisitorError, match=r"no condition 'sampled'.*max 5 steps"):
        recorded.query("t < 3", condition="sampled")


def test_command_accepts_leading_minus_and_names_environment(recorded):
    lines = run_command(recorded, "query", "-t > -2 and not `obs_pole angle` > 9").splitlines()
    assert lines[0] == "Selected 8 steps in 4 episodes of CartPole-v1."
    assert "max 5 steps" in lines[3] and "2 of 5" in lines[3] and "40%" in lines[3]
    assert "Condition" not in run_command(recorded, "query", "t < 2", "--env", "Corridor")


def test_steps_query_spans_environments(recorded):
    steps = recorded.steps()
    text = "t == 1 and not `obs_pole angle` > 0"
    expected = steps.query(text).reset_index(drop=True)
    assert {*expected["env"]} == {"Corridor", "CartPole-v1"}
    pd.testing.assert_frame_equal(recorded.steps(query=text), expected)
    with pytest.raises(VisitorError, match="Did you mean reward"):
        recorded.steps(query="`obs_pole angle` > 0 and rewrd > 0")


def test_export_query_writes_escaped_selection(recorded, tmp_path):
    path = tmp_path / "steps.csv"
    run_command(recorded, "export", str(path), "--query", "t == 0", "--link", "env=CartPole-v1")
    assert pd.read_csv(path)["run"].tolist() == ["'=lean"] * 3 + ["left"]


def test_only_x_and_y_need_map(workspace):
    workspace.record(push_toward_lean, "CartPole-v1", episodes=1, frames=False)
    with pytest.raises(VisitorError, match="`embed` creates"):
        workspace.query("x > 0")
    workspace.embed(method="pca")
    with warnings.catch_warnings(action="error"):
        assert workspace.query("x > 0").step_count == np.count_nonzero(workspace.steps()["x"] > 0) > 0


def test_error_names_the_default_of_several_environments(recorded):
    with pytest.raises(VisitorError, match=r"no column 'info_fuel'.*The environment is CartPole-v1"):
        recorded.query("info_fuel > 0")
