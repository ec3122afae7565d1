"""Training curves: resumes, smoothing, thinning and the band across seeds."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from tsdownsample import MinMaxDownsampler

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.scalar_series import ScalarSeries, find_current_points

DEFAULT_MAX_POINTS = 1000
MIN_POINT_COUNT = 8
# The approximate limit on a band's runs times its grid steps.
MAX_BAND_CELLS = 1_000_000


class Curve(NamedTuple):
    """One run's line. Its arrays have equal lengths, and a NaN in both value arrays breaks the line."""

    steps: Array
    values: Array
    """As logged."""
    smoothed_values: Array


class Band(NamedTuple):
    """Statistics across runs, at increasing `steps`. They are NaN where `run_counts` is 0."""

    steps: Array
    mean: Array
    minimum: Array
    maximum: Array
    std: Array
    """The sample standard deviation, or 0 where one run has a value."""
    run_counts: Array
    """The number of runs that have a value at each step."""


def split_at_resumes(series: ScalarSeries) -> list[ScalarSeries]:
    """Split `series` wherever the step decreases. An empty series has no segments."""
    if not len(series.steps):
        return []
    bounds = [0, *(_find_resumes(series.steps)).tolist(), len(series.steps)]
    return [
        ScalarSeries(series.steps[start:end], series.values[start:end]) for start, end in pairwise(bounds)
    ]


def drop_superseded(series: ScalarSeries) -> ScalarSeries:
    """Return the history that leads to the last point: without the points that a resume superseded."""
    is_kept = find_current_points(series.steps)
    return ScalarSeries(series.steps[is_kept], series.values[is_kept])


def drop_repeated_steps(series: ScalarSeries) -> ScalarSeries:
    """Keep the last of consecutive points that have the same step."""
    is_last = np.diff(series.steps, append=series.steps[-1:] + 1) != 0
    return ScalarSeries(series.steps[is_last], series.values[is_last])


def smooth_values(values: Array, weight: float) -> Array:
    """Return TensorBoard's debiased exponential moving average of `values`.

    The n-th finite value becomes sum(weight**k * x[n - k]) / sum(weight**k), over k = 0, ..., n. A value
    that is not finite is returned unchanged, and does not affect the others.

    Raises:
        VisitorError: Unless 0 <= `weight` < 1.
    """
    if not 0 <= weight < 1:
        raise VisitorError(f"The smoothing weight must be at least 0 and less than 1, got {weight}.")
    smoothed_values = np.array(values, np.float64)
    is_finite = np.isfinite(smoothed_values)
    if not weight or not len(finite_values := smoothed_values[is_finite]):
        return smoothed_values
    # A parallel prefix scan: each pass doubles the number of terms in every sum.
    sums, shift, factor = (1 - weight) * finite_values, 1, weight
    with np.errstate(under="ignore", over="ignore"):
        while shift < len(sums) and factor:
            sums[shift:] += factor * sums[:-shift]
            shift, factor = 2 * shift, factor * factor
        sums /= -np.expm1(np.log(weight) * np.arange(1, len(sums) + 1))
    # Clipping removes rounding errors, so that a constant stays constant.
    smoothed_values[is_finite] = sums.clip(finite_values.min(), finite_values.max())
    return smoothed_values


