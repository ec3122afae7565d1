"""Agent cards, each with the statistics of one condition and, when expanded, its episodes and notes."""

from collections.abc import Sequence
from typing import NamedTuple

import dash_bootstrap_components as dbc
from dash import html

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.columns import CONDITION
from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.conditions import build_condition_titles
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.success.outcome import OutcomeSummary
from rlvisitor.components.agents.glyph import GlyphScale, build_agreement, build_glyph
from rlvisitor.components.agents.load_check import build_load_check, build_warning_icon
from rlvisitor.components.agents.outcome_rates import format_unknown_outcomes
from rlvisitor.components.common.conditions import ConditionIdFactory, build_outcome_bar
from rlvisitor.components.common.controls import (
    Node,
    build_attributes,
    build_button,
    build_icon_button,
    build_swatch,
)


class CardData(NamedTuple):
    """An agent, and the condition whose statistics its card displays."""

    agent: AgentEntry
    group: ConditionGroup | None
    """None if the agent has no episode in the requested condition."""
    condition_title: str | None
    """None if the environment has only one condition."""
    colour: str
    shows_outcomes: bool
    """Whether any episode of the environment has an outcome."""


def filter_agents(agents: Sequence[AgentEntry], search_text: str) -> list[AgentEntry]:
    """Return the agents whose title, id, environment or notes contain every word, ignoring case."""

    def get_searchable_text(agent: AgentEntry) -> str:
        return " ".join(
            [agent.title, agent.id, agent.spec.env.id, agent.notes.description, *agent.notes.tags]
        )

    return [
        agent
        for agent in agents
        if all(word in get_searchable_text(agent).casefold() for word in search_text.casefold().split())
    ]


def build_tags(agent: AgentEntry) -> list[Node]:
    return [html.Span(tag, className="tag") for tag in agent.notes.tags]


def build_agent_card(
    card: CardData, title: str, scale: GlyphScale, is_open: bool, make_condition_id: ConditionIdFactory
) -> html.Div:
    """Build an agent's card for the Explore page, expanded if `is_open`."""
    agent, group, condition_title, colour, shows_outcomes = card
    # The card is narrow, so a checkpoint's run goes on the second line.
    title = title.removeprefix(f"{agent.spec.run} · ")
    subtitle_parts = [
        _format_episode_count(agent, group),
        *(part for part in (agent.spec.run, agent.spec.name) if part not in title),
    ]
    name_button = build_button(
        [
            html.Strong([build_swatch(colour), html.Span(title), build_warning_icon(agent)]),
            html.Small(" · ".join(subtitle_parts)),
        ],
        f"Select {agent.title}",
        "card-name",
        data_toggle={"focus": f"agent:{agent.id}"},
    )
    expand_button = build_icon_button(
        "up" if is_open else "down",
        "Collapse" if is_open else "Show episodes, pipeline and notes",
        data_set={"open": None if is_open else agent.id, "episodes_page": None},
    )
    statistics: list[Node] = []
    footer: list[Node] = []
    if group and not agent.spec.is_off_policy:
        score = html.Span(format_number(group.mean_return), className="score", title="Mean return")
        statistics = [score, build_glyph(group, scale, colour)]
    if group and group.episodes:
        footer = [
            _build_success_rate(group.outcomes) if shows_outcomes and not agent.spec.is_off_policy else None,
            build_agreement(agent),
            html.Small(condition_title, className="card-condition", title=group.name)
            if condition_title
            else None,
        ]
    return html.Div(
        [
            html.Div([name_button, *statistics, expand_button], className="card-head"),
            html.Div([*filter(None, footer), *build_tags(agent)], className="card-foot"),
            _build_card_details(card, make_condition_id) if is_open else None,
        ],
        className="agent-card",
        **build_attributes(data_agent=agent.id),
    )


