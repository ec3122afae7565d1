import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.annotation.label_spans import convert_dataframe_to_spans
from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.core.query.tokens import join_alternatives
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.deletion import plan_deletion
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.app.workflows.feedback.correction import resolve_spans
from tests.support.envs import Corridor, move_right


def record_corridor(workspace, name="first"):
    return workspace.record(move_right, Corridor(6), episodes=1, name=name, frames=False)[0]


@pytest.fixture
def episode_id(workspace):
    return record_corridor(workspace).episodes[0].id


def read_spans(workspace):
    return {label.name: [*label.steps.values()] for label in workspace.labels}


def test_every_reader_sees_later_episodes(workspace, episode_id, tmp_path):
    workspace.query("t >= 4", save="late")
    agent = record_corridor(workspace, "second")
    expected = {episode_id: ((4, 6),), agent.episodes[0].id: ((4, 6),)}
    assert [label.steps for label in workspace.labels] == [expected]
    assert workspace.steps().query("label == 'late'")["t"].tolist() == [4, 5, 4, 5]
    assert workspace.query("label == 'late' and t == 5").step_count == 2
    assert resolve_spans(WorkspaceCache(workspace.store), agent.id, "late", None, "") == expected
    [dependant] = plan_deletion(workspace.store, [agent.id]).dependants
    assert "2 of its 4 steps" in dependant.message and not dependant.is_harmed
    output = CliRunner().invoke(cli, ["labels", "--json", "--workspace", str(workspace.store.root)]).stdout
    [listed] = json.loads(output)["labels"]
    assert ([*listed["steps"].values()], [*listed["query"].values()]) == ([[[4, 6]]] * 2, ["t >= 4"])
    workspace.embed(method="pca")
    workspace.report(path := tmp_path / "report.html")
    report = path.read_text(encoding="utf-8")
    assert "Saved query: <code>t &gt;= 4</code></p><small>4 steps in 2 episodes of first, second" in report


def test_query_applies_only_to_its_environment(workspace, episode_id):
    workspace.query("t == 0", save="start")
    workspace.record(lambda _: 0, "CartPole-v1", episodes=1, frames=False)
    assert read_spans(workspace) == {"start": [((0, 1),)]}
    assert workspace.query("label == 'start'").step_count == 0
    workspace.query("t == 1", save="start")
    assert read_spans(workspace) == {"start": [((0, 1),), ((1, 2),)]}
    assert workspace.labels.undo() == "edit the query of 'start' in CartPole-v1"


def test_saving_under_existing_name_loses_nothing(workspace, episode_id):
    workspace.labels.add("a", {episode_id: [(0, 1)]}, "note")
    for _ in range(2):
        workspace.query("t == 2", save="a")
    with pytest.raises(VisitorError, match=r"already has the query 't == 2'.*--replace"):
        workspace.query("t == 4", save="a")
    workspace.query("t == 4", save="a", replace=True)
    assert [(label.note, label.steps) for label in workspace.labels] == [
        ("note", {episode_id: ((0, 1), (4, 5))})
    ]
    workspace.labels.undo()
    assert read_spans(workspace) == {"a": [((0, 1), (2, 3))]}
    assert workspace.labels.undo() == "add a query to 'a' in Corridor"
    workspace.labels.redo()
    assert read_spans(workspace) == {"a": [((0, 1), (2, 3))]}


def test_rename_and_merge_keep_queries(workspace, episode_id):
    workspace.labels.add_query("a", "t == 0")
    workspace.labels.add_query("b", "t == 2")
    workspace.labels.edit("a", "c")
    workspace.labels.edit("b", "c", merge=True)
    assert read_spans(workspace) == {"c": [((0, 1), (2, 3))]}
    assert [label.steps for label in workspace.labels.list_stored()] == [{}]


