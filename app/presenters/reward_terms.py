"""The panel of reward terms, for Explore and the report."""

from dash import html

from rlvisitor.analysis.core.catalog import list_conditions
from rlvisitor.analysis.core.columns import CONDITION
from rlvisitor.analysis.core.selection import SelectionQuery
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.outcomes.reward_term_totals import compute_term_totals, list_agents_with_terms
from rlvisitor.app.url_state import RewardTermsState
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.components.common.controls import Node, build_panel
from rlvisitor.components.embedding.episode_filters import build_condition_note
from rlvisitor.components.episodes.reward_terms import build_reward_terms_panel


def build_reward_terms_tab(
    embedded_steps: EmbeddedSteps, focus: tuple[str, ...], state: RewardTermsState
) -> list[Node]:
    """Build the panel for the condition of the selection `focus`. At least one agent must log terms."""
    table = embedded_steps.table
    agents = list_agents_with_terms(table)
    conditions = list_conditions(agents)
    condition = embedded_steps.choose_condition(SelectionQuery(focus))
    if condition not in conditions and f"{CONDITION}:{condition.name}" in focus:
        return [html.P("No episode in the selected condition logs reward terms.", className="hint")]
    condition = condition if condition in conditions else conditions[0]
    totals = compute_term_totals(table, agents, condition.name)
    titles = {agent.id: agent.spec.name for agent in agents}
    return [
        build_reward_terms_panel(totals, titles, state.terms_agent, state.terms_page),
        build_condition_note(embedded_steps.format_condition(condition)),
    ]


def build_reward_terms_section(table: StepTable, condition_name: str | None = None) -> html.Section | None:
    """Build the report's panel, or return None if no agent logs terms.

    It is of the condition `condition_name` if such an agent has it, and else of the one that most have.
    """
    if not (agents := list_agents_with_terms(table)):
        return None
    has_condition = any(agent.find_group(condition_name or "") for agent in agents)
    totals = compute_term_totals(table, agents, condition_name if has_condition else None)
    panel = build_reward_terms_panel(totals, {agent.id: agent.spec.name for agent in agents}, is_static=True)
    hint = f"Condition: {totals.condition}" if len(totals.conditions) > 1 else ""
    return build_panel("Reward terms", panel, hint=hint)
