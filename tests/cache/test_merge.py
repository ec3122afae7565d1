"""Merging adds every kind of record once, keeps the target's data, and never changes the source."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from rlvisitor import VisitorError, Workspace
from rlvisitor.app.cli.main import cli
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from rlvisitor.cache.repositories.feedback_sessions import (
    ActionsEvent,
    FeedbackSessionRepository,
    FeedbackSessionSpec,
    Journal,
)
from tests.support.files import snapshot_directory
from tests.support.step_tables import make_agent_spec
from tests.support.stored_agents import (
    add_stump,
    flip_byte,
    get_episode_path,
    snapshot_episodes,
    truncate_file,
)


def record_stump(workspace, **options):
    record_agent_in_process(workspace.store, add_stump(workspace), RecordOptions(**options), trust=False)
    return workspace.store.load_catalog().get_agent(add_stump(workspace))


def append_actions(workspace, *actions):
    journal = Journal(workspace.store, "lesson-a")
    journal.read_new_events()
    journal.append([ActionsEvent(actions=(action,)) for action in actions])


def list_session_actions(workspace):
    specs = FeedbackSessionRepository(workspace.store).list_specs()
    return sorted(
        [event.actions[0] for event in Journal(workspace.store, spec.id).read_new_events()] for spec in specs
    )


@pytest.fixture
def source(tmp_path):
    """A workspace with every kind of record, and a bundle of three episodes."""
    source = Workspace(tmp_path / "other")
    agent = record_stump(source, episodes=3)
    source.describe(agent.id, "Leans.", ["small"])
    source.labels.add("start", {agent.episodes[0].id: [(0, 2)]}, "theirs ")
    source.embed(method="pca")
    source.outcomes("swm", rollouts=2, horizon=3)
    session = FeedbackSessionSpec(id="lesson-a", title="A", options={}, agent=make_agent_spec())
    FeedbackSessionRepository(source.store).add(
        session, {"centres": np.ones(2)}, [ActionsEvent(actions=(0,))]
    )
    rows = "".join(f"{episode},{t},1,1\n" for episode in range(3) for t in range(4))
    (tmp_path / "log.csv").write_text(f"episode,state,action,reward\n{rows}")
    source.import_(tmp_path / "log.csv")
    return source


def test_merge_is_complete_idempotent_and_leaves_source_unchanged(workspace, source):
    source.delete(source.agents()[1].episodes[1].id)
    before = snapshot_directory(source.store.root)
    result = workspace.merge(source)
    counts = {"agent": 2, "episode": 5, "note": 1, "map": 1, "outcome set": 1, "lesson": 1, "label": 1}
    assert (result.added, result.differences, result.skipped) == (counts, [], [])
    # Comparing two journals takes their lock.
    (workspace.store.root / "lessons" / "lesson-a" / "journal.lock").touch()
    after = snapshot_directory(workspace.store.root)
    assert workspace.merge(source).summary == "Nothing new."
    assert (snapshot_directory(workspace.store.root), snapshot_directory(source.store.root)) == (
        after,
        before,
    )

    assert (workspace.agents(), snapshot_episodes(workspace)) == (source.agents(), snapshot_episodes(source))
    assert workspace.steps().equals(source.steps())
    assert (workspace.outcome_sets(), list_session_actions(workspace)) == (source.outcome_sets(), [[0]])
    assert len(record_stump(workspace, episodes=4).episodes) == 4


def test_merge_keeps_target_data(workspace, source, tmp_path):
    agent = record_stump(workspace, episodes=1, max_steps=5)
    workspace.describe(agent.id, "Mine.", ["old"])
    workspace.labels.add("start", {agent.episodes[0].id: [(3, 4)]}, "ours")
    latest = workspace.embed(method="pca")
    [imported_agent] = workspace.import_(tmp_path / "log.csv")
    workspace.delete(imported_agent.episodes[0].id)
    source.delete(imported_agent.episodes[1].id)
    source.embed(env="CartPole-v1", method="pca")
    existing_episodes = snapshot_episodes(workspace)

    result = workspace.merge(source)
    assert [
        episode_id for episode_id in snapshot_episodes(workspace) if episode_id not in existing_episodes
    ] == [f"{agent.id}_s{seed}-greedy" for seed in (1, 2)]
    # The source's episode verifies against the five stored steps, and so extends them.
    extended_id = agent.episodes[0].id
    assert (
        snapshot_episodes(workspace).items()
        >= (existing_episodes | {extended_id: snapshot_episodes(source)[extended_id]}).items()
    )
    assert ["deleted in the source" in difference for difference in result.differences] == [True]
    notes, [label] = workspace.agents()[0].notes, workspace.labels
    assert (notes.description, notes.tags) == ("Mine.\n\nLeans.", ("old", "small"))
    assert (label.note, label.step_count, workspace.maps()[0].id) == ("ours\ntheirs", 3, latest.id)
    assert not workspace.merge(source).added


def test_merge_extends_continued_session_and_copies_diverged_one(workspace, source):
    workspace.merge(source)
    append_actions(source, 1)
    workspace.merge(source)
    assert list_session_actions(workspace) == [[0, 1]]
    append_actions(workspace, 2)
    assert not workspace.merge(source).added
    append_actions(source, 3)
    assert "continued in both" in workspace.merge(source).differences[0]
    append_actions(source, 4)
    workspace.merge(source)
    source.merge(workspace)
    assert list_session_actions(workspace) == list_session_actions(source) == [[0, 1, 2], [0, 1, 3, 4]]


def test_merge_skips_corrupt_files_and_later_merge_adds_them(workspace, source, tmp_path):
    root, agent = source.store.root, source.agents()[0]
    shutil.copytree(root, tmp_path / "intact")
    flipped, *truncated = (
        get_episode_path(source, agent.episodes[0]),
        get_episode_path(source, agent.episodes[1]),
        *(next(root.glob(pattern)) for pattern in ("*/*/files/*", "maps/*", "labels/0*", "lessons/*/*.npz")),
    )
    flip_byte(flipped, "observation/0.zst")
    for path in truncated:
        truncate_file(path)
    before = snapshot_directory(root)
    result = workspace.merge(source)
    assert [sum(str(path) in message for message in result.skipped) for path in (flipped, *truncated)] == [
        1
    ] * 6
    assert (
        result.added["episode"],
        workspace.store.load_catalog().load_errors,
        snapshot_directory(root),
    ) == (4, (), before)
    assert workspace.merge(tmp_path / "intact").skipped == []
    assert len(record_stump(workspace, episodes=4).episodes) == 4


@pytest.mark.parametrize(
    "pattern",
    ["agents", "*/run*/episodes/s0*", "*/run*/files/*", "*/*/notes.json", "labels/0*", "lessons/*/j*"],
)
def test_merge_does_not_follow_symlink_out_of_source(workspace, source, tmp_path, pattern):
    [link] = source.store.root.glob(pattern)
    link.symlink_to(link.rename(tmp_path / "outside"))
    [skipped_entry] = workspace.merge(source).skipped
    assert f"{link} is a symbolic link" in skipped_entry
    assert not (workspace.store.root / link.relative_to(source.store.root)).exists()


def test_merge_command_reads_format_1_without_changing_it(workspace, tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "data" / "format-1.zip").extractall(
        format_1_root := tmp_path / "old"
    )
    before = snapshot_directory(format_1_root)
    result = CliRunner().invoke(
        cli, ["merge", str(format_1_root), "--workspace", str(workspace.store.root), "--json"]
    )
    added_counts = {"agent": 2, "episode": 3, "note": 1, "map": 1, "label": 1}
    assert json.loads(result.stdout) == {"added": added_counts, "differences": [], "skipped": []}
    assert (snapshot_episodes(workspace), snapshot_directory(format_1_root)) == (
        snapshot_episodes(Workspace(format_1_root)),
        before,
    )


def test_merge_rejects_itself_newer_format_and_non_workspace(workspace, tmp_path):
    with pytest.raises(VisitorError, match="not a workspace"):
        workspace.merge(tmp_path)
    (tmp_path / "workspace.json").write_text('{"rlvisitor_format": 4}')
    with pytest.raises(VisitorError, match="has format 4"):
        workspace.merge(tmp_path)
    assert not workspace.store.root.exists()
    add_stump(workspace)
    (tmp_path / "alias").symlink_to(workspace.store.root)
    with pytest.raises(VisitorError, match="itself"):
        workspace.merge(tmp_path / "alias")
