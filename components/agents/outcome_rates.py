"""The table cells of success, failure and timeout rates, and the sentence that states their source."""

from collections.abc import Iterable

from dash import html

from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.formatting import format_percent
from rlvisitor.analysis.core.success.outcome import SOURCE_DESCRIPTIONS, Outcome, OutcomeSummary
from rlvisitor.components.common.colours import OUTCOME_COLOURS
from rlvisitor.components.common.conditions import build_outcome_bar
from rlvisitor.components.common.controls import Node, build_swatch

RATE_OUTCOMES: tuple[Outcome, ...] = ("success", "failure", "timeout")


def has_outcomes(groups: Iterable[ConditionGroup]) -> bool:
    return any(group.outcomes.sources for group in groups)


def build_rate_headings() -> list[html.Th]:
    """Build the headings of the cells of `build_rate_cells`. They are also the legend of the outcome bar."""
    headings = (
        html.Th([build_swatch(OUTCOME_COLOURS[outcome]), outcome.capitalize()], className="rate")
        for outcome in RATE_OUTCOMES
    )
    return [html.Th(className="bar"), *headings]


def build_rate_cells(outcomes: OutcomeSummary) -> list[Node]:
    """Build a cell for the outcome bar, and one for each rate with its 95% interval."""
    description = outcomes.describe()
    cells: list[Node] = [html.Td(build_outcome_bar(outcomes), className="bar")]
    for outcome in RATE_OUTCOMES:
        if (rate := outcomes.estimate_rate(outcome)) is None:
            text = format_unknown_outcomes(outcomes)
            return [*cells, html.Td(text, colSpan=len(RATE_OUTCOMES), title=description, className="unknown")]
        interval = html.Small(f"{format_percent(rate.low or 0)} to {format_percent(rate.high or 1)}")
        class_name = "rate" if rate.value or outcome == "success" else "rate zero"
        cells.append(
            html.Td([html.B(format_percent(rate.value)), interval], className=class_name, title=description)
        )
    return cells


def format_unknown_outcomes(outcomes: OutcomeSummary) -> str:
    """Format a summary that has no rates, with the number of unknown outcomes if some are known."""
    if not outcomes.sources:
        return "unknown"
    return f"unknown in {outcomes.counts['unknown']:,} of {outcomes.episode_count:,}"


def build_outcome_source(groups: Iterable[ConditionGroup], definition: str | None) -> list[Node]:
    """Build the sentences that state where the outcomes of an environment's `groups` come from."""
    sources = dict.fromkeys(source for group in groups for source in group.outcomes.sources)
    sentences: list[Node] = []
    if definition:
        sentences += ["An episode succeeds if any step matches ", html.Code(definition), ". "]
    if descriptions := [SOURCE_DESCRIPTIONS[source] for source in sources if source != "definition"]:
        sentences.append(
            f"{'Other outcomes' if definition else 'Outcomes'} come from {' and '.join(descriptions)}. "
        )
    return sentences or ["Outcomes are unknown: these episodes have no signal of success. "]
