"""Writers of LeRobot datasets whose frames show their own row index."""

import json
from concurrent.futures import ThreadPoolExecutor

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FPS = 30
BIT_COUNT = 12
TASKS = ["Pick up the <b>cube</b>", "Open the drawer"]
TOP, WRIST = "observation.images.top", "observation.images.wrist"
# The wrist camera shows the row index plus this.
WRIST_OFFSET = 2048
V2_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
ENCODINGS = {
    # LeRobot's default has a keyframe every two frames.
    "av1": ("libsvtav1", {"g": "2", "crf": "30", "preset": "12", "svtav1-params": "lp=1"}),
    "av1-long": ("libsvtav1", {"g": "24", "crf": "30", "preset": "12", "svtav1-params": "lp=1"}),
    "h264": ("libx264", {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0:threads=1"}),
    "h264-open": (
        "libx264",
        {"x264-params": "keyint=10:scenecut=0:bframes=3:b-adapt=0:open-gop=1:threads=1"},
    ),
}


def draw_number(number, height=64, width=96):
    """Draw the bits of `number` as red stripes."""
    image = np.zeros((height, width, 3), np.uint8)
    image[..., 0] = 255 * (number >> (np.arange(width) * BIT_COUNT // width) & 1)
    return image


def read_number(image):
    columns = ((np.arange(BIT_COUNT) + 0.5) * image.shape[1] / BIT_COUNT).astype(int)
    return int(((image[len(image) // 2, columns, 0] > 127) << np.arange(BIT_COUNT)).sum())


def write_video(path, images, encoding="h264"):
    # As root, SVT-AV1 gives its calling thread real-time priority, which later child processes would inherit.
    with ThreadPoolExecutor(1) as executor:
        executor.submit(_encode_video, path, images, encoding).result()


def _encode_video(path, images, encoding):
    path.parent.mkdir(parents=True, exist_ok=True)
    codec, options = ENCODINGS[encoding]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, FPS, options=options)
        for index, image in enumerate(images):
            if not index:
                stream.cctx.height, stream.cctx.width = image.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


def write_lerobot(
    directory,
    lengths=(7, 20, 13),
    cameras=(TOP,),
    encoding="h264",
    version=3,
    draw_frame=draw_number,
    **columns,
):
    """Write a dataset. In version 3, the last episode has its own video, and the others share one.

    The `encoding` "png" embeds the images in the Parquet file. `columns` adds or replaces columns.
    """
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    starts, rows = np.cumsum(lengths) - lengths, np.arange(sum(lengths))
    steps = rows - starts[episodes]
    is_last = steps == np.array(lengths)[episodes] - 1
    columns = {
        "observation.state": list(np.column_stack([rows, np.sin(steps / 9), episodes]).astype(np.float32)),
        "action": list(np.column_stack([np.cos(steps / 9), steps / 7]).astype(np.float32)),
        "next.reward": is_last.astype(np.float32),
        "next.done": is_last,
        "next.success": is_last & (episodes != 1),
        "timestamp": (steps / FPS).astype(np.float32),
        "frame_index": steps,
        "episode_index": episodes,
        "index": rows,
        "task_index": episodes % 2,
    } | columns
    features = {
        "observation.state": {"dtype": "float32", "names": ["hip", "knee", "toe"]},
        "action": {"dtype": "float32", "names": {"motors": ["p", "q"]}},
    }
    metadata = {"episode_index": range(len(lengths))}
    video_path = V3_VIDEO_PATH if version == 3 else V2_VIDEO_PATH
    for camera in cameras:
        numbers = rows + WRIST_OFFSET * (camera == WRIST)
        features[camera] = {"dtype": "image" if encoding == "png" else "video"}
        if encoding == "png":
            images = (cv2.imencode(".png", draw_frame(number)[..., ::-1])[1] for number in numbers)
            columns[camera] = [{"bytes": image.tobytes(), "path": "frame.png"} for image in images]
            continue
        file_indices = np.arange(len(lengths))
        if version == 3:
            file_indices = (file_indices == max(len(lengths) - 1, 1)).astype(int)
        for index in np.unique(file_indices):
            keys = dict(chunk_index=0, file_index=index, episode_chunk=0, episode_index=index)  # noqa: C408
            images = map(draw_frame, numbers[file_indices[episodes] == index])
            write_video(directory / video_path.format(video_key=camera, **keys), images, encoding)
        metadata |= {
            f"videos/{camera}/chunk_index": [0] * len(lengths),
            f"videos/{camera}/file_index": file_indices,
            f"videos/{camera}/from_timestamp": np.where(file_indices, 0, starts / FPS),
        }
    for name in ("data/chunk-000", "meta/episodes/chunk-000"):
        (directory / name).mkdir(parents=True)
    pq.write_table(pa.table(columns), directory / "data/chunk-000/file-000.parquet")
    if version == 3:
        pq.write_table(pa.table(metadata), directory / "meta/episodes/chunk-000/file-000.parquet")
        tasks = pa.table({"task_index": [1, 0], "__index_level_0__": TASKS[::-1]})
        pq.write_table(tasks, directory / "meta/tasks.parquet")
    else:
        lines = [json.dumps({"task_index": index, "task": task}) for index, task in enumerate(TASKS)]
        (directory / "meta/tasks.jsonl").write_text("\n".join(lines))
    info = {"codebase_version": f"v{version}.0", "fps": FPS, "video_path": video_path, "features": features}
    (directory / "meta/info.json").write_text(json.dumps(info | {"total_episodes": len(lengths)}))
    return directory


def update_info(directory, **fields):
    file = directory / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))
