"""A LeRobot dataset's frames show their row index, so every test can tell which frame it got."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from rlvisitor import VisitorError, Workspace, create_app
from rlvisitor.app.context.permissions import Permissions
from rlvisitor.app.settings import Settings
from rlvisitor.cache.episodes import camera_frames, camera_packets
from tests.support.lerobot_datasets import (
    TASKS,
    TOP,
    WRIST,
    WRIST_OFFSET,
    draw_number,
    read_number,
    update_info,
    write_lerobot,
    write_video,
)
from tests.support.trajectory_files import describe_episodes, get_warnings

pytestmark = pytest.mark.filterwarnings("ignore::rlvisitor.analysis.importers.summary.ImportNotice")

LAST_VIDEO = f"videos/{TOP}/chunk-000/file-001.mp4"


@pytest.fixture
def dataset(tmp_path):
    return write_lerobot(tmp_path / "arm")


def assert_frames_match_rows(workspace, agent, camera=TOP, offset=0):
    """Read every frame in order and then shuffled. The state's first feature is the row index."""
    for info in agent.episodes:
        episode = workspace.episode(info.id)
        steps = [*range(len(episode) + 1), *np.random.default_rng(0).permutation(len(episode) + 1)]
        expected_numbers = episode.observations[steps, 0] + offset
        assert [read_number(episode.cameras[camera][t]) for t in steps] == expected_numbers.tolist()


@pytest.mark.parametrize(
    ("encoding", "version"),
    [("av1", 3), ("av1-long", 3), ("h264", 3), ("h264-open", 3), ("png", 3), ("av1", 2), ("h264", 2)],
)
def test_each_row_has_its_own_frame_without_the_dataset(workspace, tmp_path, monkeypatch, encoding, version):
    monkeypatch.setattr(camera_packets, "CHUNK_BYTES", 300)
    monkeypatch.setattr(camera_frames, "MAX_RECENT_FRAMES", 2)
    dataset = write_lerobot(tmp_path / "arm", encoding=encoding, version=version)
    [agent] = workspace.import_(dataset)
    shutil.rmtree(dataset)
    assert describe_episodes(agent) == [(length, 1, "terminated") for length in (7, 20, 13)]
    assert_frames_match_rows(workspace, agent)
    assert workspace.steps()["text_task"].tolist() == [TASKS[0]] * 7 + [TASKS[1]] * 20 + [TASKS[0]] * 13


def test_names_outcomes_and_task_queries(workspace, dataset):
    [agent] = workspace.import_(dataset)
    assert (agent.spec.observation[0].names, agent.spec.action.names) == (("hip", "knee", "toe"), ("p", "q"))
    assert [info.ending.reported_success for info in agent.episodes] == [True, False, True]
    assert len(workspace.steps(query=f"text_task == {TASKS[1]!r}")) == 20
    assert f"Cameras: {TOP}" in agent.spec.pipeline
    assert get_warnings(agent) == ""


@pytest.mark.parametrize("encoding", ["h264-open", "png"])
def test_shuffled_subset_of_rows_keeps_its_frames(workspace, tmp_path, encoding):
    dataset = write_lerobot(tmp_path / "arm", (23, 21, 30, 5), encoding=encoding)
    file = dataset / "data/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(file).take(np.random.default_rng(0).permutation(np.arange(44, 74))), file)
    [agent] = workspace.import_(dataset)
    assert_frames_match_rows(workspace, agent)
    assert "have 1 episode, but meta/info.json counts 4" in get_warnings(agent)


def test_videos_of_one_camera_may_differ_in_codec(workspace, dataset):
    write_video(dataset / LAST_VIDEO, map(draw_number, range(27, 40)), "av1")
    assert_frames_match_rows(workspace, workspace.import_(dataset)[0])


def test_concurrent_requests_get_their_own_frames(workspace, dataset):
    episode = workspace.episode(workspace.import_(dataset)[0].episodes[1].id)
    steps = np.random.default_rng(0).integers(20, size=100)
    with ThreadPoolExecutor(4) as executor:
        assert [*map(read_number, executor.map(episode.frames.__getitem__, steps))] == (steps + 7).tolist()


