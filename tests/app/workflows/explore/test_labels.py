import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from rlvisitor import VisitorError, Workspace
from rlvisitor.cache.repositories import labels as label_repository
from tests.support.browser import COMMAND
from tests.support.envs import Corridor, move_right


@pytest.fixture
def episode_id(workspace):
    return workspace.record(move_right, Corridor(6), episodes=1)[0].episodes[0].id


def read_spans(workspace):
    return {label.name: [*label.steps.values()] for label in Workspace(workspace.store.root).labels}


def test_labels_merge_by_name_and_undo(workspace, episode_id):
    states = [read_spans(workspace)]
    for change in (
        lambda: workspace.labels.add("a", {episode_id: [(0, 2)]}),
        lambda: workspace.labels.add(" b ", {episode_id: [(2, 3), (5, 6)]}),
        lambda: workspace.labels.edit("b", "a", merge=True),
        lambda: workspace.labels.delete("a"),
    ):
        change()
        states.append(read_spans(workspace))
    assert states[-2:] == [{"a": [((0, 3), (5, 6))]}, {}]
    for expected in reversed(states[:-1]):
        workspace.labels.undo()
        assert read_spans(workspace) == expected


def test_undo_beyond_depth_keeps_labels(workspace, episode_id, monkeypatch):
    monkeypatch.setattr(label_repository, "UNDO_DEPTH", 1)
    for name in "abc":
        workspace.labels.add(name, {episode_id: [(0, 1)]})
    workspace.labels.undo()
    with pytest.raises(VisitorError, match="left to undo"):
        workspace.labels.undo()
    assert list(read_spans(workspace)) == ["a", "b"]


def test_concurrent_add_loses_no_labels(workspace, episode_id):
    with ThreadPoolExecutor(4) as executor:
        list(
            executor.map(
                lambda name: Workspace(workspace.store.root).labels.add(name, {episode_id: [(0, 1)]}),
                "abcdefgh",
            )
        )
    assert sorted(read_spans(workspace)) == list("abcdefgh")


def test_label_export_escapes_formulas_and_import_is_idempotent(workspace, episode_id, tmp_path):
    def run_command(*arguments):
        command = [*COMMAND, *map(str, arguments), "--workspace", workspace.store.root, "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    run_command("label", "=1+1", episode_id, 1, 3, "--note", "early")
    workspace.labels.add("späte", {episode_id: [(2, 4)]})
    assert workspace.steps()["label"].fillna("").tolist() == ["", "=1+1", "=1+1; späte", "späte", "", ""]
    workspace.export(tmp_path / "steps.csv")
    assert ',"\'=1+1"' in (tmp_path / "steps.csv").read_text(encoding="utf-8")
    exported = run_command("labels", "--export", tmp_path / "labels.json")
    workspace.labels.delete("späte")
    assert (
        run_command("labels", "--import", tmp_path / "labels.json")
        == run_command("labels", "--import", tmp_path / "labels.json")
        == exported
    )


def test_add_rejects_agent_id(workspace, episode_id):
    [agent] = workspace.agents()
    with pytest.raises(VisitorError, match=f"no episode '{agent.id}'"):
        workspace.labels.add("a", {agent.id: [(0, 1)]})


@pytest.mark.parametrize(
    ("spans", "message"),
    [([[3, 3]], "start < end"), ([[0, 7]], "has 6 steps"), ("all", "not a valid labels file")],
)
def test_load_invalid_file_imports_nothing(workspace, episode_id, spans, message):
    labels = [
        {"name": "good", "steps": {episode_id: [[0, 1]]}},
        {"name": "bad", "steps": {episode_id: spans}},
    ]
    with pytest.raises(VisitorError, match=message):
        workspace.labels.load(json.dumps({"labels": labels}).encode())
    assert read_spans(workspace) == {}


def test_add_keeps_note_that_is_substring_of_earlier_note(workspace):
    [agent] = workspace.record(move_right, Corridor, episodes=1)
    for note in ("not a miss", "a miss", "a miss", ""):
        workspace.labels.add("hit", {agent.episodes[0].id: [(0, 1)]}, note)
    assert [label.note for label in workspace.labels] == ["not a miss\na miss"]
