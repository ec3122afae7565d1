"""Captions of episodes. An unknown outcome is omitted, and so is the condition if there is only one."""

from collections.abc import Mapping

from rlvisitor.analysis.core.catalog import list_conditions
from rlvisitor.analysis.core.conditions import Condition, build_condition_titles
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.core.success.outcome import Outcome


def format_episode_title(title: str, outcome: Outcome) -> str:
    return title if outcome == "unknown" else f"{title}, {outcome}"


def build_displayed_conditions(table: StepTable) -> dict[str, str]:
    """Return the title of each condition of `table` by name, or an empty dict if there is only one."""
    titles = build_condition_titles(list_conditions(table.agents))
    return titles if len(titles) > 1 else {}


def format_condition_suffix(condition: Condition, condition_titles: Mapping[str, str]) -> str:
    """Return " (CONDITION)", or "" if `condition_titles` is empty."""
    return f" ({condition_titles[condition.name]})" if condition_titles else ""
