import pickle
from collections import OrderedDict

import cloudpickle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rlvisitor import VisitorError
from rlvisitor.analysis.core.safe_pickle import PickledGlobal, PickledObject, read_pickle
from tests.support.files import FileCreatingPayload

builtin_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner).map(OrderedDict)
    ),
    max_leaves=10,
)


@given(builtin_values, st.integers(3, 5))
def test_read_pickle_round_trips_builtin_values(value, protocol):
    assert read_pickle(pickle.dumps(value, protocol)) == value


@given(
    arrays(st.sampled_from(["u1", ">i4", "f4", "f8", "?"]), array_shapes(min_dims=0)),
    st.integers(3, 5),
    st.data(),
)
def test_read_pickle_round_trips_arrays(array, protocol, data):
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    np.testing.assert_array_equal(read_pickle(pickle.dumps(array, protocol)), array)


def test_read_pickle_never_calls_or_imports(tmp_path):
    marker_file = tmp_path / "ran"
    pickle_bytes = cloudpickle.dumps(
        [
            FileCreatingPayload(marker_file),
            np.array([FileCreatingPayload(marker_file)]),
            lambda: marker_file.touch(),
            np.linalg.norm,
        ]
    )
    call, objects, code, function = read_pickle(pickle_bytes)
    assert not marker_file.exists()
    assert (call.name, call.arguments) == ("open", (str(marker_file), "w"))
    assert objects == [call]
    assert code == PickledObject("", (), None)
    assert function == PickledGlobal("numpy.linalg.norm")
    assert read_pickle(b"cno_such_module\nThing\n.") == PickledGlobal("no_such_module.Thing")


@given(st.integers(0, 150))
def test_read_pickle_rejects_truncated_data(length):
    with pytest.raises(VisitorError, match="pickle"):
        read_pickle(pickle.dumps({"bounds": np.arange(20.0)})[:length])


def test_read_pickle_rejects_exponential_expansion():
    value = [0]
    for _ in range(60):
        value = [value, value]
    with pytest.raises(VisitorError, match="more than"):
        read_pickle(pickle.dumps(value))


def test_read_pickle_round_trips_transposed_images():
    images = np.arange(120, dtype=np.uint8).reshape(2, 4, 5, 3).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(read_pickle(cloudpickle.dumps(images)), images)
