"""The summary glyph: three bars for the episodes of one agent and condition."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from dash import html

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.components.common.controls import build_attributes

# The short label and the full name of each bar.
GLYPH_BARS = (("return", "Mean return"), ("length", "Mean episode length"), ("rewards", "Reward frequency"))


class GlyphScale(NamedTuple):
    """The range of each bar, which the glyphs of one list share."""

    low: Array
    high: Array

    @classmethod
    def from_groups(cls, groups: Iterable[ConditionGroup]) -> Self:
        """Scale each metric from min(0, its minimum) to its maximum over `groups`."""
        metrics = np.array([*map(_get_metrics, groups)], np.float64).reshape(-1, len(GLYPH_BARS))
        is_finite = np.isfinite(metrics)
        low = metrics.min(axis=0, initial=0, where=is_finite)
        return cls(low, np.maximum(low, metrics.max(axis=0, initial=-np.inf, where=is_finite)))

    def compute_sizes(self, group: ConditionGroup) -> Array:
        """Return the length of each bar, in [0, 1]. A missing metric gives 0."""
        metrics, value_range = np.array(_get_metrics(group), np.float64), self.high - self.low
        return np.where(np.isfinite(metrics), (metrics - self.low) / np.where(value_range, value_range, 1), 0)


def build_glyph(group: ConditionGroup, scale: GlyphScale, colour: str) -> html.Div:
    texts = ["no episodes"] * len(GLYPH_BARS)
    if group.episodes:
        texts = [
            group.return_text,
            f"{format_number(group.mean_length)} steps",
            "no rewards" if group.reward_frequency is None else f"{group.reward_frequency:.1%} of steps",
        ]
    bars = [
        html.Div(
            html.I(style={"width": f"{size:.1%}", "background": colour}),
            **build_attributes(data_label=label, data_tooltip=f"{name}: {text}"),
        )
        for (label, name), text, size in zip(GLYPH_BARS, texts, scale.compute_sizes(group), strict=True)
    ]
    return html.Div(bars, className="glyph")


def _get_metrics(group: ConditionGroup) -> tuple[float | None, ...]:
    return group.mean_return, group.mean_length, group.reward_frequency


def build_agreement(agent: AgentEntry) -> html.Small | None:
    """Build an attached agent's agreement with the recorded actions. Return None for another agent."""
    if (attachment := agent.spec.attachment) is None:
        return None
    return html.Small(f"matches {attachment.percent_text} of actions", title=f"{attachment.text}.")
