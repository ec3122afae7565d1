"""A stored step never changes, whichever path a second recording of its episode takes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.episode import EpisodeEnd
from rlvisitor.analysis.core.errors import AgentDeletedError, ReplayConflictError, ReplayMismatchError
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs.renderer import FRAMES_DISABLED_REASON
from rlvisitor.app.jobs.requests import RecordRequest
from rlvisitor.app.jobs.tasks import record_episodes
from rlvisitor.app.workflows.recording import stored_agents
from rlvisitor.app.workflows.recording.agent_rollback import roll_back_agents_on_failure
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from rlvisitor.cache.episodes import publisher
from rlvisitor.cache.store import Store
from tests.support import entropy_env
from tests.support.files import snapshot_directory
from tests.support.step_tables import make_agent_spec
from tests.support.stored_agents import add_stump, flip_byte, get_episode_path, snapshot_episodes

# More rows than a chunk holds.
LONG_EPISODE_LENGTH = 5000


def add_agent(workspace):
    return workspace.store.add_agent(
        make_agent_spec(observation=(ObservationPart(kind="vector", shape=(1,)),)), {}
    )


def write_episode(workspace, length, *, changed=None, value=1.0, colour=None, capped=True, clock=0.0):
    """Record s0. `changed` names the field that differs at the second last step."""
    writer = workspace.store.create_episode_writer(add_agent(workspace))
    frame = None if colour is None else np.full((2, 2, 3), colour, np.uint8)
    writer.observe({"": np.zeros(1)}, frame)
    for t in range(length):
        offsets = {changed: 1} if t == length - 2 else {}
        signals = {"value": value, "q_values": np.full(2, value), "info_clock": clock}
        writer.step(offsets.get("actions", 0), offsets.get("rewards", 0), signals)
        writer.observe({"": np.full(1, t + offsets.get("observation", 0.0))}, frame)
    episode_end = EpisodeEnd(not capped, capped, capped, FRAMES_DISABLED_REASON if frame is None else "")
    try:
        return writer.finish("s0", episode_end, seed=0, greedy=True)
    finally:
        writer.discard()


def add_entropy_agent(workspace):
    stump = add_stump(workspace)
    env = EnvConfig(id=entropy_env.ENV_ID, imports=(entropy_env.__name__,))
    agent_spec = workspace.store.read_agent_spec(stump).model_copy(update={"env": env})
    agent = workspace.store.add_agent(agent_spec, workspace.store.read_agent_files(stump))
    workspace.store.delete_agent(stump)
    return agent


@pytest.mark.parametrize("changed", ["observation", "actions", "rewards"])
def test_replay_that_differs_at_one_step_is_rejected(workspace, changed):
    write_episode(workspace, LONG_EPISODE_LENGTH)
    before = snapshot_directory(workspace.store.root)
    with pytest.raises(ReplayMismatchError, match=f"differs in its {changed}"):
        write_episode(workspace, LONG_EPISODE_LENGTH, changed=changed, colour=1)
    assert snapshot_directory(workspace.store.root) == before


def test_extension_keeps_the_stored_signals_and_frames(workspace):
    info = write_episode(workspace, LONG_EPISODE_LENGTH, colour=7, clock=1)
    assert write_episode(
        workspace, LONG_EPISODE_LENGTH + 2, value=1.0001, colour=9, clock=2, capped=False
    ).terminated
    episode = workspace.episode(info.id)
    expected_values = [1.0] * LONG_EPISODE_LENGTH + [1.0001] * 2
    assert episode.scalars["value"].tolist() == episode.arrays["q_values"][:, 0].tolist() == expected_values
    assert episode.scalars["info_clock"].tolist() == [1] * LONG_EPISODE_LENGTH + [2] * 2
    assert episode.frames[:, 0, 0, 0].tolist() == [7] * (LONG_EPISODE_LENGTH + 1) + [9] * 2
    assert episode.observations[1:, 0].tolist() == [*range(LONG_EPISODE_LENGTH + 2)]


def test_replay_adds_frames_and_nothing_else(workspace):
    info = write_episode(workspace, 4)
    arrays = snapshot_episodes(workspace)[info.id][1]
    assert not write_episode(workspace, 4, value=5.0, colour=3).no_frames_reason
    assert snapshot_episodes(workspace)[info.id][1] == arrays | {"frames": bytes([3]) * 5 * 12}


@pytest.mark.parametrize(
    ("stored", "replay", "message"),
    [
        ({"capped": False}, {}, "last step"),
        ({}, {"value": 2.0}, "q_values"),
        ({"colour": 1}, {}, "it has frames"),
    ],
)
def test_longer_replay_cannot_change_the_end_the_policy_or_the_frames(workspace, stored, replay, message):
    write_episode(workspace, 4, **stored)
    expected = snapshot_episodes(workspace)
    with pytest.raises(ReplayConflictError, match=message):
        write_episode(workspace, 6, **replay)
    assert snapshot_episodes(workspace) == expected


def test_one_of_two_concurrent_writers_wins(workspace, monkeypatch):
    add_agent(workspace)
    barrier, flush_files = threading.Barrier(2, timeout=60), publisher.flush_files

    def flush_together(path):
        """Both writers have seen that the episode does not exist."""
        barrier.wait()
        flush_files(path)

    monkeypatch.setattr(publisher, "flush_files", flush_together)
    with ThreadPoolExecutor(2) as pool:
        futures = [
            pool.submit(write_episode, Workspace(workspace.store.root), 4, changed=changed)
            for changed in (None, "rewards")
        ]
    [stored_info] = [
        future.result() for future in futures if not isinstance(future.exception(), ReplayMismatchError)
    ]
    assert workspace.episode(stored_info.id).info == stored_info


def test_file_from_a_cluster_is_verified(workspace, tmp_path):
    remote = Workspace(tmp_path / "remote")
    info, expected = write_episode(workspace, 4), snapshot_episodes(workspace)
    data = remote.store.pop_episode_file(write_episode(remote, 4, changed="actions").id)
    with pytest.raises(ReplayMismatchError):
        workspace.store.add_episode_file(info.id, data)
    with pytest.raises(VisitorError, match="holds"):
        workspace.store.add_episode_file(f"{info.agent}_s1", data)
    assert snapshot_episodes(workspace) == expected


def test_merge_skips_labels_on_episode_with_different_steps(workspace, tmp_path):
    source = Workspace(tmp_path / "source")
    info, expected = write_episode(workspace, 4), snapshot_episodes(workspace)
    write_episode(source, 4, changed="observation")
    source.labels.add("crash", {info.id: [(2, 3)]})
    result = workspace.merge(source)
    assert ("different steps" in result.differences[0], "'crash'" in result.skipped[0]) == (True, True)
    assert (snapshot_episodes(workspace), sum(label.step_count for label in workspace.labels)) == (
        expected,
        0,
    )

    workspace.delete(info.id)
    workspace.merge(source)
    [new_id], [label] = snapshot_episodes(workspace), workspace.labels
    assert (new_id != info.id, label.steps) == (True, {new_id: ((2, 3),)})
    assert workspace.merge(source).summary == "Nothing new."


@pytest.mark.parametrize("deleted", ["id", "agent"])
def test_deleted_id_is_reused_only_for_the_same_trajectory(workspace, deleted):
    info = write_episode(workspace, 4)
    workspace.store.delete_episode(info.id) if deleted == "id" else workspace.store.delete_agent(info.agent)
    other_id = write_episode(workspace, 4, changed="observation").id
    assert [*snapshot_episodes(workspace)] == [other_id] != [info.id]
    workspace.store.delete_episode(other_id)
    assert write_episode(workspace, 4).id == info.id


def test_corrupt_episode_is_not_replaced_by_another_trajectory(workspace):
    info = write_episode(workspace, 4)
    flip_byte(get_episode_path(workspace, info), "actions/0.zst")
    with pytest.raises(ReplayMismatchError, match="is corrupt"):
        write_episode(workspace, 4, changed="actions")


def test_environment_with_its_own_rng_keeps_its_episodes(workspace):
    agent, trusted_workspace = add_entropy_agent(workspace), Workspace(workspace.store.root, trust=True)
    trusted_workspace.record(agent, episodes=1, max_steps=5, workers=1)
    expected = snapshot_episodes(workspace)
    with pytest.warns(match="Discarded 1 replay,.* differs in its observation"):
        [result] = trusted_workspace.record(agent, episodes=2, workers=1)
    assert [info.length for info in result.episodes] == [5, 20]
    assert snapshot_episodes(workspace).items() > expected.items()


def test_record_job_reports_a_discarded_replay(workspace):
    agent = add_entropy_agent(workspace)
    record_agent_in_process(workspace.store, agent, RecordOptions(episodes=1, max_steps=3), trust=True)
    request = RecordRequest(sources=(agent,), options=RecordOptions(episodes=1))
    assert "discarded" in record_episodes(workspace, request, trust=True).message.lower()


def test_environment_that_cannot_render_is_replayed_only_with_draw_now(workspace, monkeypatch):
    agent, calls, record_seed = add_entropy_agent(workspace), [], stored_agents.record_seed
    monkeypatch.setattr(stored_agents, "record_seed", lambda *args: calls.append(args) or record_seed(*args))
    for _ in range(3):
        record_agent_in_process(workspace.store, agent, RecordOptions(episodes=1), trust=True)
    expected = snapshot_episodes(workspace)
    assert len(calls) == 1
    with pytest.warns(match="Discarded 1 replay"):
        record_agent_in_process(workspace.store, agent, RecordOptions(episodes=1, draw_now=True), trust=True)
    assert (len(calls), snapshot_episodes(workspace)) == (2, expected)


def test_live_recording_stores_another_trajectory_as_another_episode(workspace):
    for count in (1, 2):
        before = snapshot_episodes(workspace)
        workspace.record(lambda _: 0, entropy_env.EntropyWalk, episodes=1, max_steps=3, name="live")
        assert (len(snapshot_episodes(workspace)), snapshot_episodes(workspace).items() > before.items()) == (
            count,
            True,
        )


def test_extending_keeps_stored_frames_without_draw_now(workspace):
    agent = add_stump(workspace)
    record_agent_in_process(
        workspace.store, agent, RecordOptions(episodes=1, max_steps=2, draw_now=True), trust=False
    )
    record_agent_in_process(workspace.store, agent, RecordOptions(episodes=1, max_steps=4), trust=False)
    assert len(workspace.episode(f"{agent}_s0-greedy").arrays["frames"]) == 5


@pytest.mark.parametrize("is_shared", [False, True])
def test_interrupted_command_leaves_an_agent_that_another_one_added(workspace, is_shared):
    other = Workspace(workspace.store.root)
    with pytest.raises(KeyboardInterrupt), roll_back_agents_on_failure(workspace.store) as added:
        added.append(add_stump(workspace))
        if is_shared:
            add_stump(other)
        raise KeyboardInterrupt
    assert len(workspace.agents()) == is_shared


def test_agent_added_by_two_commands_at_once_survives_a_rollback(workspace):
    def list_agents():
        yield make_agent_spec(), {}, ()
        # The other command publishes the same agent first.
        Store(workspace.store.root).add_agent(make_agent_spec(), {})

    [agent] = workspace.store.add_agents(list_agents())
    Store(workspace.store.root).roll_back_agent(agent)
    assert workspace.store.has_agent(agent)


def test_deleting_an_agent_while_it_records_is_reported(workspace):
    agent = add_stump(workspace)

    def delete_agent(message, _fraction):
        if message.startswith("Recorded 1 "):
            Store(workspace.store.root).delete_agent(agent)

    workspace.progress = delete_agent
    with pytest.raises(AgentDeletedError, match=f"{agent} was deleted while it was being recorded"):
        workspace.record(agent, episodes=2000, frames=False, workers=1)
    assert [*workspace.store.root.glob("agents/*")] == []


def test_deleting_an_agent_during_an_episode_is_reported(workspace):
    def delete_agent(_observation):
        for agent in workspace.store.load_catalog().agents:
            workspace.store.delete_agent(agent.id)
        return 0

    with pytest.raises(AgentDeletedError):
        workspace.record(delete_agent, entropy_env.EntropyWalk, episodes=1, max_steps=3)
    assert [*workspace.store.root.glob("agents/*")] == []


@pytest.mark.parametrize("target_state", ["stored", "deleted", "recorded later"])
@pytest.mark.parametrize("changed", [None, "observation"])
def test_merged_label_on_a_deleted_episode_names_only_the_same_trajectory(
    workspace, tmp_path, target_state, changed
):
    source = Workspace(tmp_path / "source")
    info = write_episode(source, 4, changed=changed)
    source.labels.add("crash", {info.id: [(2, 3)]})
    source.store.delete_episode(info.id)
    if target_state != "recorded later":
        write_episode(workspace, 4)
    if target_state == "deleted":
        workspace.store.delete_episode(info.id)

    workspace.merge(source)

    stored_id, [label] = write_episode(workspace, 4).id, workspace.labels
    assert (stored_id in label.steps) == (changed is None)
    assert workspace.merge(source).summary == "Nothing new."
