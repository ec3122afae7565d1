"""Colour-blind-safe palettes for light and dark themes, and the colouring of step table columns."""

from collections import defaultdict
from collections.abc import Sequence
from colorsys import hls_to_rgb
from dataclasses import dataclass
from functools import cache

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.columns import FIRST_AGREEMENT, OUTCOME
from rlvisitor.analysis.core.steps import Categories, StepTable

GREY = "#9aa1ad"
# One gradient per training run, from its first checkpoint to its last.
RUN_GRADIENTS = (
    ("#8ad9b5", "#1f9ad0", "#5b3fd1"),
    ("#f2cd55", "#ee8420", "#c2381c"),
    ("#f3b0d5", "#d45fae", "#932f9e"),
    ("#c5d962", "#58a84c", "#1a7a55"),
    ("#dcc19c", "#a67c50", "#7a5540"),
    ("#b9c6da", "#7c8fb0", "#526288"),
)
GOLDEN_ANGLE_TURNS = 0.381966
# After Okabe and Ito, then Paul Tol.
CATEGORICAL_PALETTE = (
    "#1f83c9", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#6cc4ee", "#d9c935", "#7560d6", "#a3426b",
    "#8fb339", "#ee8866", "#44bbaa", "#b07d48", "#b7a1ec", "#2f7d46", "#ee3377", "#5a7a9a", "#ffaabb",
)  # fmt: skip
OUTCOME_COLOURS = {"success": "#1f83c9", "failure": "#d55e00", "timeout": "#e6b800", "unknown": GREY}
SEQUENTIAL = ("#6441c2", "#3f6bc9", "#278ea6", "#2fb084", "#8ccb48", "#f2d228")
DIVERGING = ("#2166c0", "#7fb2dc", "#c4c4c4", "#f0a06a", "#c9361f")
SCALE_STEPS = 64
OUTLIER_QUANTILES = (0.005, 0.995)
QUANTILE_SAMPLE_SIZE = 50_000
# A column is sparse if more than this fraction of its values equal the median.
SPARSE_FRACTION = 0.8
# Outliers are clipped only if they extend the range by more than this fraction.
OUTLIER_TOLERANCE = 0.3


def interpolate_colours(stops: Sequence[str], positions: Array) -> list[str]:
    """Return the hex colours at `positions`, in [0, 1], on a gradient through evenly spaced `stops`."""
    channels = [
        np.interp(positions, np.linspace(0, 1, len(stops)), channel) for channel in hex_to_rgb(stops).T
    ]
    return ["#" + bytes(map(round, colour)).hex() for colour in zip(*channels, strict=True)]


def hex_to_rgb(colours: Sequence[str]) -> Array:
    """Convert #rrggbb strings to a uint8 array of shape (n, 3)."""
    return np.array([[*bytes.fromhex(colour[1:])] for colour in colours], np.uint8)


def get_contrast_colour(background: str) -> str:
    """Return black or white, whichever has more contrast with `background`."""
    luminance = (hex_to_rgb([background])[0] / 255) ** 2.2 @ (0.2126, 0.7152, 0.0722)
    return "#000000" if luminance > 0.2 else "#ffffff"


def get_run_gradient(index: int) -> tuple[str, ...]:
    """Return the gradient of a run. After `RUN_GRADIENTS`, hues advance by the golden angle."""
    if index < len(RUN_GRADIENTS):
        return RUN_GRADIENTS[index]
    hue, saturation = index * GOLDEN_ANGLE_TURNS % 1, (0.7, 0.45)[index % 2]
    return tuple(
        "#" + bytes(round(255 * channel) for channel in hls_to_rgb(hue, lightness, saturation)).hex()
        for lightness in (0.72, 0.52, 0.38)
    )


def assign_agent_colours(agents: Sequence[AgentEntry]) -> dict[str, str]:
    """Return a colour for each agent id, with one gradient per training run.

    Pass all the agents of an environment, so that each has the same colour on every page.
    """
    agent_ids_by_run: dict[str, list[str]] = defaultdict(list)
    for agent in agents:
        agent_ids_by_run[agent.spec.run].append(agent.id)
    colours: dict[str, str] = {}
    sample_gradient = cache(_sample_gradient)
    for index, agent_ids in enumerate(agent_ids_by_run.values()):
        run_colours = sample_gradient(get_run_gradient(index), len(agent_ids))
        colours.update(zip(agent_ids, run_colours, strict=True))
    return colours


@dataclass(frozen=True)
class ColourScale:
    """A continuous colour scale from `low` to `high`."""

    low: float
    high: float
    stops: tuple[str, ...]
    clipped: tuple[bool, bool]
    """Whether some values are below `low`, and whether some are above `high`."""


