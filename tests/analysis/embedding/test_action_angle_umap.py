import numpy as np
import pytest

from rlvisitor import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.embedding.action_angle_umap import (
    compute_action_directions,
    compute_target_directions,
)
from tests.support.action_angles import compute_angular_error

SQRT_HALF = 0.5**0.5


def make_discrete_spec(*names, start=0):
    return ActionSpec(kind="discrete", names=names, start=start)


def test_action_directions_from_names_or_unit_circle():
    directions = compute_action_directions(
        make_discrete_spec("NOOP", "UPLEFTFIRE", "south", "PICK UP", "RIGHT ENGINE")
    )
    np.testing.assert_allclose(directions, [[0, 0], [-SQRT_HALF, SQRT_HALF], [0, -1], [0, 0], [1, 0]])
    np.testing.assert_allclose(
        compute_action_directions(make_discrete_spec(*"abcd")), [[1, 0], [0, 1], [-1, 0], [0, -1]], atol=1e-9
    )


def test_target_directions_zero_at_last_step():
    assert compute_target_directions(
        np.array([5, 6, 6]), make_discrete_spec("LEFT", "RIGHT", start=5)
    ).tolist() == [
        [-1, 0],
        [1, 0],
        [0, 0],
    ]


def test_target_directions_continuous_actions():
    spec_1d = ActionSpec(kind="continuous", names=("gas",), low=(0,), high=(1,))
    assert compute_target_directions(np.array([0.1, 0.9, 0.9]), spec_1d).tolist() == [[-1, 0], [1, 0], [0, 0]]
    spec_3d = ActionSpec(kind="continuous", names=tuple("abc"), low=(-1,) * 3, high=(1,) * 3)
    with pytest.raises(VisitorError, match="one or two dimensions"):
        compute_target_directions(np.zeros((4, 3)), spec_3d)


def test_angular_error_wraps_angles_and_skips_zero_length_steps():
    west = np.tile([-1.0, 0], (4, 1))
    assert compute_angular_error(np.array([[0, 0], [-1, 0.01], [-1, 0.01], [-2, 0]]), west) == pytest.approx(
        0, abs=1e-3
    )
    assert compute_angular_error(np.array([[0, 0], [1, 0], [1, 1], [1, 1]]), west) == pytest.approx(1.5)