def select_thinned_indices(values: Array, max_points: int = DEFAULT_MAX_POINTS) -> Array:
    """Return the increasing indices of at most `max_points` finite `values`.

    They are the first, the last, and the minimum and maximum of each bucket of equally many values.
    """
    if max_points < MIN_POINT_COUNT:
        raise VisitorError(f"max_points must be at least {MIN_POINT_COUNT}, got {max_points}.")
    indices = np.flatnonzero(np.isfinite(values))
    if len(indices) <= max_points:
        return indices
    extremes = MinMaxDownsampler().downsample(values[indices], n_out=(max_points - 2) // 2 * 2)
    return np.union1d(indices[extremes.astype(np.intp)], indices[[0, -1]])


def build_curve(
    series: ScalarSeries,
    smoothing: float = 0.0,
    max_points: int = DEFAULT_MAX_POINTS,
    step_range: tuple[float, float] | None = None,
) -> Curve:
    """Smooth and thin `series`, and break its line at each resume and at values that are not finite.

    Args:
        series: All points, in logged order.
        smoothing: The weight of `smooth_values`, which restarts at each resume.
        max_points: The limit on the number of points, not counting breaks. Those that are kept include the
            extremes of both the logged and the smoothed values.
        step_range: The first and last step to keep, with the next point on each side. Earlier points still
            count toward the smoothed values.
    """
    steps, values = series.steps, np.asarray(series.values, np.float64)
    smoothed_values = _smooth_segments(series, smoothing)
    if step_range:
        is_kept = _select_step_range(steps, step_range)
        values, smoothed_values = np.where(is_kept, [values, smoothed_values], np.nan)
    indices = _thin_together([values, smoothed_values] if smoothing else [values], max_points)
    is_after_break = ~np.isfinite(values)
    is_after_break[_find_resumes(steps)] = True
    break_positions = np.flatnonzero(np.diff(np.cumsum(is_after_break)[indices])) + 1
    return Curve(
        np.insert(steps[indices], break_positions, steps[indices[break_positions - 1]]),
        np.insert(values[indices], break_positions, np.nan),
        np.insert(smoothed_values[indices], break_positions, np.nan),
    )


def compute_band(
    series_list: Sequence[ScalarSeries],
    smoothing: float = 0.0,
    max_points: int = DEFAULT_MAX_POINTS,
    step_range: tuple[float, float] | None = None,
) -> Band:
    """Aggregate runs whose lengths and steps may differ.

    Each run is reduced by `drop_superseded`, smoothed, and averaged over repeated steps. It is interpolated
    linearly at the steps of the others, but never before its first step, after its last, or next to a value
    that is not finite.

    Args:
        series_list: One series for each run.
        smoothing: The weight of `smooth_values`.
        max_points: The limit on the number of steps, not counting those at which `run_counts` changes.
        step_range: As for `build_curve`.
    """
    runs = [_make_function(series, smoothing) for series in series_list if len(series.steps)]
    if step_range:
        masks = [_select_step_range(run.steps, step_range) for run in runs]
        runs = [
            ScalarSeries(run.steps[mask], run.values[mask])
            for run, mask in zip(runs, masks, strict=True)
            if mask.any()
        ]
    if not runs:
        integers, floats = np.zeros(0, np.int64), np.zeros(0)
        return Band(integers, floats, floats, floats, floats, integers)
    points_per_run = max(MIN_POINT_COUNT, min(max_points, MAX_BAND_CELLS // len(runs) ** 2))
    run_steps = [run.steps[_thin_with_gaps(run.values, points_per_run)] for run in runs]
    grid = np.unique(np.concatenate([*run_steps, _find_uncovered_steps(runs)]))
    matrix = np.array([np.interp(grid, run.steps, run.values, np.nan, np.nan) for run in runs])
    run_counts = np.count_nonzero(~np.isnan(matrix), axis=0)
    minimum, maximum = np.fmin.reduce(matrix), np.fmax.reduce(matrix)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = (np.nansum(matrix, axis=0) / run_counts).clip(minimum, maximum)
        std = np.sqrt(np.nansum((matrix - mean) ** 2, axis=0) / np.maximum(run_counts - 1, 1))
    std[run_counts == 0] = np.nan
    indices = np.union1d(
        _thin_together([mean, minimum, maximum], max_points), _find_edges(run_counts, max_points)
    )
    return Band(*(array[indices] for array in (grid, mean, minimum, maximum, std, run_counts)))


def _select_step_range(steps: Array, step_range: tuple[float, float]) -> Array:
    """Return the mask of the `steps` in `step_range`, and of the ends of the segments that overlap it."""
    is_after_start, is_before_end = steps >= step_range[0], steps <= step_range[1]
    mask: Array = is_after_start & is_before_end
    is_overlapping = is_before_end[:-1] & is_after_start[1:]
    mask[:-1] |= is_overlapping
    mask[1:] |= is_overlapping
    return mask


def _find_resumes(steps: Array) -> Array:
    """Return the index of each step that is less than its predecessor."""
    return np.flatnonzero(steps[1:] < steps[:-1]) + 1


def _smooth_segments(series: ScalarSeries, smoothing: float) -> Array:
    segments = split_at_resumes(series) if smoothing and len(series.steps) else [series]
    return np.concatenate([smooth_values(segment.values, smoothing) for segment in segments])


def _thin_together(arrays: Sequence[Array], max_points: int) -> Array:
    """Return the indices that keep the extremes of all `arrays`, which are finite at the same indices."""
    if len(indices := np.flatnonzero(np.isfinite(arrays[0]))) <= max_points:
        return indices
    point_count = max(MIN_POINT_COUNT, max_points // len(arrays))
    return np.unique(np.concatenate([select_thinned_indices(array, point_count) for array in arrays]))


def _thin_with_gaps(values: Array, max_points: int) -> Array:
    return np.union1d(select_thinned_indices(values, max_points), _find_edges(np.isnan(values), max_points))


def _find_uncovered_steps(runs: Sequence[ScalarSeries]) -> Array:
    """Return one step of each range that lies between the runs, so that the band has a gap there."""
    starts, ends = np.sort([run.steps[[0, -1]] for run in runs], axis=0).T
    return np.asarray(ends[:-1][starts[1:] > ends[:-1] + 1] + 1)


def _find_edges(codes: Array, max_count: int) -> Array:
    """Return the indices on both sides of at most `max_count` evenly spread changes of `codes`."""
    changes = np.flatnonzero(codes[1:] != codes[:-1])
    changes = changes[:: max(1, -(-len(changes) // max_count))]
    return np.concatenate([changes, changes + 1])


def _make_function(series: ScalarSeries, smoothing: float) -> ScalarSeries:
    """Return one smoothed value for each step of the final history, or NaN if it has no finite one."""
    steps, values = drop_superseded(series)
    values = smooth_values(values, smoothing)
    is_finite = np.isfinite(values)
    starts = np.flatnonzero(np.concatenate([[True], steps[1:] != steps[:-1]]))
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.where(is_finite, values, 0.0), starts) / np.add.reduceat(
            is_finite, starts, dtype=np.int64
        )
    return ScalarSeries(steps[starts], means)