def test_several_cameras_form_a_grid_and_can_be_selected(workspace, tmp_path):
    dataset = write_lerobot(tmp_path / "arm", cameras=(TOP, WRIST))
    [agent] = workspace.import_(dataset)
    frame = workspace.episode(agent.episodes[1].id).frames[3]
    assert [*map(read_number, np.vsplit(frame, 2))] == [10, WRIST_OFFSET + 10]
    [agent] = workspace.import_(dataset, cameras="wrist")
    assert workspace.episode(agent.episodes[1].id).frames.shape == (21, 64, 96, 3)
    assert_frames_match_rows(workspace, agent, WRIST, WRIST_OFFSET)
    with pytest.raises(VisitorError, match=f"no camera is named 'side'.*{TOP}, {WRIST}"):
        workspace.import_(dataset, cameras="side")


def test_observation_keeps_its_parts_and_can_include_a_camera(workspace, tmp_path):
    velocities = list(np.ones((40, 3), np.float32))
    dataset = write_lerobot(tmp_path / "arm", **{"observation.velocity": velocities})
    motors = {"names": ["hip", "knee", "toe"]}
    features = {"observation.state": motors, "observation.velocity": motors, TOP: {"dtype": "video"}}
    update_info(dataset, features=features)
    [agent] = workspace.import_(dataset)
    assert [(part.key, part.names[0]) for part in agent.spec.observation] == [
        ("observation.state", "state hip"),
        ("observation.velocity", "velocity hip"),
    ]
    assert workspace.episode(agent.episodes[1].id).observations["observation.state"][2, 0] == 9
    for state in ([TOP, "observation.velocity", "observation.state"], [TOP]):
        [agent] = workspace.import_(dataset, state=state)
        observations = workspace.episode(agent.episodes[1].id).observations
        assert [*observations] == state
        assert read_number(observations[TOP][2].transpose(1, 2, 0)) == 9


def test_merge_delete_clip_and_repeated_import(workspace, dataset, tmp_path):
    [agent] = workspace.import_(dataset)
    assert workspace.import_(dataset)[0].id == agent.id
    workspace.delete(agent.episodes[0].id)
    (target := Workspace(tmp_path / "target")).merge(workspace.store.root)
    workspace.delete(agent.id)
    assert not [*workspace.store.root.rglob("*.zip")]
    [merged_agent] = target.agents()
    assert len(merged_agent.episodes) == 2
    assert_frames_match_rows(target, merged_agent)
    assert target.clip(agent.episodes[1].id, tmp_path / "clip.gif", 2, 6) == 4
    with Image.open(tmp_path / "clip.gif") as clip:
        assert read_number(np.array(clip.convert("RGB"))) == 9


def test_other_videos_make_another_agent(workspace, dataset):
    [agent] = workspace.import_(dataset)
    write_video(dataset / LAST_VIDEO, map(draw_number, range(13)))
    assert workspace.import_(dataset)[0].id != agent.id


@pytest.mark.parametrize(("size", "mimetype"), [((64, 96), "image/png"), ((240, 320), "image/jpeg")])
def test_player_route_serves_frames(workspace, tmp_path, size, mimetype):
    dataset = write_lerobot(tmp_path / "arm", (3, 4, 1), draw_frame=lambda number: draw_number(number, *size))
    [agent] = workspace.import_(dataset)
    client = create_app(workspace.store.root, authorize=lambda: True).server.test_client()
    response = client.get(f"/media/frame/{agent.episodes[1].id}/2.png")
    assert response.mimetype == mimetype
    assert read_number(cv2.imdecode(np.frombuffer(response.data, np.uint8), cv2.IMREAD_COLOR_RGB)) == 5


