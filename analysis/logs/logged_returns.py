"""The return that a run logged near a checkpoint, and its training curve."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.run_log import (
    EVALUATION_RETURN_TAGS,
    EVALUATIONS_FILE,
    MONITOR_FILE,
    TRAINING_RETURN_TAGS,
    LoggedReturn,
    TrainingCurve,
)
from rlvisitor.analysis.core.scalar_series import ScalarSeries, find_current_points
from rlvisitor.analysis.logs.content import merge_contents
from rlvisitor.analysis.logs.sb3_files import EVALUATION_RETURN, MONITOR_RETURN
from rlvisitor.analysis.logs.sources import LogSource, group_log_files, read_source

CURVE_POINTS = 100
RECENT_EPISODE_COUNT = 100
MIN_EPISODES = 5
# The number of logged means whose spread replaces a standard deviation that was not logged.
NEARBY_POINT_COUNT = 5
EPISODE_RETURN_TAGS = (MONITOR_RETURN, "charts/episodic_return")
DEVIATION_TAGS = {"test/reward": "test/reward_std", "test/returns_stat/mean": "test/returns_stat/std"}
_RETURN_TAGS = (*EVALUATION_RETURN_TAGS, *TRAINING_RETURN_TAGS, *DEVIATION_TAGS.values(), MONITOR_RETURN)

EpisodeKind = Literal["evaluations", "training"]
ALL_EPISODE_KINDS: tuple[EpisodeKind, ...] = ("evaluations", "training")


def read_logged_return(
    files: Sequence[Path],
    step: int | None,
    frames_per_step: int = 1,
    kinds: Sequence[EpisodeKind] = ALL_EPISODE_KINDS,
    stored_return: LoggedReturn | None = None,
) -> tuple[LoggedReturn | None, TrainingCurve | None]:
    """Return the logged return at `step`, and the run's training curve. Each is None if unavailable.

    Evaluations take precedence, because their episodes are collected like those of a recording.

    Args:
        files: The run's log files.
        step: The checkpoint's training step, in the unit of the logs. None selects their end.
        frames_per_step: The action repeat. Monitor files count frames, not agent steps.
        kinds: The kinds of logged episode to use.
        stored_return: The training return in the checkpoint itself, which precedes those of training logs.
    """
    sources = tuple((source, source.compute_signature()) for source in group_log_files(files))
    series, evaluations = _read_return_series(sources, frames_per_step)
    returns: list[LoggedReturn | None] = []
    curves: list[tuple[str, ScalarSeries]] = []
    if "evaluations" in kinds:
        if evaluations:
            steps, results = evaluations
            means = ScalarSeries(steps, results.mean(axis=1))
            returns.append(
                _summarise_evaluations(EVALUATIONS_FILE, means, results.std(axis=1), results.shape[1], step)
            )
            curves.append((EVALUATIONS_FILE, means))
        for tag in filter(series.__contains__, EVALUATION_RETURN_TAGS):
            returns.append(_summarise_evaluations(tag, series[tag], _get_deviations(series, tag), None, step))
            curves.append((tag, series[tag]))
    if "training" in kinds:
        returns.append(stored_return)
        for tag in filter(series.__contains__, (MONITOR_RETURN, *TRAINING_RETURN_TAGS)):
            source = MONITOR_FILE if tag == MONITOR_RETURN else tag
            returns.append(_summarise_training(source, series[tag], tag in EPISODE_RETURN_TAGS, step))
            curves.append((source, series[tag]))
    return next(filter(None, returns), None), _build_curve(*curves[0]) if curves else None


def summarise_episode_returns(source: str, returns: Array) -> LoggedReturn | None:
    """Return the mean of training episodes' `returns`, or None if fewer than `MIN_EPISODES` are finite."""
    if len(returns := returns[np.isfinite(returns)]) < MIN_EPISODES:
        return None
    mean = returns.mean()
    return LoggedReturn(
        source=source, low=mean, high=mean, deviation=returns.std(), episodes=len(returns), may_be_beaten=True
    )


def _summarise_evaluations(
    source: str, means: ScalarSeries, deviations: Array | None, episode_count: int | None, step: int | None
) -> LoggedReturn | None:
    """Summarise the evaluation at `step`, or else the two nearest. Return None if `step` is out of range."""
    steps, values = means
    target_step = int(steps[-1]) if step is None else step
    if not steps[0] <= target_step <= steps[-1] + steps[-1] / len(steps):
        return None
    index = min(int(np.searchsorted(steps, target_step)), len(steps) - 1)
    indices = [index] if steps[index] == target_step else [max(0, index - 1), index]
    nearby_values = values[max(0, index + 1 - NEARBY_POINT_COUNT) : index + 1]
    return LoggedReturn(
        source=source,
        low=values[indices].min(),
        high=values[indices].max(),
        deviation=nearby_values.std() if deviations is None else deviations[indices].max(),
        episodes=episode_count or len(nearby_values),
        may_be_beaten=bool(target_step >= steps[-1]),
    )


def _summarise_training(
    source: str, series: ScalarSeries, is_by_episode: bool, step: int | None
) -> LoggedReturn | None:
    if step is not None and series.steps[-1] < 0.9 * step:
        return None
    values = series.values if step is None else series.values[series.steps <= step]
    if is_by_episode:
        return summarise_episode_returns(source, values[-RECENT_EPISODE_COUNT:])
    if not len(values := values[-NEARBY_POINT_COUNT:]):
        return None
    return LoggedReturn(
        source=source,
        low=values[-1],
        high=values[-1],
        deviation=values.std(),
        episodes=len(values),
        may_be_beaten=True,
    )


def _get_deviations(series: Mapping[str, ScalarSeries], tag: str) -> Array | None:
    deviations = series.get(DEVIATION_TAGS.get(tag, ""))
    return deviations.values if deviations and np.array_equal(deviations.steps, series[tag].steps) else None


def _build_curve(source: str, series: ScalarSeries) -> TrainingCurve:
    steps, returns = series
    groups = np.array_split(np.arange(len(steps)), min(len(steps), CURVE_POINTS))
    return TrainingCurve(
        source=source,
        steps=tuple(int(steps[rows[-1]]) for rows in groups),
        returns=tuple(float(f"{returns[rows].mean():.5g}") for rows in groups),
    )


@lru_cache(maxsize=1)
def _read_return_series(
    signed_sources: tuple[tuple[LogSource, str], ...], frames_per_step: int
) -> tuple[dict[str, ScalarSeries], tuple[Array, Array] | None]:
    """Return the usable points of each return tag, and the (steps, episode returns) of evaluations.npz."""
    contents = [read_source(source, frames_per_step, _RETURN_TAGS) for source, _ in signed_sources]
    merged_series, series = merge_contents(contents), {}
    for name in filter(merged_series.__contains__, _RETURN_TAGS):
        steps, values = merged_series[name]
        if (mask := _select_points(steps, values)).any():
            series[name] = ScalarSeries(steps[mask], values[mask])
    for content in contents:
        if (results := content.evaluation_returns) is not None:
            steps, means = content.series[EVALUATION_RETURN]
            if (mask := _select_points(steps, means)).any():
                return series, (steps[mask], results[mask])
    return series, None


def _select_points(steps: Array, values: Array) -> Array:
    """Return a mask of the finite points that no resume from an earlier step has superseded."""
    return np.asarray(np.isfinite(values) & find_current_points(steps))
