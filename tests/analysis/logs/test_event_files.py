"""Event files give what TensorBoard reads from them, also when truncated or corrupt."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.scalar.metadata import create_summary_metadata
from tensorboard.util.tensor_util import make_tensor_proto

from rlvisitor.analysis.logs import tfrecord
from rlvisitor.analysis.logs.event_files import read_event_file, read_event_hyperparameters
from tests.support.event_files import list_points, make_scalar, write_events, write_scalars

POINTS = [(step, step / 4) for step in range(1, 21)]
RECORD_BYTES = 42


def test_scalars_equal_those_of_event_accumulator(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    numbers = [*np.random.default_rng(0).normal(size=200), 0.0, np.nan, np.inf]
    with SummaryWriter(tmp_path) as writer:
        for index, number in enumerate(numbers):
            writer.add_scalar("train/lösš", number, index % 150 * 10**8)
            writer.add_scalar("tensor", number, index, new_style=True, double_precision=True)
        writer.add_image("frame", np.random.default_rng(0).random((3, 64, 64)))
        writer.add_histogram("weights", np.arange(9))
        writer.add_text("note", "1.5")
    [path] = tmp_path.iterdir()
    expected = EventAccumulator(str(path), size_guidance={"scalars": 0}).Reload().Scalars("train/lösš")
    content = read_event_file(path)
    assert (content.series.keys(), content.problems) == ({"train/lösš", "tensor"}, ())
    np.testing.assert_array_equal(content.series["train/lösš"].steps, [event.step for event in expected])
    np.testing.assert_array_equal(content.series["train/lösš"].values, [event.value for event in expected])
    np.testing.assert_array_equal(content.series["tensor"].values, numbers)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64"])
def test_tensor_scalars_are_read_from_either_field(tmp_path, dtype):
    first, second = (make_tensor_proto(np.array(3, dtype)) for _ in range(2))
    for field, _ in second.ListFields():
        if field.name.endswith("_val"):
            second.ClearField(field.name)
    second.tensor_content = np.array(5, dtype).tobytes()
    summaries = [
        (0, [Summary.Value(tag="x", tensor=first, metadata=create_summary_metadata("", ""))]),
        (1, [Summary.Value(tag="x", tensor=second)]),
        (2, [Summary.Value(tag="vector", tensor=make_tensor_proto(np.ones(2, dtype)))]),
    ]
    series = read_event_file(write_events(tmp_path, summaries)).series
    assert {name: list_points(points) for name, points in series.items()} == {"x": [(0, 3), (1, 5)]}


def test_large_image_is_not_read_unless_scalars_share_its_record(tmp_path, monkeypatch):
    image = Summary.Value(tag="frame", image=Summary.Image(encoded_image_string=bytes(9000)))
    path = write_events(
        tmp_path, [(1, [image]), (2, [image, make_scalar("x", 1)]), (3, [make_scalar("x", 2)])]
    )
    sizes, compute_crc = [], tfrecord.compute_crc32c
    monkeypatch.setattr(tfrecord, "compute_crc32c", lambda data: sizes.append(len(data)) or compute_crc(data))
    assert list_points(read_event_file(path).series["x"]) == [(2, 1), (3, 2)]
    assert sum(size > 9000 for size in sizes) == 1


def test_hyperparameters_of_plugin_and_cleanrl(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    rows = "|env_id|Hopper-v4|\n|seed|1|\n|lr|0.0003|\n|track|False|\n|kl|None|\n|note|" + "a|" * 3000
    with SummaryWriter(tmp_path) as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n" + rows)
        writer.add_hparams({"gamma": 0.99, "layers": 2, "net": "mlp", "sde": False}, {"score": 1})
    assert read_event_hyperparameters(tmp_path.rglob("events*")) == {
        "env_id": "Hopper-v4",
        "seed": 1,
        "lr": 0.0003,
        "track": False,
        "kl": None,
        "note": "a|" * 2999 + "a",
        "gamma": 0.99,
        "layers": 2,
        "net": "mlp",
        "sde": False,
    }


@pytest.fixture(scope="module")
def event_data(tmp_path_factory):
    path = write_scalars(tmp_path_factory.mktemp("events"), POINTS)
    return path.with_name("changed.tfevents"), path.read_bytes()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(removed_count=st.integers(1, RECORD_BYTES * 19), is_resumed=st.booleans())
def test_truncated_file_keeps_complete_records(event_data, removed_count, is_resumed):
    path, data = event_data
    path.write_bytes(data[:-removed_count] + (data if is_resumed else b""))
    content = read_event_file(path)
    expected = POINTS[: len(POINTS) + -removed_count // RECORD_BYTES]
    assert list_points(content.series["loss"]) == expected + (POINTS if is_resumed else [])
    assert is_resumed or not content.problems


@settings(derandomize=True, deadline=None, max_examples=60)
@given(index=st.integers(0, RECORD_BYTES * 20 - 1), mask=st.integers(1, 255))
def test_corrupt_byte_loses_only_its_record(event_data, index, mask):
    path, data = event_data
    data = bytearray(data)
    data[index - RECORD_BYTES * 20] ^= mask
    path.write_bytes(data)
    content = read_event_file(path)
    assert list_points(content.series["loss"]) == [p for p in POINTS if p != POINTS[index // RECORD_BYTES]]
    assert content.problems == (f"{path}: skipped 1 corrupt record.",)