def test_missing_pyav_gives_the_install_line(workspace, dataset, monkeypatch):
    [agent] = workspace.import_(dataset)
    monkeypatch.setitem(sys.modules, "av", None)
    for action in (
        lambda: workspace.import_(dataset),
        lambda: workspace.episode(agent.episodes[0].id).frames[0],
    ):
        with pytest.raises(VisitorError, match=r"pip install .rlvisitor\[lerobot\]"):
            action()
    assert workspace.import_(dataset, cameras="none")[0].episodes[0].no_frames_reason


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("../outside.mp4", "inside the dataset's directory"),
        ("videos\\..\\..\\outside.mp4", "inside the dataset's directory"),
        ("{outside}", "unknown key 'outside'"),
        ("{video_key.__class__}.mp4", "is missing"),
        ("meta/info.json", "must give an .mp4 file"),
        (None, "inside the dataset's directory"),
    ],
)
def test_video_path_cannot_leave_the_dataset(workspace, dataset, tmp_path, template, message):
    write_video(tmp_path / "outside.mp4", map(draw_number, range(40)))
    update_info(dataset, video_path=template or str(tmp_path / "outside.mp4"))
    with pytest.raises(VisitorError, match=message):
        workspace.import_(dataset)


def test_page_cannot_follow_a_linked_video_out_of_its_directories(dataset, tmp_path):
    (dataset / LAST_VIDEO).rename(tmp_path / "outside.mp4")
    (dataset / LAST_VIDEO).symlink_to(tmp_path / "outside.mp4")
    permissions = Permissions(Settings(folders=[dataset]), tmp_path / "workspace", tmp_path / "uploads")
    with pytest.raises(VisitorError, match="resolves outside"):
        permissions.resolve_path(str(dataset))
    # Hugging Face's cache consists of links, which the command follows.
    assert Workspace(tmp_path / "workspace").import_(dataset)


def replace_table(file, **columns):
    pq.write_table(pa.table(columns), file)


@pytest.mark.parametrize(
    ("corrupt_dataset", "message"),
    [
        (lambda path: (path / LAST_VIDEO).unlink(), "file-001.mp4 is missing.*--cameras none"),
        (
            lambda path: (path / LAST_VIDEO).write_text("ffconcat version 1.0\nfile file-000.mp4"),
            "not an MP4",
        ),
        (lambda path: write_video(path / LAST_VIDEO, map(draw_number, range(5))), "episode 2 needs a frame"),
        (lambda path: write_video(path / LAST_VIDEO, [draw_number(0, 32, 48)]), "is 48x32, but .* 96x64"),
        (lambda path: shutil.rmtree(path / "meta/episodes"), "does not locate episode 0"),
        (lambda path: shutil.rmtree(path / "data"), "no Parquet file"),
        (lambda path: replace_table(path / "meta/tasks.parquet", task_index=[0], task=["a"]), "task_index 1"),
        (
            lambda path: replace_table(path / "meta/episodes/chunk-000/file-000.parquet", episode_index=[0]),
            f"no column 'videos/{TOP}/chunk_index'",
        ),
        (lambda path: update_info(path, fps="fast"), "not valid LeRobot metadata .fps"),
        (lambda path: update_info(path, codebase_version="v4.0"), "only v2 and v3"),
    ],
)
def test_invalid_dataset_is_rejected_with_its_cause(workspace, dataset, corrupt_dataset, message):
    corrupt_dataset(dataset)
    with pytest.raises(VisitorError, match=message):
        workspace.import_(dataset)
    assert not workspace.store.load_catalog().agents


def test_dropped_last_frame_is_reported(workspace, dataset):
    write_video(dataset / LAST_VIDEO, map(draw_number, range(27, 39)))
    assert "lacks the frame of 1 step" in get_warnings(workspace.import_(dataset)[0])


def test_invalid_embedded_image_is_named(workspace, tmp_path):
    dataset = write_lerobot(tmp_path / "arm", encoding="png")
    file = dataset / "data/chunk-000/file-000.parquet"
    columns = pq.read_table(file).to_pydict()
    columns[TOP][30]["bytes"] = None
    replace_table(file, **columns)
    with pytest.raises(VisitorError, match=f"{TOP} in row 31 .* is not an embedded image"):
        workspace.import_(dataset)
    assert not workspace.store.load_catalog().agents
