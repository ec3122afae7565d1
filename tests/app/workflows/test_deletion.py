"""Deleting lists what depends on the item, and leaves a working default map."""

import json
import shutil

import pytest
import torch
from typer.testing import CliRunner

from rlvisitor import VisitorError
from rlvisitor.analysis.core.selection import SelectionQuery
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from tests.support.envs import Corridor, move_right, move_with_q_values


def list_effects(dependants):
    return [(dependant.kind, dependant.id, dependant.is_harmed) for dependant in dependants]


def get_default_embedding(workspace, env=""):
    return WorkspaceCache(workspace.store).find_embedded_steps(env, "").embedding


@pytest.fixture
def annotated_agent(workspace):
    agent, other = (workspace.record(move_right, Corridor(6), episodes=2, name=name)[0] for name in "ab")
    steps = {agent.episodes[0].id: [(0, 2)], agent.episodes[1].id: [(0, 1)], other.episodes[0].id: [(0, 4)]}
    workspace.labels.add("stuck", steps, "a note")
    workspace.labels.add("unrelated", {other.episodes[0].id: [(0, 1)]})
    workspace.describe(agent, "Took a week to train.", ["best", "v2"])
    return agent


def test_python_delete_returns_and_warns_of_dependants(workspace, annotated_agent):
    expected_messages = [
        'The description of a is deleted with it: "Took a week to train."',
        "The tags of a are deleted with it: best, v2",
        "Label 'stuck' has 3 of its 7 steps in the deleted episodes. The label and its note stay.",
    ]
    dry_run_result = workspace.delete(annotated_agent, dry_run=True)
    assert [dependant.message for dependant in dry_run_result] == expected_messages
    assert len(workspace.agents()) == 2

    with pytest.warns(UserWarning) as warning_records:
        assert workspace.delete(annotated_agent) == dry_run_result
    assert [str(warning.message) for warning in warning_records] == expected_messages
    assert [agent.title for agent in workspace.agents()] == ["b"]
    assert [label.note for label in workspace.labels] == ["a note", ""]


def test_cli_delete_prints_dependants(workspace, annotated_agent):
    def run_delete(*options):
        arguments = ["delete", annotated_agent.id, "--workspace", str(workspace.store.root), *options]
        return CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout

    result = json.loads(run_delete("--dry-run", "--json"))
    assert result["deleted"] is None
    assert [dependant["kind"] for dependant in result["dependants"]] == ["notes", "notes", "label"]
    output = run_delete()
    assert output.startswith(f"Deleted {annotated_agent.id}.")
    assert "Took a week to train." in output and "'stuck'" in output
    assert len(workspace.agents()) == 1


def test_episode_dependants_are_its_labels_and_the_maps_fitted_on_it(workspace, annotated_agent):
    embedding = workspace.embed(method="pca")
    dependants = workspace.delete(annotated_agent.episodes[1], dry_run=True)
    assert list_effects(dependants) == [("label", "stuck", True), ("map", embedding.id, False)]
    assert "1 of its 7 steps" in dependants[0].message


def test_deleting_the_default_map_names_its_replacement(workspace, annotated_agent):
    older, latest = workspace.embed(method="columns", x="obs_0", y="obs_1"), workspace.embed(method="pca")
    assert workspace.delete(older, dry_run=True) == []
    assert list_effects(workspace.delete(latest)) == [("map", older.id, False)]
    assert get_default_embedding(workspace).id == older.id
    assert "no other map" in workspace.delete(older)[0].message


@pytest.mark.parametrize("item_id", ["missing", "missing_s0", "../agents"])
def test_dry_run_rejects_unknown_id(workspace, annotated_agent, item_id):
    with pytest.raises(VisitorError, match="The workspace has no"):
        workspace.delete(item_id, dry_run=True)


def test_dependants_include_generator_sessions_and_copies(format_2):
    workspace = format_2.workspace
    image_agent, copy = format_2.get_agent("image"), format_2.get_agent("corrected")
    assert ("generator", image_agent.id, True) in list_effects(workspace.delete(image_agent, dry_run=True))

    [correction] = [session for session in workspace.lessons() if session.agent == copy.id]
    [original] = [agent for agent in workspace.agents() if agent.id in copy.spec.pipeline[-1]]
    effects = list_effects(workspace.delete(original, dry_run=True))
    assert {("lesson", correction.id, True), ("agent", copy.id, False)} <= set(effects)
    assert list_effects(workspace.delete(correction, dry_run=True)) == [("agent", copy.id, False)]


def test_dependants_include_session_started_from_agent(workspace):
    first = workspace.teach("Gridworld", episodes=1)
    second = workspace.teach(start=first.agent, episodes=1)
    assert list_effects(workspace.delete(first.agent, dry_run=True)) == [
        ("lesson", second.id, True),
        ("lesson", first.id, False),
        ("agent", second.agent, False),
    ]


@pytest.fixture
def encoder(workspace):
    network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    [encoder] = workspace.record(network, "CartPole-v1", episodes=1, frames=False, outputs="q_values")
    workspace.record(move_right, "CartPole-v1", episodes=2, frames=False)
    return encoder


@pytest.mark.filterwarnings("ignore:.*becomes unavailable")
def test_lasso_keeps_its_steps_when_its_map_becomes_unavailable(workspace, encoder):
    workspace.embed(method="pca")
    activation_embedding = workspace.embed(source="activations", method="pca")
    steps = workspace.steps().query("agent != @encoder.id")
    boundary = float(steps["x"].sort_values().iloc[4:6].mean())
    lasso = (-1e3, -1e3, boundary, -1e3, boundary, 1e3, -1e3, 1e3)
    workspace.delete(encoder)

    embedded_steps = WorkspaceCache(workspace.store).find_embedded_steps("", activation_embedding.id)
    selected = embedded_steps.select(
        SelectionQuery(lasso=lasso, lasso_embedding_id=activation_embedding.id)
    ).highlighted
    assert embedded_steps.embedding.id != activation_embedding.id
    assert selected.tolist() == (steps["x"] < boundary).tolist()


@pytest.mark.parametrize("has_other_map", [True, False])
def test_default_map_and_report_fall_back_when_the_encoder_is_deleted(
    workspace, encoder, tmp_path, has_other_map
):
    other_embedding = workspace.embed(method="pca") if has_other_map else None
    activation_embedding = workspace.embed(source="activations", method="pca")
    with pytest.warns(UserWarning, match="PCA of activations.*needs the deleted network"):
        workspace.delete(encoder)
    shutil.rmtree(workspace.store.root / "derived")

    workspace.report(tmp_path / "report.html")

    assert 'id="figure-0"' in (tmp_path / "report.html").read_text(encoding="utf-8")
    for embedding_id in ("", activation_embedding.id):
        embedded_steps = WorkspaceCache(workspace.store).find_embedded_steps("", embedding_id)
        assert (embedded_steps.embedding.settings.source, embedded_steps.pending_episode_count) == (
            "observations",
            0,
        )
        assert other_embedding is None or embedded_steps.embedding.id == other_embedding.id
    assert workspace.steps()["x"].notna().all()


def test_default_map_falls_back_when_its_column_is_deleted(workspace):
    workspace.record(move_right, Corridor(6), episodes=1)
    [critic] = workspace.record(move_with_q_values, Corridor(6), episodes=1)
    older, latest = workspace.embed(method="pca"), workspace.embed(method="columns", x="t", y="q_gap")
    assert get_default_embedding(workspace).id == latest.id

    with pytest.warns(UserWarning, match="needs the deleted columns"):
        workspace.delete(critic)
    assert get_default_embedding(workspace).id == older.id
