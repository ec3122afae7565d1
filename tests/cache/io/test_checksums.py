"""Durable records have checksums, and the format version is upgraded before the first one is written."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.catalog import AgentNotes
from rlvisitor.analysis.core.errors import CorruptFileError
from rlvisitor.cache.io.checksums import add_checksum, encode_record, strip_checksum
from rlvisitor.cache.io.corruption import read_record
from rlvisitor.cache.repositories.feedback_sessions import (
    FeedbackSessionRepository,
    FeedbackSessionSpec,
    Journal,
    PolicySavedEvent,
)
from rlvisitor.cache.repositories.results import ResultRepository
from tests.support.interruption import record_episodes
from tests.support.step_tables import make_agent_spec
from tests.support.stored_agents import add_stump


@given(st.dictionaries(st.text(), st.text() | st.integers()), st.sampled_from([None, 1]))
def test_checksum_keeps_the_json_valid_and_its_bytes_recoverable(content, indent):
    data = json.dumps(content, indent=indent).encode()
    assert json.loads(add_checksum(data)).keys() == {*content, "crc32"}
    assert strip_checksum(add_checksum(data)) == strip_checksum(data) == data


def test_every_flipped_bit_is_detected(tmp_path):
    data, path = encode_record(AgentNotes(description="lr 0.001", tags=("a",))), tmp_path / "notes.json"
    for index in range(len(data)):
        for bit in range(8):
            path.write_bytes(data[:index] + bytes([data[index] ^ 1 << bit]) + data[index + 1 :])
            with pytest.raises(CorruptFileError):
                read_record(path, AgentNotes)


@pytest.mark.parametrize(
    ("pattern", "read"),
    [
        ("agents/*/agent.json", Workspace.agents),
        ("agents/*/notes.json", Workspace.agents),
        (
            "agents/*/files/tree.json",
            lambda workspace: workspace.store.read_agent_files(workspace.agents()[0].id),
        ),
        ("maps/*.json", Workspace.maps),
        ("outcomes/*.json", Workspace.outcome_sets),
        ("lessons/*/lesson.json", Workspace.lessons),
        ("labels/*.json", lambda workspace: [*workspace.labels]),
    ],
)
@pytest.mark.filterwarnings("ignore::rlvisitor.analysis.core.errors.DamageWarning")
def test_changed_digit_is_reported(workspace, tmp_path, pattern, read):
    source = Workspace(tmp_path / "source")
    record_episodes(source, 0, 1, 20)
    [agent] = source.agents()
    source.describe(agent.id, "run 2")
    source.labels.add("start", {agent.episodes[0].id: [(0, 2)]})
    source.embed(method="pca")
    source.outcomes("swm", rollouts=2, horizon=2)
    FeedbackSessionRepository(source.store).add(
        FeedbackSessionSpec(title="A", options={}, agent=make_agent_spec()), {}
    )
    workspace.merge(source)
    for root in (source.store.root, workspace.store.root):
        [path] = root.glob(pattern)
        path.write_text(re.sub("2", "3", path.read_text(encoding="utf-8"), count=1), encoding="utf-8")
        reopened_workspace = Workspace(root)
        try:
            read(reopened_workspace)
            messages = reopened_workspace.store.load_catalog().load_errors
        except VisitorError as error:
            messages = [str(error)]
        assert any(f"{path} is corrupt" in message for message in messages)


def append_event(fixture):
    journal = Journal(fixture.workspace.store, fixture.expected["lessons"][0]["id"])
    journal.read_new_events()
    journal.append([PolicySavedEvent(agent="a")])


def add_episode(fixture):
    store, info = fixture.workspace.store, fixture.get_agent("sb3").episodes[0]
    [path] = store.root.glob(f"agents/{info.agent}/episodes/{info.id.partition('_')[2]}.zip")
    data = path.read_bytes()
    path.unlink()
    store.add_episode_file(info.id, data)


@pytest.mark.parametrize(
    "write",
    [
        lambda fixture: fixture.workspace.describe(fixture.get_agent("sb3").id, "new"),
        lambda fixture: fixture.workspace.store.write_agent_file(
            fixture.get_agent("sb3").id, "a.json", b"{}"
        ),
        lambda fixture: fixture.workspace.delete(fixture.get_agent("sb3").episodes[0].id),
        lambda fixture: fixture.workspace.labels.add(
            "a", {fixture.get_agent("sb3").episodes[0].id: [(0, 1)]}
        ),
        lambda fixture: ResultRepository.for_policy_searches(fixture.workspace.store).write_record(
            "a.json", AgentNotes()
        ),
        lambda fixture: add_stump(fixture.workspace),
        append_event,
        add_episode,
    ],
)
def test_write_upgrades_the_format_version(format_2, write):
    manifest = format_2.workspace.store.root / "workspace.json"
    format_2.workspace.agents()
    assert json.loads(manifest.read_text()) == {"rlvisitor_format": 2}
    write(format_2)
    assert json.loads(manifest.read_text()) == {"rlvisitor_format": 3}


def test_writing_notes_keeps_the_corrupt_file(workspace):
    agent = add_stump(workspace)
    workspace.describe(agent, "Seed 2 took a week.")
    [path] = workspace.store.root.glob("agents/*/notes.json")
    path.write_bytes(corrupt_content := path.read_bytes().replace(b"Seed 2", b"Seed 3"))

    workspace.describe(agent, tags=["best"])

    assert workspace.agents()[0].notes.tags == ("best",)
    assert [backup.read_bytes() for backup in path.parent.glob("*.damaged")] == [corrupt_content]
