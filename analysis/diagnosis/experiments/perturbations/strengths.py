"""The strengths of each built-in perturbation, relative to what is mild for the task."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS

# Mild noise is at most these parts of the smallest and of the median standard deviation of the features.
MILD_FRACTION_OF_MIN_SPREAD, MILD_FRACTION_OF_MEDIAN_SPREAD = 0.15, 0.05
MILD_FRACTION_OF_PIXEL_SPREAD = 0.06
# A feature whose standard deviation is under this part of the largest one counts as constant.
CONSTANT_SPREAD_FRACTION = 1e-4
# One grey level of a uint8 image.
MIN_PIXEL_STRENGTH = 0.004
# A delay or a repeat of one step is mild up to this `TaskScales.step_change`.
MAX_MILD_STEP_CHANGE = 0.5
STEP_CHANGE_QUANTILE = 0.75
# In shorter episodes, a single step is a large part of the task.
MIN_MILD_DELAY_LENGTH = 30
# If no feature changes by more distinct amounts, the task is a grid, in which a late action is a wrong one.
MAX_GRID_INCREMENTS = 4
MILD_STRENGTHS = {
    "observation-dropout": 0.01,
    "action-noise": 0.03,
    "mass-scale": 0.05,
    "friction-scale": 0.05,
    "image-occlusion": 0.002,
}
MILD_STRENGTH_MULTIPLES = (1 / 3, 1, 3, 10)
# Of perturbations with a similar effect, the first is named. Noise precedes dropout, which is a larger error
# that breaks most agents that noise breaks.
SPECIFICITY_ORDER = (
    "image-brightness",
    "observation-noise",
    "mass-scale",
    "friction-scale",
    "action-delay",
    "observation-delay",
    "action-repeat",
    "action-noise",
    "image-occlusion",
    "observation-dropout",
)


class TaskScales(NamedTuple):
    """The scales of a task's observations. None stands for one that the observations do not have."""

    feature_noise: float | None
    """The standard deviation of noise that is mild for every feature."""
    pixel_change: float | None
    """A mild change of each pixel, as a fraction of the pixel range."""
    step_change: float | None
    """The upper quartile over the features of the mean change per step, in standard deviations."""


class StrengthSeries(NamedTuple):
    """The strengths of one perturbation on one side of the neutral one, from the mildest."""

    name: str
    strengths: tuple[float, ...]
    mild_count: int
    """The number of `strengths` at which a competent agent should not lose most of its performance."""
    moderate_index: int
    """The index at which the search starts."""


def measure_task_scales(
    episode_features: Sequence[Array], random_features: Array, images: Sequence[Array]
) -> TaskScales:
    """Measure the scales of a task.

    Args:
        episode_features: For each of the agent's episodes, a row of continuous features per step.
        random_features: Rows from a random policy. A controller keeps the features that it regulates in a
            far smaller range than the task's.
        images: For each image part, frames of the agent's episodes, scaled to the range from 0 to 1.
    """
    pixel_spreads = [float(np.sqrt(frames.var(axis=0).mean())) for frames in images]
    pixel_change = (
        max(MIN_PIXEL_STRENGTH, MILD_FRACTION_OF_PIXEL_SPREAD * min(pixel_spreads)) if images else None
    )
    spreads = np.max(
        [_compute_spreads(rows) for rows in (np.vstack(episode_features), random_features)], axis=0
    )
    is_varying = spreads > CONSTANT_SPREAD_FRACTION * spreads.max(initial=0)
    if not is_varying.any():
        return TaskScales(None, pixel_change, None)
    spreads = spreads[is_varying]
    feature_noise = min(
        MILD_FRACTION_OF_MIN_SPREAD * spreads.min(), MILD_FRACTION_OF_MEDIAN_SPREAD * np.median(spreads)
    )
    step_change = _measure_step_change([rows[:, is_varying] / spreads for rows in episode_features])
    return TaskScales(float(feature_noise), pixel_change, step_change)


def list_strength_series(name: str, scales: TaskScales, has_only_features: bool) -> list[StrengthSeries]:
    """Return the series of the built-in perturbation `name`: two for a factor or an offset, else one.

    Args:
        has_only_features: Whether no part of the observation is an image or discrete. The change of those
            per step does not tell how fast the task is.
    """
    kind = PERTURBATIONS[name]
    defaults = tuple(strength for strength in kind.default_strengths if strength != kind.neutral_strength)
    if kind.is_integer:
        is_slow = scales.step_change is not None and scales.step_change <= MAX_MILD_STEP_CHANGE
        return [StrengthSeries(name, defaults, int(has_only_features and is_slow), 0)]
    mild_strength = {
        **MILD_STRENGTHS,
        "observation-noise": min(filter(None, (scales.feature_noise, scales.pixel_change)), default=None),
        "image-brightness": scales.pixel_change,
    }.get(name)
    if mild_strength is None:
        return [StrengthSeries(name, defaults, 0, 0)]
    # Rounding makes the checkpoints of a run share their strengths, and the strengths easy to type.
    offsets = [
        float(f"{multiple * float(f'{mild_strength:.1g}'):.2g}") for multiple in MILD_STRENGTH_MULTIPLES
    ]
    signs = (1, -1) if min(defaults) < kind.neutral_strength else (1,)
    low, high = kind.strength_range
    return [
        StrengthSeries(
            name,
            tuple(
                min(max(round(kind.neutral_strength + sign * offset, 12), low), high) for offset in offsets
            ),
            mild_count=2,
            moderate_index=2,
        )
        for sign in signs
    ]


def _compute_spreads(rows: Array) -> Array:
    """Return the standard deviation of each column over the finite rows, or zeros if there are none."""
    rows = rows[np.isfinite(rows).all(axis=1)].astype(np.float64)
    return np.asarray(rows.std(axis=0)) if len(rows) else np.zeros(rows.shape[1])


def _measure_step_change(episode_features: Sequence[Array]) -> float | None:
    """Return `TaskScales.step_change` of standardised features, or None for a grid or short episodes."""
    changes = np.abs(np.vstack([np.diff(rows, axis=0) for rows in episode_features]))
    changes = changes[np.isfinite(changes).all(axis=1)]
    is_grid = all(len(np.unique(column.round(3))) <= MAX_GRID_INCREMENTS for column in changes.T)
    if is_grid or len(changes) < MIN_MILD_DELAY_LENGTH * len(episode_features):
        return None
    return float(np.quantile(changes.mean(axis=0), STEP_CHANGE_QUANTILE))
