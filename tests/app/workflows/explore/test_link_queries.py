import json
from urllib.parse import urlencode

import pytest
from typer.testing import CliRunner

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.selection import SelectionQuery
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.diagnostics.success import set_success_definition
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.app.workflows.feedback.correction import resolve_spans
from tests.support.goal_run import DEFAULT_CONDITION, SHORT_CONDITION, record_goal_run


@pytest.fixture(scope="module")
def goal_workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("goal") / "workspace")
    record_goal_run(workspace)
    return workspace


def test_steps_of_link_match_query(goal_workspace):
    link = urlencode({"where": "t >= 8 and y > 0", "focus": "outcome:success"})
    assert goal_workspace.steps(link=link)["t"].tolist() == [8, 9] * 5


@pytest.mark.parametrize(("where", "message"), [("rewrd > 0", "Did you mean reward"), ("t >", "character 3")])
def test_invalid_query_in_link_is_an_error(goal_workspace, where, message):
    link = urlencode({"where": where})
    with pytest.raises(VisitorError, match=message):
        goal_workspace.steps(link=link)
    for name in ("map", "reward", "step"):
        with pytest.raises(VisitorError, match=message):
            goal_workspace.figure(name, link=link)


def test_unknown_condition_in_link_is_an_error(goal_workspace):
    assert len(goal_workspace.steps(link=urlencode({"focus": f"condition:{SHORT_CONDITION}"}))) == 8
    with pytest.raises(VisitorError, match="windy"):
        goal_workspace.steps(link="focus=condition:windy")
    with pytest.raises(VisitorError, match="windy"):
        goal_workspace.figure("reward", link="focus=condition:windy")


@pytest.mark.parametrize("only", ["true", "false"])
@pytest.mark.parametrize(
    ("name", "layer"),
    [
        *(("map", layer) for layer in ("states", "decisions", "split")),
        ("reward", "states"),
        ("step", "states"),
    ],
)
def test_figure_of_empty_selection_is_drawn(goal_workspace, name, layer, only):
    link = urlencode({"where": "t < 0", "only": only, "layer": layer, "colour": "label"})
    assert goal_workspace.figure(name, link=link)["layout"]


@pytest.mark.parametrize("throttle_reloads", [False, True])
def test_success_definition_updates_cached_selection(workspace, monkeypatch, throttle_reloads):
    monkeypatch.setattr("rlvisitor.app.workflows.explore.workspace_cache.THROTTLE_MIN_STEPS", 1)
    monkeypatch.setattr("rlvisitor.app.workflows.explore.workspace_cache.RELOAD_SECONDS_PER_STEP", 1e6)
    record_goal_run(workspace)
    cache = WorkspaceCache(workspace.store, throttle_reloads=throttle_reloads)

    def count_successful_steps():
        query = SelectionQuery(focus=("outcome:success",), expression="steps_to_end + t == 9")
        return cache.find_embedded_steps("", "").select(query).selected.sum()

    assert count_successful_steps() == 50
    revision = cache.get_revision()
    set_success_definition(workspace.store, cache.get_environment(""), "action == 0")
    assert cache.get_revision() != revision
    assert count_successful_steps() == 30


def test_outcome_legend_omits_outcomes_without_steps(goal_workspace):
    traces = goal_workspace.figure("map", link="colour=outcome")["data"]
    outcomes = set(goal_workspace.steps()["outcome"])
    assert len(outcomes) == 3
    assert {trace["name"] for trace in traces if "name" in trace} == outcomes


def test_decision_points_use_one_condition(goal_workspace):
    [point] = goal_workspace.decisions()
    assert point.condition == DEFAULT_CONDITION
    # The capped episodes take the first branch too, with a return of 10.
    branches = [(branch.episode_count, branch.mean_return, branch.interval) for branch in point.branches]
    assert branches == [(5, 55, None), (3, 55, None)]
    assert goal_workspace.decisions(condition=SHORT_CONDITION) == []
    with pytest.raises(VisitorError, match=f"no condition 'windy'.*{SHORT_CONDITION}"):
        goal_workspace.decisions(condition="windy")


def test_decisions_command_names_its_condition(goal_workspace):
    arguments = ["decisions", "--workspace", str(goal_workspace.store.root)]
    assert f"Condition: {DEFAULT_CONDITION}." in CliRunner().invoke(cli, arguments).stdout
    result = CliRunner().invoke(cli, [*arguments, "--condition", SHORT_CONDITION, "--json"])
    assert json.loads(result.stdout) == {"decisions": []}


def test_correction_reads_query_and_never_ignores_invalid_one(goal_workspace):
    cache, agent = WorkspaceCache(goal_workspace.store), goal_workspace.agents()[0]
    focus = {"focus": f"agent:{agent.id}"}
    spans = resolve_spans(cache, agent.id, None, None, urlencode(focus | {"where": "t == 3"}))
    assert spans == {info.id: ((3, 4),) for info in agent.episodes}
    with pytest.raises(VisitorError, match="Did you mean reward"):
        resolve_spans(cache, agent.id, None, None, urlencode(focus | {"where": "rewrd > 0"}))
