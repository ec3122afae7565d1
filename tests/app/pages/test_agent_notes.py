"""The route that saves an agent's description and tags while they are typed."""

import pytest

from rlvisitor import create_app
from tests.support.envs import Corridor, move_right

TOKEN = "a-token-for-the-test-client"


@pytest.fixture
def agent(workspace):
    return workspace.record(move_right, Corridor(3), episodes=1)[0]


def create_saver(workspace, agent, **settings):
    client = create_app(workspace.store.root, token=TOKEN, **settings).server.test_client()

    def save_notes(field, text, *base_texts):
        body = {"field": field, "text": text, "base_texts": base_texts}
        return client.post(
            f"/media/notes/{agent.id}", json=body, headers={"Authorization": f"Bearer {TOKEN}"}
        ).json

    return save_notes


def test_late_request_does_not_overwrite_newer_text(workspace, agent):
    save_notes = create_saver(workspace, agent)
    assert save_notes("description", "first second", "", "first") == {"error": None}
    assert save_notes("description", "first", "")["stored_text"] == "first second"
    assert workspace.agents()[0].notes.description == "first second"


def test_tags_are_compared_after_parsing(workspace, agent):
    workspace.describe(agent, tags=["lr=1,000"])
    save_notes = create_saver(workspace, agent)
    assert save_notes("tags", "a, ", "lr=1,000") == save_notes("tags", "a, b,a", "a, ") == {"error": None}
    assert workspace.agents()[0].notes.tags == ("a", "b")


@pytest.mark.parametrize(
    ("field", "text", "read_only", "expected_error"),
    [
        ("description", "text", True, "read-only"),
        ("description", "x" * 10_001, False, "at most 10000"),
        ("authors", "text", False, "field"),
    ],
    ids=["read-only", "too-long", "unknown-field"],
)
def test_rejected_request_changes_nothing(workspace, agent, field, text, read_only, expected_error):
    assert expected_error in create_saver(workspace, agent, read_only=read_only)(field, text, "")["error"]
    assert workspace.agents()[0].notes == agent.notes
