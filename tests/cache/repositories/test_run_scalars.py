"""Stored scalars come back exactly, and each point of several sources appears once."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.logs.merging import Segment
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository, SourceMetadata
from rlvisitor.cache.store import Store

POINTS = st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats()), min_size=1, max_size=5)


@pytest.fixture
def repository(tmp_path):
    return RunScalarRepository(Store(tmp_path))


def add_points(repository, key, steps, times=None, directory_name="a", kind="events"):
    segment = times and Segment(
        kind=kind, directory_name=directory_name, start_time=times[0], end_time=times[1]
    )
    series = {"x": ScalarSeries(np.array(steps), np.array(steps) / 2)}
    repository.add_series("run", key, series, SourceMetadata(signature=key, segment=segment))


@settings(derandomize=True, deadline=None, max_examples=15)
@given(points_by_name=st.dictionaries(st.text(max_size=8), POINTS, max_size=3))
def test_source_is_replaced_exactly(tmp_path_factory, points_by_name):
    repository = RunScalarRepository(Store(tmp_path_factory.getbasetemp() / "scalar-round-trip"))
    expected = {
        name: ScalarSeries(*map(np.array, zip(*points, strict=True)))
        for name, points in points_by_name.items()
    }
    repository.add_series("run", "../source", expected)
    assert repository.list_names("run") == sorted(expected)
    for name, series in expected.items():
        assert [*map(bytes, repository.read_series("run", name))] == [*map(bytes, series)]


def test_segments_are_concatenated_and_other_sources_only_extend_them(repository):
    add_points(repository, "resumed", [2, 3, 4], (20, 30))
    add_points(repository, "first", [1, 2, 3], (0, 10))
    add_points(repository, "earlier copy", [1, 2], (0, 5), "moved")
    revision = repository.get_revision()
    add_points(repository, "csv", [2, 3, 4, 5])
    assert repository.read_series("run", "x").steps.tolist() == [1, 2, 3, 2, 3, 4, 5]
    assert repository.get_revision() != revision
    assert repository.read_series("run", "y") is repository.read_series("other", "x") is None


def test_concurrent_writers_of_one_tag_stay_apart(repository):
    add_points(repository, "a", [1, 2], (0, 10), "train")
    add_points(repository, "b", [2], (1, 11), "validation")
    assert repository.list_names("run") == ["x (train)", "x (validation)"]


def test_callback_does_not_double_the_event_file(repository):
    add_points(repository, "a", [1, 2], (0, 10), "PPO_1")
    add_points(repository, "b", [1, 2, 3], (1, 11), "callback", kind="callback")
    assert repository.read_series("run", "x").steps.tolist() == [1, 2, 3]


@pytest.mark.parametrize("index", [5, -1], ids=["header", "values"])
def test_corrupt_source_is_reported_and_skipped(repository, tmp_path, index):
    add_points(repository, "long", [1, 2, 3])
    [path] = tmp_path.glob("runs/run/scalars/*")
    add_points(repository, "short", [1])
    data = bytearray(path.read_bytes())
    data[index] ^= 1
    path.write_bytes(data)
    assert repository.read_series("run", "x").steps.tolist() == [1]
    assert [*repository.read_signatures("run")] == ["short"]
    assert "Record the run again" in Store(tmp_path).corruption_log.list_corrupt_files()[path]
