"""Stored arrays and replayed frames support NumPy indexing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices, integer_array_indices

from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_agent_in_process
from rlvisitor.cache.io.chunked_array import ChunkedArray, ChunkWriter
from tests.support.stored_agents import add_stump

ARRAY = np.arange(5000 * 3 * 2).reshape(5000, 3, 2)
ROW_MASK = np.arange(5000) % 1500 == 0


@pytest.fixture(scope="module")
def stored_chunks():
    chunks = {}
    writer = ChunkWriter(ARRAY[0], chunks.__setitem__)
    writer.extend(ARRAY)
    return writer.close(), chunks


@given(
    basic_indices(ARRAY.shape, allow_newaxis=True)
    | integer_array_indices(ARRAY.shape)
    | st.sampled_from(
        [[], [4999, 0, -1], ROW_MASK, (ROW_MASK, 1), ARRAY[..., 0] % 7 == 0, True, (-2, slice(None), [1, 0])]
    )
)
def test_indexing_matches_numpy(stored_chunks, key):
    layout, chunks = stored_chunks
    np.testing.assert_array_equal(ChunkedArray(layout, chunks.__getitem__)[key], ARRAY[key], strict=True)


@pytest.mark.parametrize("key", [5000, [0, -5001], 1.5, "a", (0, 3), ROW_MASK[:-1], (0, 0, 0, 0)])
def test_invalid_index_raises_index_error(stored_chunks, key):
    layout, chunks = stored_chunks
    with pytest.raises(IndexError):
        ChunkedArray(layout, chunks.__getitem__)[key]


def test_slice_reads_only_its_chunks(stored_chunks):
    layout, chunks = stored_chunks
    array = ChunkedArray(layout, {1: chunks[1]}.__getitem__)
    assert array[-3:, 0].tolist() == ARRAY[-3:, 0].tolist()
    assert array.slice_rows(4500, 10)[[-1, 2]].tolist() == ARRAY[[4509, 4502]].tolist()


@pytest.mark.parametrize("draw_now", [False, True])
def test_stored_and_replayed_frames_support_slices(workspace, draw_now):
    options = RecordOptions(episodes=1, max_steps=3, draw_now=draw_now)
    record_agent_in_process(workspace.store, add_stump(workspace), options, trust=False)
    [info] = workspace.agents()[0].episodes
    frames = workspace.episode(info.id).frames
    assert info.has_deferred_frames is not draw_now
    expected = np.stack([frames[step] for step in range(4)])
    for key in (np.s_[:2], np.s_[::-1], np.s_[2:2], [3, -4, 3], np.s_[1:, 300, :, 0]):
        np.testing.assert_array_equal(frames[key], expected[key], strict=True)
