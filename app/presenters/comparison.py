"""The scores and verdicts of compared agents."""

from collections.abc import Sequence
from itertools import combinations
from math import dist

from dash import html

from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.conditions import build_condition_titles
from rlvisitor.app.workflows.comparison.returns import (
    build_compared_titles,
    compare_selected_agents,
    is_self_comparison,
)
from rlvisitor.components.common.colours import CATEGORICAL_PALETTE, assign_agent_colours, hex_to_rgb
from rlvisitor.components.common.controls import Node
from rlvisitor.components.comparison.scores import ScoreRow, build_comparison_row, build_score_table

# The least Euclidean distance between the RGB colours of compared agents.
MIN_COLOUR_DISTANCE = 60


def list_compared_colours(environment: Environment, agents: Sequence[AgentEntry]) -> list[str]:
    """Return each agent's colour, or categorical colours if two are similar, as adjacent checkpoints' are."""
    colours_by_agent = assign_agent_colours(environment.agents)
    colours = [colours_by_agent[agent.id] for agent in agents]
    pairs = combinations(hex_to_rgb(colours).tolist(), 2)
    if any(dist(first, second) < MIN_COLOUR_DISTANCE for first, second in pairs):
        return [*CATEGORICAL_PALETTE[: len(agents)]]
    return colours


def build_comparison_content(environment: Environment, agents: Sequence[AgentEntry]) -> list[Node]:
    """Build the score table and the verdict on each pair of `agents`, which have one condition each."""
    comparison, titles = compare_selected_agents(agents), build_compared_titles(agents)
    condition_titles = build_condition_titles(agent.default_group.condition for agent in agents)
    shows_conditions = len(condition_titles) > 1 and not is_self_comparison(agents)
    score_rows = [
        ScoreRow(
            title,
            colour,
            len(agent.episodes),
            score.returns,
            score.mean,
            score.iqm,
            agent.default_group.outcomes,
            condition_titles[score.condition] if shows_conditions else "",
        )
        for agent, score, title, colour in zip(
            agents, comparison.scores, titles, list_compared_colours(environment, agents), strict=True
        )
    ]
    verdict_rows = [
        build_comparison_row(pair.sentence, pair_titles, pair.duel, pair.success)
        for pair, pair_titles in zip(comparison.pairs, combinations(titles, 2), strict=True)
    ]
    return [build_score_table(score_rows), html.Div(verdict_rows, className="pair-comparisons")]
