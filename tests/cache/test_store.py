"""Storing and reading agents and episodes."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rlvisitor import VisitorError
from rlvisitor.analysis.core.episode import EpisodeEnd
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.episodes import reader
from rlvisitor.cache.io import chunked_array
from rlvisitor.cache.io.corruption import open_zip
from rlvisitor.cache.store import Store
from tests.support.files import snapshot_directory
from tests.support.step_tables import make_agent_spec
from tests.support.stored_agents import flip_byte


def write_episode(store, agent, observations, label="s0", signals=None):
    writer = store.create_episode_writer(agent)
    writer.observe({"": observations[0]})
    for t, observation in enumerate(observations[1:]):
        writer.step(t % 2, t, signals[t] if signals else {})
        writer.observe({"": observation})
    return writer.finish(label, EpisodeEnd(True, False), seed=0, greedy=True).id


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "workspace")


@given(
    st.data(), arrays(st.sampled_from(["u1", "i8", "f2", "f4", "?"]), array_shapes(max_dims=3, max_side=40))
)
def test_chunked_array_round_trips_any_rows(data, array):
    chunks_by_index = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunked_array, "CHUNK_BYTES", 1)
        writer = chunked_array.ChunkWriter(np.asarray(array[0]), chunks_by_index.__setitem__)
    for row in array:
        writer.append(row)
    stored_array = chunked_array.ChunkedArray(writer.close(), chunks_by_index.__getitem__)
    rows = np.array(data.draw(st.lists(st.integers(0, len(array) - 1))), int)
    assert np.asarray(stored_array).tobytes() == array.tobytes()
    assert stored_array.take(rows).tobytes() == array[rows].tobytes()
    assert stored_array[-1].tobytes() == array[-1].tobytes()


@given(st.lists(st.booleans(), min_size=1, max_size=20), st.sampled_from([1, 3]))
def test_frame_stacks_round_trip_across_restarts(tmp_path_factory, restarts, channels):
    rng = np.random.default_rng(0)
    stacks = [rng.integers(0, 256, (4 * channels, 5, 6), np.uint8)]
    for restart in restarts:
        older_frames = np.zeros_like(stacks[-1][channels:]) if restart else stacks[-1][channels:]
        stacks.append(np.concatenate([older_frames, rng.integers(0, 256, (channels, 5, 6), np.uint8)]))
    store = Store(tmp_path_factory.mktemp("stacks"))
    part = ObservationPart(kind="image", shape=stacks[0].shape, stack=4)
    episode = store.open_episode(
        write_episode(store, store.add_agent(make_agent_spec(observation=(part,)), {}), stacks)
    )
    assert np.array_equal(episode.observations, stacks)
    assert np.array_equal(episode.read_states(np.arange(len(stacks)))[""], np.array(stacks)[:, -channels:])
    assert len(episode.arrays["observation"]) <= 4 + len(restarts) + 3 * sum(restarts)


def test_missing_scalar_signal_is_nan(store):
    episode = write_episode(
        store, store.add_agent(make_agent_spec(), {}), np.zeros((4, 2)), signals=[{}, {"info_won": 1.0}, {}]
    )
    assert np.array_equal(
        store.open_episode(episode).scalars["info_won"], [np.nan, 1, np.nan], equal_nan=True
    )


def test_opening_and_unfinished_episode_leave_no_files(store):
    assert store.load_catalog().agents == ()
    assert not store.root.exists()
    agent = store.add_agent(make_agent_spec(), {"weights": b"1"})
    before = snapshot_directory(store.root)
    writer = store.create_episode_writer(agent)
    writer.observe({"": np.zeros(2)})
    assert store.load_catalog().get_agent(agent).episodes == ()
    writer.discard()
    assert snapshot_directory(store.root) == before


def test_agents_are_listed_by_run_then_in_training_order(store):
    for run, step in [("b", 300), ("a", 5), ("b", 20), ("b", 1000)]:
        store.add_agent(make_agent_spec(str(step), run=run, training_step=step), {})
    assert [agent.spec.name for agent in store.load_catalog().agents] == ["20", "300", "1000", "5"]


def test_revision_changes_with_every_write(store):
    revisions = [store.get_revision()]
    agent = store.add_agent(make_agent_spec(), {})
    revisions.append(store.get_revision())
    episode = write_episode(store, agent, np.zeros((3, 2)))
    revisions += [store.get_revision()]
    assert store.get_revision() == revisions[-1]
    store.delete_episode(episode)
    assert len({*revisions, store.get_revision()}) == 4


def test_catalog_reports_corrupt_episode_and_lists_the_rest(store):
    agent = store.add_agent(make_agent_spec(), {})
    intact_id, _ = (write_episode(store, agent, np.zeros((3, 2)), label) for label in ("s0", "s1"))
    file = store.root / "agents" / agent / "episodes" / "s1.zip"
    file.write_bytes(file.read_bytes()[:100])
    catalog = store.load_catalog()
    assert [episode.id for episode in catalog.get_agent(agent).episodes] == [intact_id]
    assert "s1.zip is corrupt" in catalog.load_errors[0]


def test_newer_format_is_rejected_unchanged(store):
    store.add_agent(make_agent_spec(), {})
    (store.root / "workspace.json").write_text(json.dumps({"rlvisitor_format": 99, "more": 1}))
    before = snapshot_directory(store.root)
    with pytest.raises(VisitorError, match=r"format 99.*Upgrade"):
        Store(store.root)
    assert snapshot_directory(store.root) == before


@pytest.mark.parametrize("name", ["agents", "results/trainings"])
def test_directory_with_reserved_subdirectory_is_rejected(tmp_path, name):
    (tmp_path / name).mkdir(parents=True)
    with pytest.raises(VisitorError, match=f"not a workspace.*'{name}'"):
        Store(tmp_path)


def test_directory_with_unrelated_results_can_become_a_workspace(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "scores.json").write_text("[1]")
    agent_id = Store(tmp_path).add_agent(make_agent_spec(), {})
    catalog = Store(tmp_path).load_catalog()
    assert ([agent.id for agent in catalog.agents], [*catalog.load_errors]) == ([agent_id], [])
    assert (tmp_path / "results" / "scores.json").read_text() == "[1]"


@pytest.mark.parametrize("name", ["..", "../maps", "", "a/b", "x_../../y"])
def test_ids_cannot_name_other_paths(store, name):
    store.add_agent(make_agent_spec(), {})
    before = snapshot_directory(store.root)
    for delete in (store.delete_agent, store.delete_episode):
        with pytest.raises(VisitorError, match="has no"):
            delete(name)
    assert snapshot_directory(store.root) == before


def read_with_new_store(root):
    """Return the step columns as a new process reads them, and the number of episode files opened."""
    store, opened_paths = Store(root), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "open_zip", lambda path: opened_paths.append(path) or open_zip(path))
        table = read_step_table(store, store.load_catalog().agents)
    columns_by_episode = {
        steps.info: {key: part.tolist() for key, part in steps.stored_columns.items()}
        for steps in table.episodes
    }
    return columns_by_episode, len(set(opened_paths))


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(["write", "delete", "flip"]), st.integers(0, 11)), max_size=5))
def test_index_and_column_cache_track_episode_files(tmp_path_factory, changes):
    store, rng = Store(tmp_path_factory.mktemp("cached")), np.random.default_rng(0)
    agent = store.add_agent(make_agent_spec(observation=(ObservationPart(kind="vector", shape=(2,)),)), {})

    def replace_episode(seed):
        # Bypass the store. The new file has the same length and return, but different states.
        (store.root / "agents" / agent / "episodes" / f"s{seed}.zip").unlink(missing_ok=True)
        write_episode(store, agent, rng.random((4, 2)), f"s{seed}", [{f"info_{seed % 3}": seed}] * 3)

    for seed in range(10):
        replace_episode(seed)
    first_result = read_with_new_store(store.root)
    assert first_result[1] == 10
    assert read_with_new_store(store.root) == (first_result[0], 0)
    for change, seed in changes:
        if change == "write":
            replace_episode(seed)
        elif change == "delete":
            (store.root / "agents" / agent / "episodes" / f"s{seed}.zip").unlink(missing_ok=True)
        else:
            flip_byte(sorted(store.root.glob("derived/*/*"))[seed % 2])
        columns_by_episode = read_with_new_store(store.root)[0]
    if changes:
        shutil.rmtree(store.root / "derived")
        assert columns_by_episode == read_with_new_store(store.root)[0]