@pytest.mark.parametrize("method", ["file", "workspace"])
def test_import_joins_queries_once(workspace, episode_id, tmp_path, method):
    workspace.labels.add_query("a", "t == 0")
    source = Workspace(tmp_path / "source")
    record_corridor(source, "second")
    source.labels.add_query("a", "t == 2 or t == 0")
    source.labels.save(path := tmp_path / "labels.json")
    for _ in range(2):
        workspace.labels.load(path) if method == "file" else workspace.merge(source)
    [label] = workspace.labels
    assert [*label.query.values()] == ["t == 0 or t == 2"]
    assert label.steps[episode_id] == ((0, 1), (2, 3))


def test_alternative_inside_brackets_is_not_duplicate():
    assert join_alternatives("not (a or b or c)", "b") == "not (a or b or c) or b"


@pytest.mark.parametrize(
    ("expression", "name", "message"),
    [
        ("x > 0", "a", "changes with the map"),
        ("label == 'a'", "a", "changes with the labels"),
        ("rewrd > 0", "a", "Did you mean reward"),
        ("t > 0", "Episode end", "automatic label"),
        ("t > 0", " ", "at least 1 character"),
    ],
)
def test_invalid_saved_query_stores_nothing(workspace, episode_id, expression, name, message):
    with pytest.raises(VisitorError, match=message):
        workspace.query(expression, save=name)
    assert list(workspace.labels) == []


def test_import_rejects_query_on_labels(workspace, episode_id):
    content = {"labels": [{"name": "a", "steps": {}, "query": {"Corridor:1": "label == 'a'"}}]}
    with pytest.raises(VisitorError, match=r"'a' cannot be added.*changes with the labels"):
        workspace.labels.load(json.dumps(content).encode())


def test_saved_agent_name_survives_new_agents(workspace, episode_id):
    workspace.query("agent == 'first' and t == 0", save="a")
    workspace.record(lambda _: 1, Corridor(6), episodes=1, name="first", frames=False)
    assert [label.steps for label in workspace.labels] == [{episode_id: ((0, 1),)}]


def test_missing_column_selects_nothing_and_warns(workspace, tmp_path):
    agents = []
    for name, content in (("old", "episode,obs,phase\n0,1,go\n0,2,stop"), ("new", "episode,obs\n0,3\n0,4")):
        (path := tmp_path / f"{name}.csv").write_text(content, encoding="utf-8")
        agents += workspace.import_(path, env="World")
    assert workspace.query("text_phase == 'go'", save="going").step_count == 1
    assert [dependant.id for dependant in workspace.delete(agents[0])] == ["going"]
    with pytest.warns(UserWarning, match="'going'.*no column 'text_phase'"):
        assert read_spans(workspace) == {"going": []}
    assert "label" not in workspace.steps()
    assert (
        "going"
        not in WorkspaceCache(workspace.store).find_embedded_steps("", "").table.get_categories("label").keys
    )


def test_label_without_query_serialises_as_before():
    assert Label(name="a", steps={}).model_dump_json() == '{"name":"a","note":"","steps":{},"authors":[]}'


def test_add_takes_filtered_dataframe(workspace, episode_id):
    steps = workspace.steps()
    workspace.labels.add("a", steps[steps["t"] != 2])
    assert read_spans(workspace) == {"a": [((0, 2), (3, 6))]}
    for invalid_steps, message in (
        (steps[steps["t"] > 9], "no steps"),
        (steps["t"] > 2, r"got Series.*dataframe\[mask\]"),
        (steps.drop(columns="t"), "one column 't', and has 0"),
        (steps.set_index("episode"), "reset_index"),
        (steps.assign(episode=None), "episode ids"),
        (steps.assign(episode="other"), "no episode 'other'"),
        (steps.assign(t="1"), "dtype"),
        (steps.assign(t=0.5), "got 0.5"),
        (steps.assign(t=-1), "got -1"),
        (steps.assign(t=6), "past the end"),
    ):
        with pytest.raises(VisitorError, match=message):
            workspace.labels.add("b", invalid_steps)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 6)), max_size=20))
def test_dataframe_spans_cover_exactly_its_rows(rows):
    spans = convert_dataframe_to_spans(pd.DataFrame(rows, columns=["episode", "t"]))
    covered_rows = [
        (key, t) for key, ranges in spans.items() for start, end in ranges for t in range(start, end)
    ]
    assert sorted(covered_rows) == sorted({*rows})
