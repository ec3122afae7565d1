import io
import json
import zipfile
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from rlvisitor import VisitorError
from tests.support.files import FileCreatingPayload
from tests.support.trajectory_files import describe_episodes

THIRD_PARTY_DIRECTORY = Path(__file__).parents[5] / "shared" / "real"
STATES = np.arange(18.0).reshape(6, 3)
D4RL = {
    "observations": STATES,
    "next_observations": STATES + 0.5,
    "actions": np.linspace(-1, 1, 12).reshape(6, 2),
    "rewards": np.arange(6.0),
    "terminals": np.array([0, 1, 0, 0, 0, 0], bool),
    "timeouts": np.array([0, 0, 0, 0, 1, 0], bool),
}


def write_hdf5(file, **arrays):
    with h5py.File(file, "w") as hdf5_file:
        hdf5_file.update(arrays)


@pytest.mark.parametrize(("name", "write_file"), [("a.npz", np.savez_compressed), ("a.hdf5", write_hdf5)])
def test_import_d4rl(workspace, tmp_path, name, write_file):
    write_file(tmp_path / name, **D4RL, **{"infos/height": np.arange(6), "infos/qpos": STATES})
    [agent] = workspace.import_(tmp_path / name)
    assert describe_episodes(agent) == [(2, 1, "terminated"), (3, 9, "truncated"), (1, 5, "truncated")]
    episode = workspace.episode(agent.episodes[1].id)
    assert episode.observations[:, 0].tolist() == [6, 9, 12, 12.5]
    assert (episode.actions.tolist(), episode.scalars["info_height"].tolist()) == (
        D4RL["actions"][2:5].tolist(),
        [2, 3, 4],
    )


def test_imitation_npz_has_final_observations_and_infers_timeouts(workspace, tmp_path):
    arrays = {
        "obs": np.arange(11.0)[:, None],
        "acts": np.arange(8) % 2,
        "rews": np.ones(8),
        "indices": [3, 5],
    }
    np.savez(tmp_path / "a.npz", **arrays, terminal=[True] * 3, infos=np.array([{}] * 8))
    [agent] = workspace.import_(tmp_path / "a.npz", env="CartPole-v1")
    assert describe_episodes(agent) == [(3, 3, "truncated"), (2, 2, "terminated"), (3, 3, "truncated")]
    assert workspace.episode(agent.episodes[2].id).observations.ravel().tolist() == [7, 8, 9, 10]
    assert agent.spec.action.names == ("LEFT", "RIGHT")


def test_rlhf_blender_value_is_read_from_pickled_infos_without_execution(workspace, tmp_path):
    infos = np.array(
        [{"value": np.float32(t), "payload": FileCreatingPayload(tmp_path / "ran")} for t in range(6)]
    )
    arrays = {"obs": STATES, "actions": np.zeros(6), "rewards": np.ones(6), "dones": np.arange(6) == 5}
    np.savez(
        tmp_path / "a.npz",
        **arrays,
        infos=infos,
        probs=np.empty(0),
        other=np.array(FileCreatingPayload(tmp_path / "ran")),
    )
    [agent] = workspace.import_(tmp_path / "a.npz")
    assert not (tmp_path / "ran").exists()
    assert (describe_episodes(agent), agent.episodes[0].has_final_observation) == (
        [(6, 6, "terminated")],
        False,
    )
    assert workspace.steps()["value"].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("axis", [1, 3])
def test_four_channels_are_a_frame_stack(workspace, tmp_path, axis):
    frames = np.random.default_rng(0).integers(256, size=(9, 20, 24), dtype=np.uint8)
    stacks = np.stack([frames[t : t + 4] for t in range(6)])
    np.savez(
        tmp_path / "a.npz", **{**D4RL, "observations": np.moveaxis(stacks, 1, axis), "next_observations": []}
    )
    [agent] = workspace.import_(tmp_path / "a.npz")
    assert agent.spec.observation[0].stack == 4
    assert np.array_equal(workspace.episode(agent.episodes[1].id).observations[:-1], stacks[2:5])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"rewards": np.ones(5)}, "rewards has 5 rows, but actions has 6"),
        ({"observations": STATES[:4]}, "4 observations for 6 steps in 3 episodes"),
        (
            {"observations": np.array([FileCreatingPayload("ran")] * 6), "next_observations": []},
            "no numeric array is named like observations",
        ),
        ({"actions": np.array([0, 0, np.nan, 0, 0, 0])}, "action in row 2"),
    ],
)
def test_inconsistent_arrays_are_rejected(workspace, tmp_path, overrides, message):
    np.savez(tmp_path / "a.npz", **D4RL | overrides)
    with pytest.raises(VisitorError, match=rf"a\.npz: .*{message}"):
        workspace.import_(tmp_path / "a.npz")