@dataclass(frozen=True)
class Colouring:
    """The colour of every row of a step table, as `palette[codes]`, from categories or from a scale."""

    codes: Array
    palette: list[str]
    categories: Categories | None = None
    scale: ColourScale | None = None
    background_code: int | None = None
    """A code that most rows share, such as that of zero reward. The other codes are drawn on top of it."""
    has_missing_values: bool = False


def compute_colouring(
    table: StepTable, column_key: str, colours_by_agent: dict[str, str], visible_mask: Mask
) -> Colouring:
    """Colour every row of `table` by one column. A continuous scale spans only the rows in `visible_mask`."""
    if not table.columns[column_key].is_categorical:
        return _compute_continuous_colouring(
            table.get_values(column_key), visible_mask, is_diverging=column_key == "value_error"
        )
    categories = table.get_categories(column_key)
    if column_key == "agent":
        palette = [colours_by_agent[agent] for agent in categories.keys]
    elif column_key == FIRST_AGREEMENT:
        palette = [colours_by_agent.get(agent, GREY) for agent in categories.keys]
    elif column_key == OUTCOME:
        palette = [OUTCOME_COLOURS[outcome] for outcome in categories.keys]
    elif column_key == "run":
        ids_per_run = (
            [agent.id for agent in table.agents if agent.spec.run == run] for run in categories.keys
        )
        palette = [colours_by_agent[ids[len(ids) // 2]] for ids in ids_per_run]
    elif column_key == "checkpoint":
        palette = _sample_gradient(SEQUENTIAL[::-1], len(categories.keys))
    else:
        palette = build_category_palette(categories)
    return Colouring(
        categories.codes,
        palette,
        categories=categories,
        background_code=0 if categories.has_ungrouped_code else None,
    )


def build_category_palette(categories: Categories) -> list[str]:
    """Return a colour for each category code, with grey for ungrouped rows."""
    colours = [CATEGORICAL_PALETTE[code % len(CATEGORICAL_PALETTE)] for code in range(len(categories.keys))]
    return [GREY, *colours[:-1]] if categories.has_ungrouped_code else colours


def _sample_gradient(stops: Sequence[str], count: int) -> list[str]:
    """Return `count` evenly spaced colours, or the middle colour if `count` is 1."""
    return interpolate_colours(stops, np.linspace(0, 1, count) if count > 1 else np.array([0.5]))


def _compute_continuous_colouring(values: Array, visible_mask: Mask, is_diverging: bool) -> Colouring:
    """Quantise `values` to `SCALE_STEPS` colours, plus grey. A diverging scale is symmetric about 0."""
    valid_mask = np.isfinite(values) & visible_mask
    if not valid_mask.any():
        return Colouring(np.zeros(len(values), np.uint8), [GREY], has_missing_values=True)
    valid_values = values if valid_mask.all() else values[valid_mask]
    minimum, maximum = float(valid_values.min()), float(valid_values.max())
    sample = valid_values
    if len(valid_values) > QUANTILE_SAMPLE_SIZE:
        sample = valid_values[np.random.default_rng(0).integers(len(valid_values), size=QUANTILE_SAMPLE_SIZE)]
    median = float(np.median(sample))
    is_sparse = minimum < maximum and np.mean(sample == median) > SPARSE_FRACTION
    # The scale of a sparse column must resolve the values that differ from the median, however few they are.
    low, high = np.quantile(
        valid_values[valid_values != median] if is_sparse else sample, OUTLIER_QUANTILES, method="nearest"
    )
    low, high = float(min(low, median)), float(max(high, median))
    tolerance = (high - low) * OUTLIER_TOLERANCE
    low = minimum if low - minimum <= tolerance else low
    high = maximum if maximum - high <= tolerance else high
    if is_diverging:
        high = max(-low, high)
        low = -high
    stops = DIVERGING if is_diverging else SEQUENTIAL
    codes_per_unit = (SCALE_STEPS - 1) / (high - low) if high > low else 0.0
    codes = np.clip(values, low, high, dtype=np.float64)
    codes -= low
    codes *= codes_per_unit
    codes[~valid_mask] = SCALE_STEPS
    return Colouring(
        codes=np.rint(codes).astype(np.uint8),
        palette=[*interpolate_colours(stops, np.linspace(0, 1, SCALE_STEPS)), GREY],
        scale=ColourScale(low, high, stops, (minimum < low, maximum > high)),
        background_code=round((median - low) * codes_per_unit) if is_sparse else None,
        has_missing_values=bool((valid_mask != visible_mask).any()),
    )
