"""Frames of a 640x480 AV1 LeRobot dataset through the player's route, against a PyAV seek for each frame."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.harness import print_result
from rlvisitor import Workspace, create_app
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.components.common.images import encode_jpeg

HEIGHT, WIDTH = 480, 640
EPISODE_LENGTH = 300
REQUEST_COUNT = 300


def measure_rate(read_frame: Callable[[int], bytes], steps: Sequence[int], first_number: int) -> str:
    """Time `read_frame` on `steps`, and verify that each frame shows its own number."""
    from tests.support.lerobot_datasets import read_number

    times = [time.perf_counter()]
    contents = []
    for t in steps:
        contents.append(read_frame(t))
        times.append(time.perf_counter())
    for t, content in zip(steps, contents, strict=True):
        image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
        assert image is not None
        assert read_number(image[: image.shape[1] * HEIGHT // WIDTH]) == first_number + t
    durations = np.diff(times)
    return f"{1 / durations.mean():.0f} frames/s, 95% within {1000 * np.percentile(durations, 95):.1f} ms"


def run_benchmark(
    directory: Path, episode_length: int = EPISODE_LENGTH, request_count: int = REQUEST_COUNT
) -> None:
    import av

    from tests.support.lerobot_datasets import FPS, TOP, WRIST, draw_number, write_lerobot

    rng = np.random.default_rng(0)
    scene = cv2.resize(rng.integers(256, size=(60, 160, 3), dtype=np.uint8), (2 * WIDTH, HEIGHT))
    noise = rng.integers(12, size=(2 * HEIGHT, WIDTH, 3), dtype=np.uint8)

    def draw_frame(number: int) -> Array:
        """Draw a panning texture with sensor noise, which costs a decoder about as much as a camera's."""
        image = cv2.add(scene[:, number % WIDTH :][:, :WIDTH], noise[rng.integers(HEIGHT) :][:HEIGHT])
        image[HEIGHT // 2 - 16 : HEIGHT // 2 + 16] = draw_number(number, 32, WIDTH)
        return image

    orders = {
        "in order": [index % episode_length for index in range(request_count)],
        "at random": rng.integers(episode_length, size=request_count).tolist(),
    }
    lengths = (episode_length, episode_length, 2)
    dataset = write_lerobot(directory / "dataset", lengths, (TOP, WRIST), "av1", draw_frame=draw_frame)
    with av.open(dataset / f"videos/{TOP}/chunk-000/file-000.mp4") as container:
        stream = container.streams.video[0]

        def seek_frame(t: int) -> bytes:
            timestamp = round((episode_length + t) / FPS / stream.time_base)
            container.seek(timestamp, stream=stream)
            frame = next(frame for frame in container.decode(stream) if frame.pts >= timestamp)
            return encode_jpeg(frame.to_ndarray(format="rgb24"))

        for order, steps in orders.items():
            print_result(f"PyAV seek and JPEG, {order}", measure_rate(seek_frame, steps, episode_length))
    for label, cameras in (("1 camera", [TOP]), ("2 cameras", [TOP, WRIST])):
        workspace = Workspace(directory / label)
        start_time = time.perf_counter()
        [agent] = workspace.import_(dataset, cameras=cameras)
        seconds = time.perf_counter() - start_time
        stored_bytes = sum(file.stat().st_size for file in workspace.store.root.rglob("*.zip"))
        video_bytes = sum(
            file.stat().st_size for name in cameras for file in dataset.glob(f"videos/{name}/*/*")
        )
        print_result(
            f"Import, {label}",
            f"{seconds:.2f} s, {stored_bytes / 1e6:.1f} MB for {video_bytes / 1e6:.1f} MB of video",
        )
        client = create_app(workspace.store.root, authorize=lambda: True).server.test_client()
        request_frame = partial(_request_frame, client.get, agent.episodes[1].id)
        request_frame(episode_length)
        for order, steps in orders.items():
            print_result(
                f"Player's route, {label}, {order}", measure_rate(request_frame, steps, episode_length)
            )


def _request_frame(get: Callable[[str], Any], episode_id: str, t: int) -> bytes:
    return bytes(get(f"/media/frame/{episode_id}/{t}.png").data)
