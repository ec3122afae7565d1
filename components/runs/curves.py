"""The data from which assets/js/runs/ draws training curves. Arrays are base64 of little-endian float64."""

from base64 import b64encode
from collections.abc import Container, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.runs import RunEntry, RunGroup
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.runs.curves import DEFAULT_MAX_POINTS, build_curve, compute_band, drop_repeated_steps
from rlvisitor.components.runs.colours import assign_group_colours, assign_run_colours

# The points of all lines of a chart. Each line gets a share, but at least `MIN_POINTS_PER_LINE`.
POINTS_PER_CHART = 12_000
MIN_POINTS_PER_LINE = 100
MAX_NON_FINITE_MARKS = 50
RUN_TOKEN_LENGTH = 8


class CurveOptions(NamedTuple):
    smoothing: float
    step_range: tuple[float, float] | None
    """The first and last step to thin for, or None for all steps."""
    band: Literal["range", "std"] | None
    """What a group's band spans, or None for no bands."""
    is_recorded: bool = False
    """Whether each point is a checkpoint. A band then uses a run's last checkpoint at each step."""


def get_run_token(run: RunEntry) -> str:
    """Return the end of the hash in the run's id, which is short enough to list many runs in a URL."""
    return run.id[-RUN_TOKEN_LENGTH:]


def serialise_runs(groups: Sequence[RunGroup], hidden_tokens: Container[str]) -> dict[str, Any]:
    """Return the `groups`, and the visible `runs` with their checkpoints, that charts refer to by key."""
    group_colours, run_colours = assign_group_colours(groups), assign_run_colours(groups)
    return {
        "groups": [
            {
                "name": group.name,
                "colour": group_colours[group.name],
                "members": [
                    {"name": run.name, "colour": run_colours[run.id], "token": get_run_token(run)}
                    for run in group.runs
                ],
            }
            for group in groups
        ],
        "runs": {
            run.id: {
                "name": run.name,
                "group": group_index,
                "colour": run_colours[run.id],
                "checkpoints": [(agent.id, agent.spec.training_step) for agent in run.agents],
            }
            for group_index, group in enumerate(groups)
            for run in group.runs
            if get_run_token(run) not in hidden_tokens
        },
    }


def serialise_lines(
    groups: Sequence[RunGroup], series_by_run: Mapping[str, ScalarSeries], options: CurveOptions
) -> dict[str, Any]:
    """Return one metric's `curves` of runs, `bands` of groups, and the `extent` of its steps."""
    series_by_group = {
        index: series_list
        for index, group in enumerate(groups)
        if options.band
        and (series_list := [series_by_run[run.id] for run in group.runs if run.id in series_by_run])
    }
    return {
        "extent": [
            int(step)
            for series in series_by_run.values()
            for step in (series.steps.min(), series.steps.max())
        ],
        "curves": [
            {"run": run_id, **_serialise_curve(series, options, _get_max_points(len(series_by_run)))}
            for run_id, series in series_by_run.items()
        ],
        "bands": [
            {
                "group": index,
                **_serialise_band(series_list, options, _get_max_points(3 * len(series_by_group))),
            }
            for index, series_list in series_by_group.items()
        ],
    }


def _get_max_points(line_count: int) -> int:
    return min(DEFAULT_MAX_POINTS, max(MIN_POINTS_PER_LINE, POINTS_PER_CHART // line_count))


def _serialise_curve(series: ScalarSeries, options: CurveOptions, max_points: int) -> dict[str, Any]:
    curve = build_curve(series, options.smoothing, max_points, options.step_range)
    non_finite_steps = series.steps[~np.isfinite(series.values)]
    if options.step_range:
        first_step, last_step = options.step_range
        non_finite_steps = non_finite_steps[
            (non_finite_steps >= first_step) & (non_finite_steps <= last_step)
        ]
    return {
        "steps": _encode_array(curve.steps),
        "values": _encode_array(curve.smoothed_values),
        "rawValues": _encode_array(curve.values) if options.smoothing else None,
        "nonFiniteSteps": non_finite_steps[:: 1 + len(non_finite_steps) // MAX_NON_FINITE_MARKS].tolist(),
    }


def _serialise_band(
    series_list: Sequence[ScalarSeries], options: CurveOptions, max_points: int
) -> dict[str, Any]:
    if options.is_recorded:
        series_list = [*map(drop_repeated_steps, series_list)]
    band = compute_band(series_list, options.smoothing, max_points, options.step_range)
    is_std = options.band == "std"
    return {
        "runCount": len(series_list),
        "steps": _encode_array(band.steps),
        "values": _encode_array(band.mean),
        "low": _encode_array(band.mean - band.std if is_std else band.minimum),
        "high": _encode_array(band.mean + band.std if is_std else band.maximum),
        "runCounts": _encode_array(band.run_counts),
    }


def _encode_array(array: Array) -> str:
    # The URL-safe alphabet has no "/", which Dash's JSON encoder would expand to six characters.
    return b64encode(np.asarray(array, "<f8").tobytes(), b"-_").decode()
