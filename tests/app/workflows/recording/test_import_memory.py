"""An import's memory scales with the data that it uses, not the decoded size of the file."""

import tracemalloc
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core import row_stream
from rlvisitor.analysis.importers import column_parsing, parquet_files, time_axis
from rlvisitor.analysis.importers.base import MAX_BYTES, ImportOptions, check_limit
from rlvisitor.analysis.importers.table_files import read_source_table
from tests.support.trajectory_files import get_lengths, write_arrays

pytestmark = pytest.mark.filterwarnings("ignore::rlvisitor.analysis.importers.summary.ImportNotice")


def measure_peak_bytes(workspace, path):
    tracemalloc.start()
    try:
        workspace.import_(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", [".hdf5", ".npz"])
def test_memory_does_not_grow_with_a_file_of_images(workspace, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(row_stream, "BLOCK_BYTES", 1 << 20)
    peaks = []
    for step_count in (200, 1000):
        images = np.zeros((step_count, 96, 128, 3), np.uint8)
        arrays = {"observations": images, "next_observations": images, "rewards": np.ones(step_count)}
        peaks.append(measure_peak_bytes(workspace, write_arrays(tmp_path / f"{step_count}{suffix}", arrays)))
    assert peaks[1] < min(peaks[0] + (2 << 20), images.nbytes / 2)


@pytest.mark.parametrize("block_bytes", [1, 5000, 9000])
@pytest.mark.parametrize("final_layout", ["none", "next", "appended", "time-major"])
def test_block_size_does_not_change_what_is_stored(tmp_path, monkeypatch, block_bytes, final_layout):
    frames = np.random.default_rng(0).integers(256, size=(20, 16, 20), dtype=np.uint8)
    stacks = np.stack([frames[step : step + 4] for step in range(16)])
    arrays = {"obs": stacks[:12], "rewards": np.arange(12.0), "dones": np.isin(np.arange(12), [2, 3, 11])}
    arrays |= {"next": {"next_obs": stacks[1:13]}, "appended": {"obs": stacks[:15]}}.get(final_layout, {})
    options = {}
    if final_layout == "time-major":
        arrays = {name: rows.reshape(4, 3, *rows.shape[1:]) for name, rows in arrays.items()}
        options = {"time_axis": 0}
    path = write_arrays(tmp_path / "data.npz", arrays)

    def read_episodes(name):
        workspace = Workspace(tmp_path / name)
        [agent] = workspace.import_(path, **options)
        return [(info, workspace.episode(info.id).observations.tolist()) for info in agent.episodes]

    expected = read_episodes("single block")
    monkeypatch.setattr(row_stream, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(time_axis, "TRANSPOSE_BYTES", 2 * block_bytes + 1000)
    assert read_episodes("several blocks") == expected


def test_non_finite_values_are_counted_in_every_block(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(row_stream, "BLOCK_BYTES", 16)
    arrays = {"obs": [0, np.nan, 0, np.inf, np.nan], "dones": [0, 0, 1, 0, 1]}
    [agent] = workspace.import_(write_arrays(tmp_path / "data.h5", arrays))
    assert [info.non_finite_count for info in agent.episodes] == [1, 2]


def test_unused_dataset_is_not_read(workspace, tmp_path):
    path = write_arrays(tmp_path / "data.h5", {"obs": np.zeros((1000, 3))})
    with h5py.File(path, "r+") as file:
        file.create_dataset("infos/render", (1000, 480, 640, 3), np.uint8, chunks=True)
    assert measure_peak_bytes(workspace, path) < 50 << 20


def test_image_in_some_pickled_infos_is_not_filled_in_for_every_step(workspace, tmp_path):
    dones = np.arange(2000) % 1000 == 999
    infos = np.array(
        [{"terminal_observation": np.zeros((4, 84, 84), "u1")} if done else {} for done in dones]
    )
    path = write_arrays(tmp_path / "data.npz", {"obs": np.zeros((2000, 4)), "dones": dones, "infos": infos})
    assert measure_peak_bytes(workspace, path) < 50 << 20
    assert get_lengths(workspace.agents()[0]) == [1000, 1000]


def test_pickle_with_a_huge_memo_index_is_rejected_before_loading(workspace, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive, archive.open("infos.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "|O", "fortran_order": False, "shape": (1,)})
        member.write(b"\x80\x02Nr" + (1 << 27).to_bytes(4, "little") + b".")
    with pytest.raises(VisitorError, match="pickle"):
        workspace.import_(tmp_path / "data.npz")


def test_repeated_text_and_unused_images_in_parquet_are_not_decoded(workspace, tmp_path, monkeypatch):
    row_count, prompts = 20_000, ["b " * 1000, "a " * 1000]
    columns = {
        "episode": np.arange(row_count) // 1000,
        "obs": np.zeros(row_count),
        "prompt": pa.DictionaryArray.from_arrays(np.arange(row_count, dtype="i4") % 2, prompts),
        "image": [{"bytes": b"x" * 200}] * row_count,
    }
    pq.write_table(
        pa.table(columns), path := tmp_path / "log.parquet", store_schema=False, row_group_size=7000
    )
    assert read_source_table(path, ImportOptions()).table.nbytes < 1 << 20
    # Decoding the text would now raise.
    monkeypatch.setattr(column_parsing, "MAX_TEXT_GROWTH_BYTES", 1 << 20)
    [agent] = workspace.import_(path)
    assert agent.spec.text_categories == {"text_prompt": tuple(prompts)}
    assert workspace.episode(agent.episodes[7].id).scalars["text_prompt"][:3].tolist() == [0, 1, 0]
    with pytest.raises(VisitorError, match="'prompt', once the repeated text is decoded"):
        workspace.import_(path, reward="prompt")


def test_parquet_columns_without_a_role_are_neither_read_nor_counted(workspace, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(100, 3000), dtype=np.uint8)
    columns = {
        "episode": [b"a"] * 50 + [b"b"] * 50,
        "obs": np.zeros(100),
        "speed": [[0.5]] * 100,
        "png": [row.tobytes() for row in pixels],
        "camera": [{"bytes": row.tobytes()} for row in pixels],
        "render": list(pixels),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "log.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(parquet_files, "MAX_BYTES", 20_000)
        assert read_source_table(path, ImportOptions()).table.nbytes < 20_000
        [agent] = workspace.import_(path)
    assert {"Also stored: speed", "Ignored: png, camera, render"} <= set(agent.spec.pipeline)
    assert get_lengths(agent) == [50, 50]
    monkeypatch.setattr(parquet_files, "BATCH_VALUES", 21_000)
    [agent] = workspace.import_(path, state="render")
    assert np.array_equal(workspace.episode(agent.episodes[1].id).observations[:-1], pixels[50:])


@pytest.mark.parametrize(
    ("size", "limit", "expected"),
    [
        (MAX_BYTES + 1, MAX_BYTES, "4,294,967,297 bytes, and the limit is 4,294,967,296 bytes"),
        (5 << 30, MAX_BYTES, "5.0 GB, and the limit is 4.0 GB"),
        (520 << 20, 512 << 20, "520.0 MB, and the limit is 512.0 MB"),
    ],
)
def test_limit_message_shows_distinct_sizes(size, limit, expected):
    with pytest.raises(VisitorError, match=expected):
        check_limit(size, limit, "bytes")
