"""The indexing and replacement of observation features."""

import numpy as np
import pytest

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.feature_replacement import locate_feature, read_feature, replace_feature
from rlvisitor.analysis.core.spaces import ObservationPart


def test_feature_is_replaced_in_every_stacked_frame():
    part, observations = ObservationPart(kind="vector", shape=(2, 4), stack=2), np.arange(8).reshape(1, 2, 4)
    assert read_feature(part, observations, 3).tolist() == [[5, 7]]
    assert replace_feature(part, observations, 3, -1).tolist() == [[[0, 1, 2, 3], [4, -1, 6, -1]]]
    assert observations.min() == 0


@pytest.mark.parametrize(("factors", "expected"), [((3, 4), [8, 11]), ((), [2, 2])])
def test_discrete_state_keeps_its_other_factors(factors, expected):
    part = ObservationPart(kind="discrete", shape=(), categories=(12,), factors=factors)
    assert replace_feature(part, np.array([0, 7]), 0, 2.0).tolist() == expected


def test_feature_indices_skip_images():
    parts = [
        ObservationPart(key="a", kind="vector", shape=(2,)),
        ObservationPart(key="b", kind="image", shape=(1, 8, 8)),
        ObservationPart(key="c", kind="vector", shape=(3,)),
    ]
    assert locate_feature(parts, 2) == (parts[2], 0)
    with pytest.raises(VisitorError, match="feature count 5, got 5"):
        locate_feature(parts, 5)
