"""A corrupt line of a feedback journal loses only the events that depend on it."""

import json

import numpy as np
import pytest

from rlvisitor import Workspace
from rlvisitor.analysis.core.errors import DamageWarning
from rlvisitor.analysis.envs.builtin_ids import GRIDWORLD_ENV_ID
from rlvisitor.analysis.feedback.online_learner import DisplayInterval
from rlvisitor.app.workflows.feedback.session import FeedbackSession
from rlvisitor.app.workflows.feedback.session_setup import FeedbackSessionOptions, create_session
from rlvisitor.cache.repositories.feedback_sessions import Journal, JournalGap

pytestmark = pytest.mark.filterwarnings("ignore::rlvisitor.analysis.core.errors.DamageWarning")


def open_session(workspace, session_id):
    session = FeedbackSession(workspace.store, session_id, render_frames=False)
    session.replay_journal()
    return session


def get_state(session):
    return (
        session.online_learner.step_count,
        session.episode,
        session.t,
        session.time_step.observation[""].tolist(),
    )


@pytest.fixture
def stored_session(workspace):
    """The id, journal path and journal lines of a session with two episodes and the start of a third."""
    session_id = create_session(
        workspace.store,
        FeedbackSessionOptions(env=GRIDWORLD_ENV_ID, trainer="shortest-path"),
        render_frames=False,
    )
    session = open_session(workspace, session_id)
    with session.transaction():
        while (session.episode, session.t) != (2, 4):
            session.advance()
    path = workspace.store.root / "lessons" / session_id / "journal.jsonl"
    return session_id, path, path.read_bytes().splitlines(keepends=True)


def convert_to_format_2(line):
    event = {key: value for key, value in json.loads(line).items() if key not in ("crc32", "start")}
    return json.dumps(event, separators=(",", ":")).encode() + b"\n"


@pytest.mark.parametrize("is_format_2", [False, True])
def test_session_continues_after_any_corrupt_line(workspace, stored_session, is_format_2):
    session_id, path, lines = stored_session
    expected_state, kinds = (
        get_state(open_session(workspace, session_id)),
        [json.loads(line)["kind"] for line in lines],
    )
    first_end, last_end = (index for index, kind in enumerate(kinds) if kind == "ended")
    lines = [*map(convert_to_format_2, lines)] if is_format_2 else lines
    for index in {0, 1, 2, first_end - 1, first_end, first_end + 1, *range(last_end - 1, len(lines))}:
        path.write_bytes(b"".join([*lines[:index], b"?" + lines[index][1:], *lines[index + 1 :]]))
        with pytest.warns(DamageWarning, match=f"line {index + 1} cannot be read"):
            session = open_session(workspace, session_id)
        if index < last_end or (kinds[index] != "played" and not is_format_2):
            assert get_state(session) == expected_state
        with session.transaction():
            for _ in range(6):
                session.advance()
            # A reset is not an event of the journal.
            if session.t == 0:
                session.advance()
        reopened_session = open_session(workspace, session_id)
        assert get_state(reopened_session) == get_state(session)
        np.testing.assert_array_equal(
            reopened_session.online_learner.learner.weights, session.online_learner.learner.weights
        )


def test_changed_digit_drops_one_event_from_export_and_merge(workspace, stored_session, tmp_path):
    session_id, path, lines = stored_session
    intact = Workspace(tmp_path / "intact")
    intact.merge(workspace)
    expected = workspace.feedback().query("event > 0").drop(columns="event").reset_index(drop=True)
    index = next(index for index, line in enumerate(lines) if b'"feedback"' in line)
    lines[index] = lines[index].replace(b'"time":1', b'"time":2')
    path.write_bytes(b"".join(lines))

    copy = Workspace(tmp_path / "copy")
    assert f"line {index + 1} cannot be read" in copy.merge(workspace).skipped[0]
    assert not intact.merge(workspace).added
    for reader in (workspace, copy):
        with pytest.warns(DamageWarning, match=f"line {index + 1} cannot be read"):
            assert reader.feedback().drop(columns="event").equals(expected)
        assert len(reader.keep(session_id).returns) == 2


def test_corrupt_newline_does_not_hide_feedback(workspace, stored_session):
    session_id, path, lines = stored_session
    path.write_bytes(b"".join([lines[0][:-1], b" ", *lines[1:]]))
    assert Journal(workspace.store, session_id).read_new_events("feedback", "gap")[0] == JournalGap(line=1)


def test_undo_of_lost_feedback_reverts_no_other_feedback(workspace):
    session_id = create_session(
        workspace.store, FeedbackSessionOptions(env=GRIDWORLD_ENV_ID), render_frames=False
    )
    session = open_session(workspace, session_id)
    with session.transaction():
        session.advance()
        session.add_feedback("good", 1, [DisplayInterval(0, 1, 0)])
        session.add_feedback("bad", -1, [DisplayInterval(0, 1, 0)])
        session.undo("undo")
    path = workspace.store.root / "lessons" / session_id / "journal.jsonl"
    path.write_bytes(path.read_bytes().replace(b'"value":-1', b'"value":-2'))
    assert open_session(workspace, session_id).feedback_counts == {1: 1, -1: 0}
