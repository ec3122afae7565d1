"""Cameras, masks and attributes in the HDF5 files of robomimic and Isaac Lab."""

import json

import h5py
import numpy as np
import pytest

from rlvisitor import VisitorError
from tests.support.lerobot_datasets import draw_number
from tests.support.trajectory_files import describe_episodes, get_warnings

pytestmark = pytest.mark.filterwarnings("ignore::rlvisitor.analysis.importers.summary.ImportNotice")


def draw_numbers(start, count):
    return np.array([draw_number(number, 16, 24) for number in range(start, start + count)])


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "lift.hdf5", "w") as file:
        for number, length in ((0, 3), (2, 2), (10, 4)):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"] = np.full((length, 2), 0.5)
            for group, start in (("obs", 100 * number), ("next_obs", 100 * number + 1)):
                demo[f"{group}/arm/joints"] = np.arange(start, start + 3.0 * length).reshape(length, 3)
                demo[f"{group}/front_image"] = draw_numbers(start, length)
                demo[f"{group}/wrist_image"] = draw_numbers(start + 50, length)
        file["mask/train"] = np.array(["demo_10", "demo_0"], "S")
        file["mask/valid"] = ["demo_2"]
    return tmp_path / "lift.hdf5"


def test_observed_cameras_are_frames_and_are_stored_once(workspace, path):
    [agent] = workspace.import_(path)
    episode = workspace.episode(agent.episodes[1].id)
    assert [part.key for part in episode.parts] == ["arm.joints", "front_image", "wrist_image"]
    assert not episode.info.no_frames_reason
    assert np.array_equal(episode.frames[:], np.concatenate([draw_numbers(200, 3), draw_numbers(250, 3)], 1))
    assert not any(name.startswith(("camera", "frames")) for name in episode.arrays)


def test_cameras_outside_the_state_stay_frames(workspace, path):
    [agent] = workspace.import_(path, state="obs/arm/joints", cameras="wrist_image")
    episode = workspace.episode(agent.episodes[2].id)
    assert [part.key for part in episode.parts] == ["arm.joints"]
    assert np.array_equal(episode.frames[:4], draw_numbers(1050, 4))


def test_state_option_orders_the_parts_and_keeps_the_final_observation(workspace, path):
    [agent] = workspace.import_(path, state="obs/wrist_image,obs/arm/joints")
    episode = workspace.episode(agent.episodes[1].id)
    assert [part.key for part in episode.parts] == ["wrist_image", "arm.joints"]
    assert episode.info.has_final_observation
    assert episode.observations["arm.joints"][-1].tolist() == [204, 205, 206]


def test_masks_are_columns_and_filter_keys(workspace, path):
    workspace.import_(path)
    assert workspace.steps()["info_mask_valid"].tolist() == [0, 0, 0, 1, 1, 0, 0, 0, 0]
    [agent] = workspace.import_(path, filter_key="train")
    assert (agent.spec.run, [info.name for info in agent.episodes]) == ("lift train", ["demo_0", "demo_10"])
    with pytest.raises(VisitorError, match=r"no filter key 'test'. Available keys: train, valid"):
        workspace.import_(path, filter_key="test")


def test_observation_that_one_episode_lacks_is_named(workspace, path):
    with h5py.File(path, "r+") as file:
        del file["data/demo_2/obs/wrist_image"]
    assert "obs/wrist_image was ignored: it is missing, or has another shape, in demo_2" in get_warnings(
        workspace.import_(path)[0]
    ).replace("data/", "")
    with pytest.raises(VisitorError, match=r"obs/wrist_image is missing.*demo_2"):
        workspace.import_(path, state="obs/wrist_image")


def test_isaac_lab_recording(workspace, tmp_path):
    with h5py.File(tmp_path / "dataset.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_name": "Isaac-Lift-v0", "type": 2})
        for number, attributes in enumerate([{"success": True, "seed": 7}, {}, {"success": False}, {}]):
            demo = file.create_group(f"data/demo_{number}")
            demo.attrs.update(attributes)
            demo["initial_state/articulation/robot/joint_position"] = np.zeros((1, 4))
            if number != 1:
                demo["states/articulation/robot/joint_position"] = np.zeros((3, 4))
                demo.update(obs=np.ones((3, 5)), actions=np.eye(3), processed_actions=2 * np.eye(3))
    [agent] = workspace.import_(tmp_path / "dataset.hdf5")
    assert describe_episodes(agent) == [(3, None, "last step")] * 3
    assert [(info.seed, info.ending.reported_success) for info in agent.episodes] == [
        (7, True),
        (None, False),
        (None, None),
    ]
    assert (agent.spec.env.id, agent.spec.observation[0].shape) == ("Isaac-Lift-v0", (5,))
    assert "Skipped for having no steps: data/demo_1" in get_warnings(agent)


@pytest.mark.parametrize("kind", ["link", "virtual", "storage"])
def test_other_files_are_never_read(workspace, path, tmp_path, kind):
    other_path, name = str(tmp_path / "other.hdf5"), "data/demo_0/obs/other"
    with h5py.File(other_path, "w") as file:
        file["values"] = np.ones(3)
    with h5py.File(path, "r+") as file:
        if kind == "link":
            file[name] = h5py.ExternalLink(other_path, "values")
        elif kind == "virtual":
            layout = h5py.VirtualLayout((3,), "f8")
            layout[:] = h5py.VirtualSource(other_path, "values", (3,))
            file.create_virtual_dataset(name, layout)
        else:
            file.create_dataset(name, (3,), "f8", external=[(other_path, 0, 24)])
    with pytest.raises(VisitorError, match=f"{name} is stored in another file"):
        workspace.import_(path)
