"""Undo and redo of labels, and names that are already in use."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.annotation.label_masks import AUTOMATIC_LABEL_NAMES
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.explore.labels import Labels
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from tests.support.envs import Corridor, move_right
from tests.support.stored_agents import truncate_file


@pytest.fixture
def episode_id(workspace):
    return workspace.record(move_right, Corridor(6), episodes=1)[0].episodes[0].id


def read_labels(workspace):
    return [(label.name, label.note, label.step_count) for label in Workspace(workspace.store.root).labels]


def run_labels_command(workspace, *arguments):
    return CliRunner().invoke(cli, ["labels", *arguments, "--workspace", str(workspace.store.root)])


def test_undo_and_redo_describe_and_restore_each_change(workspace, episode_id):
    labels, states = workspace.labels, [[]]
    changes = {
        "add 'a' (2 steps and a note)": lambda: labels.add("a", {episode_id: [(0, 2)]}, "first"),
        "add 'b' (1 step)": lambda: labels.add("b", {episode_id: [(5, 6)]}),
        "add 1 step to 'a'": lambda: labels.add("a", {episode_id: [(1, 3)]}),
        "edit the note of 'a'": lambda: labels.edit("a", note="second"),
        "rename 'a' to 'c'": lambda: labels.edit("a", "c"),
        "merge 'b' into 'c'": lambda: labels.edit("b", "c", merge=True),
        "delete 'c' (4 steps and a note)": lambda: labels.delete("c"),
    }
    for change in changes.values():
        change()
        states.append(read_labels(workspace))
    workspace.record(move_right, "CartPole-v1", episodes=1, frames=False)

    for summary, expected in zip(reversed(changes), reversed(states[:-1]), strict=True):
        assert labels.undo() == f"{summary} in Corridor"
        assert read_labels(workspace) == expected
    for summary, expected in zip(changes, states[1:], strict=True):
        assert Workspace(workspace.store.root).labels.redo() == f"{summary} in Corridor"
        assert read_labels(workspace) == expected
    with pytest.raises(VisitorError, match="no undone change"):
        labels.redo()


def test_redo_after_later_changes_keeps_both(workspace, episode_id):
    labels = workspace.labels
    labels.add("a", {episode_id: [(0, 2)]}, "undone note")
    labels.undo()
    labels.add("b", {episode_id: [(2, 3)]})
    labels.add("a", {episode_id: [(4, 5)]}, "later note")

    assert labels.redo() == "add 2 steps to 'a' in Corridor"
    assert read_labels(workspace) == [("b", "", 1), ("a", "later note\nundone note", 3)]


def test_redo_does_not_delete_a_label_that_was_edited_since(workspace, episode_id):
    labels = workspace.labels
    labels.add("a", {episode_id: [(0, 2)]})
    labels.edit("a", "b")
    labels.undo()
    labels.edit("a", note="new")

    assert labels.redo() == "add 'b' (2 steps) in Corridor"
    assert read_labels(workspace) == [("a", "new", 2), ("b", "", 2)]


def test_redo_skips_other_users_changes_and_refuses_a_stale_revision(workspace, episode_id):
    ada, bo = (Labels(workspace.store, author) for author in ("Ada", "Bo"))
    ada.add("a", {episode_id: [(0, 2)]})
    stale_revision = ada.repository.get_revision()
    ada.undo()
    with pytest.raises(VisitorError, match="no undone change"):
        bo.redo()
    with pytest.raises(VisitorError, match="nothing was redone"):
        ada.redo(stale_revision)
    ada.redo(ada.repository.get_revision())
    assert read_labels(workspace) == [("a", "", 2)]


def test_interrupted_undo_loses_nothing_and_is_redone_once(workspace, episode_id, monkeypatch):
    workspace.labels.add("a", {episode_id: [(0, 2)]}, "note")
    unlink = Path.unlink

    def interrupt_on_snapshot(path, **options):
        if path.parent.name == "labels" and path.suffix == ".json":
            raise KeyboardInterrupt
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", interrupt_on_snapshot)
        workspace.labels.undo()
    workspace.labels.undo()
    workspace.labels.redo()

    assert read_labels(workspace) == [("a", "note", 2)]
    assert workspace.labels.repository.get_redo_change() is None


def test_undo_of_corrupt_snapshot_keeps_its_file(workspace, episode_id):
    for name in "ab":
        workspace.labels.add(name, {episode_id: [(0, 2)]})
    truncate_file(path := max(workspace.store.root.glob("labels/*.json")))
    content = path.read_bytes()

    assert "corrupt" in workspace.labels.undo()
    assert read_labels(workspace) == [("a", "", 2)]
    assert [path.read_bytes() for path in workspace.store.root.glob("labels/*.damaged")] == [content]


def test_cli_merges_only_on_request_and_names_undo_and_redo(workspace, episode_id):
    workspace.labels.add("a", {episode_id: [(0, 2)]}, "first")
    workspace.labels.add("b", {episode_id: [(3, 4)]}, "second")

    assert "--merge" in str(run_labels_command(workspace, "--rename", "b", " a ").exception)
    assert len(read_labels(workspace)) == 2
    assert run_labels_command(workspace, "--rename", "b", "a", "--merge").exit_code == 0
    assert "Undone: merge 'b' into 'a' in Corridor." in run_labels_command(workspace, "--undo").stderr
    result = run_labels_command(workspace, "--redo", "--json")
    assert "Redone: merge 'b' into 'a' in Corridor." in result.stderr
    assert [label["note"] for label in json.loads(result.stdout)["labels"]] == ["first\nsecond"]


@pytest.mark.parametrize("name", ["Life lost", " Episode end ", "Highest value"])
def test_automatic_label_names_are_refused(workspace, episode_id, name):
    workspace.labels.add("a", {episode_id: [(0, 2)]})
    with pytest.raises(VisitorError, match="name of an automatic label"):
        workspace.labels.add(name, {episode_id: [(0, 2)]})
    with pytest.raises(VisitorError, match="name of an automatic label"):
        workspace.labels.edit("a", name)
    assert read_labels(workspace) == [("a", "", 2)]


def test_stored_label_with_an_automatic_name_is_shown_beside_the_automatic_one(workspace, episode_id):
    def get_masks():
        masks = (
            WorkspaceCache(workspace.store).find_embedded_steps("", "").table.get_categories("label").masks
        )
        return {name: mask.nonzero()[0].tolist() for name, mask in masks.items()}

    assert {"Episode start", "Episode end"} <= get_masks().keys() <= set(AUTOMATIC_LABEL_NAMES)
    label = {"name": "Episode end", "steps": {episode_id: [[1, 2]]}}
    workspace.labels.load(json.dumps({"labels": [label]}).encode())
    workspace.labels.add("Episode end", {episode_id: [(2, 3)]})
    workspace.labels.edit("Episode end", note="still editable")

    masks = get_masks()
    assert (masks["Episode end"], masks["Episode end (automatic)"]) == ([1, 2], [5])