def test_oversized_external_and_corrupt_arrays_are_rejected_before_decoding(workspace, tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"shape": (10**12,), "fortran_order": False, "descr": "<f8"})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("obs.npy", header.getvalue())
    with h5py.File(tmp_path / "b.h5", "w") as hdf5_file:
        hdf5_file.create_dataset("observations", (10**11, 4), "f4", chunks=True)
    with h5py.File(tmp_path / "c.h5", "w") as hdf5_file:
        hdf5_file.create_dataset("observations", (4,), "u1", external=[(tmp_path / "a.npz", 0, 4)])
    (tmp_path / "d.npz").write_bytes(b"PK")
    for name, message in {
        "a.npz": "declares the shape",
        "b.h5": "limit is 4.0 GB",
        "c.h5": "another file",
        "d.npz": "truncated",
    }.items():
        with pytest.raises(VisitorError, match=message):
            workspace.import_(tmp_path / name)


FUEL_INFOS = {"fuel": [0.0, 1.0, 2.0, 3.0]}


@pytest.fixture
def dataset_factory(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def create_dataset(observations, infos=FUEL_INFOS, **options):
        episode_fields = {"seed": 2**63 + 5, "terminations": [False, False, True], "truncations": [False] * 3}
        episode = EpisodeBuffer(
            observations=observations,
            actions=[0, 1, 1],
            rewards=[1.0, 2.0, 3.0],
            infos=infos,
            **episode_fields,
        )
        with pytest.warns(UserWarning):
            minari.create_dataset_from_buffers("walk-v0", [episode, episode], **options)
        return tmp_path / "walk-v0"

    return create_dataset


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_minari_dict_observations_with_jpeg_images(workspace, dataset_factory, data_format):
    observation_space = spaces.Dict(eye=spaces.Box(0, 255, (32, 32, 3), np.uint8), room=spaces.Discrete(5))
    observations = {"eye": np.full((4, 32, 32, 3), 200, np.uint8), "room": np.arange(4)}
    directory = dataset_factory(
        observations,
        observation_space=observation_space,
        action_space=spaces.Discrete(2),
        data_format=data_format,
    )
    [agent] = workspace.import_(directory)
    assert describe_episodes(agent) == [(3, 6, "terminated")] * 2
    episode = workspace.episode(agent.episodes[1].id)
    assert (episode.observations["room"].tolist(), episode.scalars["info_fuel"].tolist()) == (
        [0, 1, 2, 3],
        [1, 2, 3],
    )
    np.testing.assert_allclose(episode.observations["eye"], np.full((4, 3, 32, 32), 200), atol=2)
    assert workspace.import_(directory / "data")[0].id == agent.id


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_keeps_seeds_and_small_images(workspace, dataset_factory, data_format):
    images = np.random.default_rng(0).integers(256, size=(4, 7, 7, 3), dtype=np.uint8)
    space_options = {
        "observation_space": spaces.Box(0, 255, (7, 7, 3), np.uint8),
        "action_space": spaces.Discrete(2),
    }
    [agent] = workspace.import_(dataset_factory(images, data_format=data_format, **space_options))
    assert [info.seed for info in agent.episodes] == [2**63 + 5] * 2
    assert agent.spec.observation[0].kind == "image"
    assert np.array_equal(workspace.episode(agent.episodes[1].id).observations, images.transpose(0, 3, 1, 2))


def test_minari_arrow_keeps_last_step_without_final_observation(workspace, dataset_factory):
    space_options = {"observation_space": spaces.Discrete(3), "action_space": spaces.Discrete(2)}
    [agent] = workspace.import_(
        dataset_factory(np.arange(3), infos=None, data_format="arrow", **space_options)
    )
    assert describe_episodes(agent) == [(3, 6, "terminated")] * 2


def test_minari_without_spaces_does_not_run_entry_point(workspace, dataset_factory):
    directory = dataset_factory(np.zeros((3, 4), np.float32), env=gym.make("CartPole-v1"))
    metadata = json.loads((file := directory / "data" / "metadata.json").read_text())
    metadata["env_spec"] = metadata["env_spec"].replace(
        "gymnasium.envs.classic_control.cartpole:CartPoleEnv", "sys:exit"
    )
    file.write_text(json.dumps({key: value for key, value in metadata.items() if not key.endswith("_space")}))
    [agent] = workspace.import_(directory / "data" / "main_data.hdf5")
    assert (agent.spec.env.id, agent.steps, agent.episodes[0].has_final_observation) == (
        "CartPole-v1",
        6,
        False,
    )


@pytest.mark.skipif(not THIRD_PARTY_DIRECTORY.exists(), reason="needs copies of other projects' trajectories")
@pytest.mark.parametrize(
    ("name", "episode_count", "step_count", "total_return"),
    [
        ("imitation/cartpole.npz", 57, 26_964, 26_964),
        ("rlhfblender/benchmark_0.npz", 1, 501, 125.58),
        ("rlhfblender/benchmark_1.npz", 1, 500, 31.03),
        ("projection-space-explorer/cube10x2_different_origins.csv", 20, 2101, 0),
    ],
)
def test_import_third_party_files(workspace, name, episode_count, step_count, total_return):
    [agent] = workspace.import_(THIRD_PARTY_DIRECTORY / name)
    assert (len(agent.episodes), agent.steps, round(sum(agent.returns), 2)) == (
        episode_count,
        step_count,
        total_return,
    )
