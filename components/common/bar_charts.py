"""Data of the horizontal bar charts that the browser renders for each step.

A bar is [left, width, tick, text, is_taken]. The first three are percentages of its track, and `tick` may be
None.
"""

from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.spaces import ObservationPart

MAX_BARS = 128

Chart = dict[str, Any]


def build_signed_chart(
    title: str,
    note: str,
    labels: list[str],
    values: Array,
    max_magnitudes: Array,
    texts: list[list[str]] | None = None,
) -> Chart:
    """Chart `values` as bars on either side of zero. A bar fills its half at `max_magnitudes`."""
    signed_widths = np.clip(values / np.where(max_magnitudes > 0, max_magnitudes, 1), -1, 1) / 2
    return build_bar_chart(
        "signed",
        title,
        note,
        labels,
        0.5 + np.minimum(signed_widths, 0),
        np.abs(signed_widths),
        None,
        texts or format_bar_values(values),
        False,
    )


def format_feature_labels(part: ObservationPart) -> list[str]:
    """Return the name of each feature of `part`. Older frames of a stack get a suffix such as "(t−1)"."""
    if part.stack == 1:
        return list(part.feature_names)
    names = np.reshape(part.feature_names, part.unstacked_shape)
    stacked_names = [np.char.add(names, f" (t−{lag})" if lag else "") for lag in reversed(range(part.stack))]
    return [str(label) for label in np.concatenate(stacked_names, axis=-1).ravel()]


def format_bar_values(values: Array) -> list[list[str]]:
    """Format the first `MAX_BARS` columns of `values`, which has one row per step."""
    return [[format_number(value) for value in row] for row in values[:, :MAX_BARS].tolist()]


def build_bar_chart(
    kind: str,
    title: str,
    note: str,
    labels: Any,
    left: Any,
    width: Array,
    tick: Array | None,
    texts: list[list[str]],
    is_taken: Any,
) -> Chart:
    """Build the chart data for the first `MAX_BARS` labels.

    `width` has shape (step_count, bar_count), and `left`, `tick` and `is_taken` broadcast to it. The
    positions are fractions of the track.
    """

    def to_percentages(fractions: Any) -> list[list[float]]:
        rounded_values = np.nan_to_num(
            np.broadcast_to(fractions, width.shape)[:, :MAX_BARS].astype(np.float64) * 100
        ).round(1)
        return rounded_values.tolist()  # type: ignore[no-any-return]

    ticks: list[Any] = to_percentages(tick) if tick is not None else [[None] * len(labels)] * len(width)
    columns = (
        to_percentages(left),
        to_percentages(width),
        ticks,
        texts,
        np.broadcast_to(is_taken, width.shape).tolist(),
    )
    truncation_note = (
        f" The first {MAX_BARS} of {len(labels):,} are listed." if len(labels) > MAX_BARS else ""
    )
    return {
        "kind": kind,
        "title": title,
        "note": (note + truncation_note).strip(),
        "labels": labels[:MAX_BARS],
        "rows": [list(zip(*row, strict=False)) for row in zip(*columns, strict=True)],
    }
