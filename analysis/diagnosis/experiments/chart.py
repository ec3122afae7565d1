"""The data of the chart that supports an experiment's result."""

from collections.abc import Sequence
from typing import Literal, Self

from rlvisitor.analysis.core.estimates import Estimate
from rlvisitor.analysis.core.frozen_model import FrozenModel

Coordinate = float | str


class Series(FrozenModel):
    """One trace. `low` and `high` are empty, or hold the 95% interval of each value."""

    name: str
    x: tuple[Coordinate, ...]
    y: tuple[float | None, ...]
    low: tuple[float | None, ...] = ()
    high: tuple[float | None, ...] = ()
    role: Literal["neutral", "good", "bad"] = "neutral"
    """Selects the colour. "bad" is for failures or the cause, and "good" for successes."""

    @classmethod
    def from_estimates(
        cls,
        name: str,
        x: Sequence[Coordinate],
        estimates: Sequence[Estimate],
        role: Literal["neutral", "good", "bad"] = "neutral",
    ) -> Self:
        y, low, high = (tuple(getattr(item, key) for item in estimates) for key in ("value", "low", "high"))
        return cls(name=name, x=tuple(x), y=y, low=low, high=high, role=role)


class Marker(FrozenModel):
    """A labelled reference line, such as a threshold, the logged return or the first affected checkpoint."""

    axis: Literal["x", "y"]
    value: Coordinate
    label: str


class Chart(FrozenModel):
    """A chart. In a bar chart, `x` holds the categories."""

    kind: Literal["line", "bar", "scatter"]
    x_title: str
    y_title: str
    series: tuple[Series, ...]
    markers: tuple[Marker, ...] = ()
    is_fraction: bool = False
    """Whether `y` is from 0 to 1, and is displayed as a percentage."""
