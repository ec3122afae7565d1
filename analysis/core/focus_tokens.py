"""The `focus` tokens of links that select an agent's steps in Explore."""

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.columns import CONDITION


def build_focus_tokens(agent: AgentEntry, condition_name: str) -> list[str]:
    """Return the tokens for the steps of `agent` in a condition, which is omitted if it has no other."""
    return [f"agent:{agent.id}", *([f"{CONDITION}:{condition_name}"] if len(agent.conditions) > 1 else [])]
