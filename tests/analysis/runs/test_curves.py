import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.runs.curves import (
    build_curve,
    compute_band,
    drop_superseded,
    select_thinned_indices,
    smooth_values,
    split_at_resumes,
)

logged_values = st.floats(-1e6, 1e6) | st.sampled_from([nan, inf, -inf])
weights = st.sampled_from([0.0, 0.3, 0.6, 0.999])


def make_series(steps, values):
    return ScalarSeries(np.array(steps, np.int64), np.array(values, np.float64))


any_series = st.lists(st.tuples(st.integers(0, 50), logged_values), max_size=80).map(
    lambda points: make_series([step for step, _ in points], [value for _, value in points])
)


def test_smoothing_is_debiased_and_skips_non_finite_values():
    smoothed_values = smooth_values(np.array([3, 6, nan, inf, 0]), 0.5)
    assert_allclose(smoothed_values, [3, (6 + 1.5) / 1.5, nan, inf, (3 + 0.75) / 1.75])


def test_smoothing_keeps_a_constant_exactly():
    assert (smooth_values(np.full(5000, 0.1), 0.97) == 0.1).all()


@given(st.lists(logged_values, max_size=200), weights)
def test_smoothing_equals_the_recurrence(values, weight):
    expected, average, count = [], 0.0, 0
    for value in values:
        if np.isfinite(value):
            average, count = weight * average + (1 - weight) * value, count + 1
        expected.append(average / (1 - weight**count) if np.isfinite(value) else value)
    assert_allclose(smooth_values(np.array(values), weight), expected, atol=1e-5)


@pytest.mark.parametrize("weight", [-0.1, 1, nan])
def test_invalid_smoothing_weight_is_rejected(weight):
    with pytest.raises(VisitorError, match="smoothing weight"):
        smooth_values(np.ones(2), weight)


def test_thinning_keeps_every_isolated_spike():
    values = np.random.default_rng(0).normal(size=100_003)
    spikes = [1, 30_000, 60_000, 100_001]
    values[spikes], values[500] = [50, -60, 70, -80], nan
    indices = select_thinned_indices(values, 100)
    assert {0, *spikes, 100_002} <= {*indices} and len(indices) <= 100 and 500 not in indices


@given(any_series, weights, st.integers(16, 40))
def test_curve_keeps_extremes_and_never_joins_a_resume(series, weight, max_points):
    curve, full_curve = build_curve(series, weight, max_points), build_curve(series, weight, 1000)
    is_point = ~np.isnan(curve.values)
    assert is_point.sum() <= max_points
    assert_array_equal(
        full_curve.values[~np.isnan(full_curve.values)], series.values[np.isfinite(series.values)]
    )
    assert (np.diff(curve.steps)[is_point[1:] & is_point[:-1]] >= 0).all()
    if is_point.any():
        for thinned, full in zip(curve[1:], full_curve[1:], strict=True):
            assert (np.nanmin(thinned), np.nanmax(thinned)) == (np.nanmin(full), np.nanmax(full))


def test_curve_breaks_at_a_resume_and_at_nan():
    curve = build_curve(make_series([0, 10, 20, 15, 25, 35], [3, 6, 5, 100, nan, 103]), 0.5)
    assert curve.steps.tolist() == [0, 10, 20, 20, 15, 15, 35]
    assert_array_equal(curve.values, [3, 6, 5, nan, 100, nan, 103])
    assert_allclose(curve.smoothed_values, [3, 5, 5, nan, 100, nan, 102])


def test_resume_supersedes_the_steps_from_its_first_one():
    series = make_series([0, 10, 10, 20, 30, 10, 25], range(7))
    assert [segment.values.tolist() for segment in split_at_resumes(series)] == [[0, 1, 2, 3, 4], [5, 6]]
    assert drop_superseded(series).values.tolist() == [0, 5, 6]


def test_band_interpolates_unequal_grids_without_extrapolating():
    band = compute_band([make_series([0, 10, 40], [0, 10, 40]), make_series([5, 15], [15, 35])])
    assert band.steps.tolist() == [0, 5, 10, 15, 40]
    assert band.run_counts.tolist() == [1, 2, 2, 2, 1]
    assert_allclose([band.minimum, band.maximum], [[0, 5, 10, 15, 40], [0, 15, 25, 35, 40]])
    assert_allclose(band.mean, [0, 10, 17.5, 25, 40])
    assert_allclose(band.std, np.array([0, 10, 15, 20, 0]) / 2**0.5)


def test_band_does_not_bridge_gaps():
    band = compute_band([make_series([0, 10, 20], [1, nan, 1]), make_series([5, 5], [2, 4])])
    assert band.run_counts.tolist() == [1, 1, 0, 1]
    assert_array_equal(band.mean, [1, 3, nan, 1])
    disjoint_band = compute_band([make_series([0, 1], [1, 1]), make_series([8, 9], [2, 2])])
    assert_array_equal(disjoint_band.mean, [1, 1, nan, 2, 2])


def test_thinned_band_keeps_extremes_and_the_end_of_each_run():
    values = np.random.default_rng(0).normal(size=(2, 20_000))
    values[0, 777], values[1, 4321] = 99, -99
    steps = np.arange(20_000) * 2
    band = compute_band(
        [make_series(steps, values[0]), make_series(steps[:9000] + 1, values[1, :9000])], 0, 90
    )
    assert (band.minimum.min(), band.maximum.max()) == (-99, 99) and len(band.steps) < 100
    assert band.steps[band.run_counts == 2][[0, -1]].tolist() == [1, 17_999]


@given(st.lists(any_series, max_size=4), weights)
def test_band_counts_only_runs_that_cover_a_step(series_list, weight):
    band = compute_band(series_list, weight, 24)
    assert (np.diff(band.steps) > 0).all()
    ranges = [(series.steps.min(), series.steps[-1]) for series in series_list if len(series.steps)]
    for step, mean, minimum, maximum, _, run_count in zip(*band, strict=True):
        assert run_count <= sum(first <= step <= last for first, last in ranges)
        assert minimum <= mean <= maximum if run_count else np.isnan(mean)
