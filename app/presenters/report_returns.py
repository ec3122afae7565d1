"""The report's panel of returns and outcome rates, with a table per condition."""

from collections.abc import Mapping, Sequence

from dash import html

from rlvisitor.analysis.core.catalog import AgentEntry, Environment, build_short_titles
from rlvisitor.app.workflows.comparison.returns import compute_agent_score
from rlvisitor.components.agents.outcome_rates import build_outcome_source, has_outcomes
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.conditions import get_condition_titles
from rlvisitor.components.common.controls import Node, build_panel
from rlvisitor.components.comparison.scores import ScoreRow, build_score_table


def build_returns_panel(environment: Environment) -> Node:
    """Build the panel, or return None if no episode has a return or an outcome."""
    titles, content = get_condition_titles(environment.agents), list[Node]()
    agent_titles, colours = build_short_titles(environment.agents), assign_agent_colours(environment.agents)
    for condition in environment.listed_conditions:
        agents = [
            agent.select_condition(condition.name)
            for agent in environment.agents
            if (group := agent.find_group(condition.name)) and (group.returns or group.outcomes.sources)
        ]
        if agents:
            heading = (
                html.H3(f"Condition: {titles[condition.name]}", className="condition-heading")
                if titles
                else None
            )
            content += [heading, _build_table(agents, agent_titles, colours)]
    if not content:
        return None
    groups = [group for agent in environment.agents for group in agent.conditions]
    # The caption of a table with outcomes names their source, but not a definition's query.
    if environment.success_definition or not has_outcomes(groups):
        source = build_outcome_source(groups, environment.success_definition)
        content.append(html.P(source, className="hint outcome-source"))
    title = "Returns and outcomes" if has_outcomes(groups) else "Returns"
    return build_panel(title, *content, hint="Each condition has its own table and scale." if titles else "")


def _build_table(agents: Sequence[AgentEntry], titles: Mapping[str, str], colours: Mapping[str, str]) -> Node:
    """Build the score table of `agents`, which all have the same single condition."""
    rows = [
        ScoreRow(
            titles[agent.id],
            colours[agent.id],
            len(agent.episodes),
            agent.returns,
            score.mean,
            score.iqm,
            agent.default_group.outcomes,
        )
        for agent, score in zip(agents, map(compute_agent_score, agents), strict=True)
    ]
    return build_score_table(rows)
