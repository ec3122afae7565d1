"""The displays of workspaces, agents and comparisons."""

from collections.abc import Sequence
from itertools import combinations

from dash import html

from rlvisitor.analysis.core.catalog import AgentEntry, Catalog, Environment
from rlvisitor.analysis.core.formatting import format_count, format_percent
from rlvisitor.app.notebook.displays.context import DisplayContext
from rlvisitor.app.notebook.displays.tables import build_listing
from rlvisitor.app.presenters.agent_cards import fit_glyph_scale, list_cards
from rlvisitor.app.presenters.comparison import list_compared_colours
from rlvisitor.app.presenters.report_returns import build_returns_panel
from rlvisitor.app.workflows.comparison.returns import AgentScore, Comparison, build_compared_titles
from rlvisitor.app.workspace import Workspace
from rlvisitor.components.agents.cards import build_static_agent_card
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.controls import Node, build_panel, build_swatch
from rlvisitor.components.comparison.scores import ScoreRow, build_comparison_row, build_score_table

MAX_CONDITION_TABLES = 4


def build_workspace_display(workspace: Workspace, _context: DisplayContext) -> list[Node]:
    def get_cells(environment: Environment) -> list[str]:
        agents = environment.agents
        counts = (
            len({agent.run_id for agent in agents}),
            len(agents),
            len(environment.episodes),
            sum(agent.steps for agent in agents),
            len(environment.conditions),
        )
        return [environment.title, *(f"{count:,}" for count in counts)]

    content: list[Node] = [html.P("No agents yet. Add some with record or import_.", className="padded")]
    if environments := workspace.store.load_catalog().environments:
        headings = ("Environment", "Runs", "Agents", "Episodes", "Steps", "Conditions")
        content = build_listing(headings, environments, get_cells)
    return [build_panel(f"Workspace {workspace.store.root.name}", *content)]


def build_agent_list_display(agents: Sequence[AgentEntry], _context: DisplayContext) -> list[Node]:
    """Build a table in the order of `agents`, with the statistics of each one's default condition."""
    colours: dict[str, str] = {}
    for environment in Catalog.from_agents(agents).environments:
        colours |= assign_agent_colours(environment.agents)

    def get_cells(item: tuple[int, AgentEntry]) -> list[object]:
        index, agent = item
        group = agent.default_group
        other_count = len(agent.conditions) - 1
        return [
            html.Small(index),
            [build_swatch(colours[agent.id]), " ", agent.title, html.Div(html.Small(html.Code(agent.id)))],
            html.Span(agent.spec.env.id, className="unbroken"),
            [group.name, html.Small(f" and {other_count} more" if other_count > 0 else None)],
            f"{len(group.episodes):,}",
            html.Span(group.return_text, className="unbroken"),
            "–" if group.success_rate is None else format_percent(group.success_rate),
        ]

    headings = ("", "Agent", "Environment", "Condition", "Episodes", "Return", "Success")
    listing = build_listing(headings, [*enumerate(agents)], get_cells)
    return [build_panel(format_count(len(agents), "agent"), *listing)]


def build_agent_display(agent: AgentEntry, _context: DisplayContext) -> list[Node]:
    [environment] = Catalog.from_agents([agent]).environments
    [card] = list_cards(environment)
    return [
        html.Div(build_static_agent_card(card, fit_glyph_scale([card])), className="printed-cards"),
        build_returns_panel(environment)
        if len(agent.listed_conditions) <= MAX_CONDITION_TABLES
        else _build_conditions_panel(agent),
    ]


def _build_conditions_panel(agent: AgentEntry) -> Node:
    listing = build_listing(
        ("Condition", "Episodes", "Return"),
        agent.listed_conditions,
        lambda group: [group.name, f"{len(group.episodes):,}", group.return_text],
    )
    return build_panel("Returns", *listing)


def build_comparison_display(comparison: Comparison, context: DisplayContext) -> list[Node]:
    """Build the table of the comparison's own scores, which later recordings do not change."""

    def is_current(agent: AgentEntry, score: AgentScore) -> bool:
        group = agent.find_group(score.condition)
        return group is not None and (group.returns, group.outcomes.estimate_rate("success")) == (
            score.returns,
            score.success,
        )

    scores = comparison.scores
    source = context.get_source(scores[0].agent, lambda agent: is_current(agent, scores[0]))
    agents = [source.catalog.get_agent(score.agent).select_condition(score.condition) for score in scores]
    titles = build_compared_titles(agents)
    has_one_condition = len({score.condition for score in scores}) == 1
    shows_outcomes = all(map(is_current, agents, scores, strict=True))
    rows = [
        ScoreRow(
            title,
            colour,
            len(agent.episodes) if shows_outcomes else score.episodes,
            score.returns,
            score.mean,
            score.iqm,
            agent.default_group.outcomes if shows_outcomes else None,
            "" if has_one_condition else score.condition,
        )
        for agent, score, title, colour in zip(
            agents, scores, titles, list_compared_colours(source.environment, agents), strict=True
        )
    ]
    verdicts = [
        build_comparison_row(pair.sentence, pair_titles, pair.duel, pair.success)
        for pair, pair_titles in zip(comparison.pairs, combinations(titles, 2), strict=True)
    ]
    return [
        build_panel(
            "Comparison",
            build_score_table(rows),
            html.Div(verdicts, className="pair-comparisons"),
            hint=f"Condition: {scores[0].condition}" if has_one_condition else "",
        )
    ]