def build_static_agent_card(card: CardData, scale: GlyphScale) -> html.Div:
    """Build an agent's card for the report, without controls."""
    agent, group, condition_title, colour, shows_outcomes = card
    summary, glyph, success_rate = "No episodes", None, None
    if group and group.episodes:
        summary = f"Return {group.return_text} over {format_count(len(group.episodes), 'episode')}"
        if condition_title or group.condition.greedy is not None or group.condition.step_cap:
            summary += f", {condition_title or build_condition_titles([group.condition])[group.name]}"
        glyph = None if agent.spec.is_off_policy else build_glyph(group, scale, colour)
        success_rate = _build_success_rate(group.outcomes) if shows_outcomes else None
    header = html.Div(
        [html.Strong([build_swatch(colour), " ", agent.title]), html.Div(html.Small(summary)), success_rate],
        className="grow",
    )
    return html.Div(
        [
            html.Div([header, glyph], className="flex-between"),
            html.Div(build_tags(agent), className="chips") if agent.notes.tags else None,
            html.P(agent.notes.description, className="note") if agent.notes.description else None,
            *build_load_check(agent, colour),
        ],
        className="printed-card",
    )


def _format_episode_count(agent: AgentEntry, group: ConditionGroup | None) -> str:
    total_text = format_count(len(agent.episodes), "episode")
    if group is None:
        return "no episodes in this condition"
    return f"{len(group.episodes):,} of {total_text}" if len(agent.conditions) > 1 else total_text


def _build_success_rate(outcomes: OutcomeSummary) -> Node:
    text = (
        f"success {outcomes.format_rate('success')}"
        if outcomes.is_known
        else f"outcome {format_unknown_outcomes(outcomes)}"
    )
    return html.Small(
        [build_outcome_bar(outcomes), text], className="success-rate", title=outcomes.describe()
    )


def _build_condition_rows(agent: AgentEntry, make_condition_id: ConditionIdFactory) -> Node:
    """Build buttons that focus and delete each condition, or return None if the agent has only one."""
    if len(agent.conditions) < 2:
        return None
    titles = build_condition_titles(group.condition for group in agent.conditions)
    rows = []
    for group in agent.conditions:
        statistics: list[Node] = [build_outcome_bar(group.outcomes), html.B(format_number(group.mean_return))]
        focus_button = build_button(
            [html.Span(titles[group.name]), *(() if group.condition.is_example else statistics)],
            f"Select this condition: {format_count(len(group.episodes), 'episode')}",
            "",
            data_toggle={"focus": f"{CONDITION}:{group.name}"},
        )
        full_title = f"{agent.title} ({titles[group.name]})"
        request = {"ids": [make_condition_id(agent.id, group.name)], "title": full_title}
        delete_button = build_icon_button(
            "bin", f"Delete {full_title}", data_send={"delete-request": request}
        )
        rows.append(html.Div([focus_button, delete_button]))
    listed_count = len(agent.listed_conditions)
    children: list[Node] = [*rows[:listed_count]]
    if folded_rows := rows[listed_count:]:
        summary = html.Summary(agent.folded_title)
        children.append(html.Details([summary, *folded_rows]))
    return html.Div(children, className="card-conditions")


def _build_card_details(card: CardData, make_condition_id: ConditionIdFactory) -> html.Div:
    agent, group, colour = card.agent, card.group, card.colour
    texts = {"description": agent.notes.description, "tags": ", ".join(agent.notes.tags)}
    return html.Div(
        [
            html.P(group.outcomes.describe(), className="hint") if group and group.outcomes.sources else None,
            _build_condition_rows(agent, make_condition_id),
            html.Div(id="card-episodes", **build_attributes(data_agent=agent.id)),
            *build_load_check(agent, colour),
            dbc.Textarea(
                id="card-description",
                value=texts["description"],
                placeholder="Description",
                rows=2,
                size="sm",
                debounce=True,
                maxlength=10_000,
            ),
            dbc.Input(
                id="card-tags",
                value=texts["tags"],
                placeholder="Tags, separated by commas",
                size="sm",
                debounce=True,
            ),
            html.P(f"By {', '.join(agent.notes.authors)}" if agent.notes.authors else None, className="hint"),
            # The browser saves the notes as they are typed, and writes the status here.
            html.Div(id="card-saved", role="status", **build_attributes(data_stored=texts)),
        ],
        className="card-more",
    )
