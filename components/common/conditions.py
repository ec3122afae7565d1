"""The condition menu, and the display of outcome rates."""

from collections.abc import Callable, Iterable, Sequence

from dash import html

from rlvisitor.analysis.core.catalog import AgentEntry, list_conditions
from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.conditions import Condition, build_condition_titles
from rlvisitor.analysis.core.success.outcome import OUTCOMES, OutcomeSummary
from rlvisitor.components.common.colours import OUTCOME_COLOURS
from rlvisitor.components.common.controls import Node, build_attributes, build_chip, build_menu

ConditionIdFactory = Callable[[str, str], str]
"""Maps an agent id and a condition name to the id by which that condition is deleted."""


def get_condition_titles(agents: Iterable[AgentEntry]) -> dict[str, str]:
    """Return the titles of the conditions of `agents` by name. It is empty if there is only one."""
    conditions = list_conditions(agents)
    return build_condition_titles(conditions) if len(conditions) > 1 else {}


def build_group_summary(group: ConditionGroup, condition_title: str | None) -> Node:
    """Build a panel header's line with the condition, return and success rate of `group`, where known."""
    parts = (
        condition_title,
        f"return {group.return_text}" if group.returns else None,
        f"success {group.outcomes.format_rate('success')}" if group.outcomes.is_known else None,
    )
    text = " · ".join(filter(None, parts))
    return html.Span(text, className="hint grow group-summary", title=f"{text}. {group.outcomes.describe()}")


def build_condition_menu(conditions: Sequence[Condition], current: Condition | None) -> Node:
    """Build the menu for the URL key `condition`, or return None if there is only one to choose.

    If `current` is None, the default is a further option that stands for each run group's own condition.
    """
    if len(conditions) < 2:
        return None
    tooltip = "How the episodes were played. Statistics never pool conditions."
    titles = ({} if current else {"": "each group's own"}) | build_condition_titles(conditions)
    return build_menu("Condition", "condition", titles, current.name if current else "", tooltip)


def build_missing_condition_chip(condition_name: str, agents: Iterable[AgentEntry]) -> Node:
    """Build a notice if the URL key `condition` names one that none of `agents` has, or else return None."""
    if not condition_name or any(agent.find_group(condition_name) for agent in agents):
        return None
    return build_chip(f"No episodes in the condition “{condition_name}”", data_set={"condition": None})


def build_outcome_bar(outcomes: OutcomeSummary) -> Node:
    """Build a stacked bar of the outcomes' counts, or return None if no outcome is known."""
    if not outcomes.sources:
        return None
    segments = [
        html.Span(style={"flex": count, "background": OUTCOME_COLOURS[outcome]})
        for outcome in OUTCOMES
        if (count := outcomes.counts[outcome])
    ]
    description = outcomes.describe()
    return html.Span(
        segments,
        className="outcome-bar",
        title=description,
        role="img",
        **build_attributes(aria_label=description),
    )
