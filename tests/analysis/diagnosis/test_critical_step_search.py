import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.diagnosis.critical_step import list_candidate_actions, search_last_rescue


def run_search(steps, rescue_steps, pass_size):
    tested_steps = []

    def test_steps(candidates):
        for t in candidates:
            tested_steps.append(t)
            yield t in rescue_steps

    return search_last_rescue(steps, test_steps, pass_size, lambda stride: None), tested_steps


@given(st.integers(0, 50), st.integers(1, 300), st.sets(st.integers(0, 350), max_size=5))
def test_unlimited_search_is_exact(start, length, rescue_steps):
    steps = range(start, start + length)
    t, tested_steps = run_search(steps, rescue_steps, length)
    assert t == max(rescue_steps.intersection(steps), default=None)
    assert len(tested_steps) == len(set(tested_steps))


@given(st.integers(1, 2000), st.floats(0, 1))
def test_limited_search_is_exact_for_a_monotone_curve(length, fraction):
    last_rescue = round(fraction * (length - 1))
    t, tested_steps = run_search(range(length), range(last_rescue + 1), 12)
    assert t == last_rescue
    assert len(tested_steps) < 100


def test_limited_search_finds_late_rescue_that_bisection_misses():
    assert run_search(range(346), {*range(200), 336}, 12)[0] == 336


def test_candidates_respect_masks_and_bounds():
    discrete = ActionSpec(kind="discrete", names=("a", "b", "c"), start=1)
    assert list_candidate_actions(discrete, np.ones(1), 0, np.array([True, False, True])).tolist() == [1, 3]
    unbounded = ActionSpec(kind="continuous", names=("x",), low=(-np.inf,), high=(np.inf,))
    assert list_candidate_actions(unbounded, np.array([[2.0]]), 0, None).ravel().tolist() == [-4, -2, 0, 2, 4]
    humanoid = ActionSpec(kind="continuous", names=("x",) * 17, low=(-0.4,) * 17, high=(0.4,) * 17)
    actions = list_candidate_actions(humanoid, np.full((1, 17), 0.1), 0, None)
    assert actions.shape == (19, 17)
    assert sorted((actions != 0.1).sum(axis=1)) == [1] * 18 + [17]
