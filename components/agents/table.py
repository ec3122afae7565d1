"""The Agents page's table, which groups the agents by environment, training run and condition."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from urllib.parse import urlencode

from dash import html

from rlvisitor.analysis.agents.loaders import can_create_env, has_policy
from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.focus_tokens import build_focus_tokens
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.components.agents.cards import build_tags
from rlvisitor.components.agents.glyph import GlyphScale, build_agreement, build_glyph
from rlvisitor.components.agents.outcome_rates import (
    build_outcome_source,
    build_rate_cells,
    build_rate_headings,
    has_outcomes,
)
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.conditions import ConditionIdFactory, get_condition_titles
from rlvisitor.components.common.controls import (
    Node,
    build_attributes,
    build_button,
    build_icon,
    build_icon_button,
    build_link,
    build_swatch,
)


def build_environment_section(
    environment: Environment,
    visible_agents: Sequence[AgentEntry],
    prefix: str,
    findings: list[Node],
    make_condition_id: ConditionIdFactory,
) -> html.Section:
    """Build one environment's panel: a header, the table, the source of its outcomes, and the findings.

    Args:
        environment: The environment. Colours, glyphs and totals are computed over all of its agents.
        visible_agents: The agents that get a row, with those of a run adjacent.
        prefix: The dashboard's URL prefix.
        findings: The finding rows to display under the table.
        make_condition_id: Makes the ids for the buttons that delete a condition.
    """
    builder = _TableBuilder(environment, prefix, make_condition_id)
    return html.Section(
        [
            _build_header(environment, prefix),
            builder.build_table(visible_agents),
            builder.build_caption(),
            html.Div(findings, className="findings"),
        ],
        className="panel",
    )


class _TableBuilder:
    """The colours, scale and columns that the rows of one environment share."""

    def __init__(self, environment: Environment, prefix: str, make_condition_id: ConditionIdFactory) -> None:
        self._environment, self._prefix, self._make_condition_id = environment, prefix, make_condition_id
        self._groups = [group for agent in environment.agents for group in agent.listed_conditions]
        self._colours = assign_agent_colours(environment.agents)
        self._scale = GlyphScale.from_groups(self._groups)
        self._condition_titles = get_condition_titles(environment.agents)
        self._has_outcomes = has_outcomes(self._groups)
        self._headings: list[html.Th] = [
            html.Th("Agent"),
            html.Th("Episodes", className="episodes"),
            html.Th("Steps", className="steps"),
            html.Th("Return", className="return", title="The mean and the standard deviation"),
            *(build_rate_headings() if self._has_outcomes else ()),
            html.Th(
                "Scaled across conditions" if self._condition_titles else "Relative to other agents",
                className="summary-glyph",
                title="The bars of all rows share one scale",
            ),
            html.Th(className="buttons"),
        ]

    def build_table(self, visible_agents: Sequence[AgentEntry]) -> html.Table:
        agents_by_run = defaultdict(list)
        for agent in self._environment.agents:
            agents_by_run[agent.spec.run].append(agent)
        rows = []
        for run, run_agents in groupby(visible_agents, key=lambda agent: agent.spec.run):
            if has_checkpoints := len(agents_by_run[run]) > 1:
                heading = html.Th([run, html.Small(format_count(len(agents_by_run[run]), "checkpoint"))])
                cells = [heading, *self._build_empty_cells(1), _build_agent_buttons(agents_by_run[run], run)]
                rows.append(html.Tr(cells, className="run-row"))
            for agent in run_agents:
                rows += self._build_agent_rows(agent, agent.spec.name if has_checkpoints else agent.title)
        return html.Table([html.Thead(html.Tr(self._headings)), html.Tbody(rows)], className="agents")

    def build_caption(self) -> Node:
        """Build the line that states the source of the outcomes, and offers to define success."""
        if not self._groups:
            return None
        definition = self._environment.success_definition
        button = build_button(
            "Edit the definition" if definition else "Define success",
            "Judge this environment's episodes by a query",
            "link",
            data_send={"success-request": {"env": self._environment.key}},
        )
        interval_note = "Under each rate is its 95% interval. " if self._has_outcomes else None
        return html.P(
            [*build_outcome_source(self._groups, definition), interval_note, button],
            className="hint outcome-source",
        )

    def _build_agent_rows(self, agent: AgentEntry, title: str) -> Iterator[html.Tr]:
        """Yield the agent's row and, if it has several conditions, a row with the statistics of each."""
        has_several_conditions = len(agent.conditions) > 1 or bool(agent.folded_conditions)
        url = _build_page_url(
            self._prefix, "explore", self._environment, focus=f"agent:{agent.id}", open=agent.id
        )
        condition_title = (
            self._condition_titles.get(agent.default_group.name)
            if agent.episodes and not has_several_conditions
            else None
        )
        name_cell = html.Td(
            [
                html.Div(
                    [
                        build_swatch(self._colours[agent.id]),
                        build_link(title, url, "agent-link"),
                        *build_tags(agent),
                    ],
                    title=agent.id,
                ),
                html.Small(condition_title, className="condition", title=agent.default_group.name)
                if condition_title
                else None,
                html.Small(agent.notes.description),
                *(html.P(warning, className="error") for warning in agent.warnings),
            ]
        )
        cells = _build_count_cells(len(agent.episodes), agent.steps)
        cells += (
            self._build_empty_cells(3)
            if has_several_conditions
            else self._build_statistics(agent, agent.default_group)
        )
        # With several conditions, each has its own button to record more.
        diagnose_url = _build_page_url(self._prefix, "diagnose", self._environment, agent=agent.id)
        tooltip = f"Diagnose {agent.title}"
        link = build_link(build_icon("pulse"), diagnose_url, "quiet square", tooltip, aria_label=tooltip)
        buttons = _build_agent_buttons([agent], agent.title, not has_several_conditions, link)
        yield html.Tr(
            [name_cell, *cells, buttons],
            className="totals-row" if has_several_conditions else None,
            **build_attributes(data_agent=agent.id),
        )
        if has_several_conditions:
            yield from (self._build_condition_row(agent, group) for group in agent.listed_conditions)
        if agent.folded_conditions:
            yield self._build_folded_row(agent)

    def _build_folded_row(self, agent: AgentEntry) -> html.Tr:
        """Build one row for all perturbed conditions and examples, which links to the Diagnose page."""
        groups, title = agent.folded_conditions, agent.folded_title
        url = _build_page_url(self._prefix, "diagnose", self._environment, agent=agent.id)
        tooltip = "Open the diagnosis. It selected these episodes, so no rate or mean includes them."
        if not all(group.condition.is_example for group in groups):
            url, tooltip = f"{url}&tab=stress", "Open the stress test"
        item_ids = [self._make_condition_id(agent.id, group.name) for group in groups]
        return html.Tr(
            [
                html.Td(html.Div(build_link(title, url, "condition-link", tooltip))),
                *_build_count_cells(
                    sum(len(group.episodes) for group in groups), sum(group.step_count for group in groups)
                ),
                *self._build_empty_cells(3),
                _build_buttons(f"{agent.title} ({title})", None, item_ids),
            ],
            className="condition-row",
        )

    def _build_condition_row(self, agent: AgentEntry, group: ConditionGroup) -> html.Tr:
        title = self._condition_titles[group.name]
        focus_tokens = build_focus_tokens(agent, group.name)
        url = _build_page_url(
            self._prefix, "explore", self._environment, focus=focus_tokens, only="true", open=agent.id
        )
        name: list[Node] = [build_link(title, url, "condition-link", f"Open in Explore: {group.name}")]
        if group is agent.default_group:
            name.append(html.Span("default", className="tag", title="Other pages open in this condition"))
        full_title = f"{agent.title} ({title})"
        can_record = _is_recordable(agent) and not group.condition.is_interrupted
        buttons = _build_buttons(
            full_title,
            {"ids": [agent.id], "condition": group.name} if can_record else None,
            [self._make_condition_id(agent.id, group.name)],
        )
        return html.Tr(
            [
                html.Td(html.Div(name)),
                *_build_count_cells(len(group.episodes), group.step_count),
                *self._build_statistics(agent, group),
                buttons,
            ],
            className="condition-row",
        )

    def _build_statistics(self, agent: AgentEntry, group: ConditionGroup) -> list[Node]:
        return [
            html.Td([group.return_text, _build_logged_return(agent, group)], className="return"),
            *(build_rate_cells(group.outcomes) if self._has_outcomes else ()),
            html.Td(
                build_agreement(agent) or build_glyph(group, self._scale, self._colours[agent.id]),
                className="summary-glyph",
            ),
        ]

    def _build_empty_cells(self, first_column: int) -> list[Node]:
        """Build a cell for each column from `first_column` to the buttons.

        A narrow page hides columns by class, which would make one cell with a `colSpan` too wide.
        """
        return [
            html.Td(className=getattr(heading, "className", None))
            for heading in self._headings[first_column:-1]
        ]


def _build_header(environment: Environment, prefix: str) -> html.Header:
    step_count = sum(agent.steps for agent in environment.agents)
    counts = {"agent": len(environment.agents), "episode": len(environment.episodes), "step": step_count}
    summary = ", ".join(format_count(count, noun) for noun, count in counts.items())
    children: list[Node] = [html.H2(environment.title), html.Span(summary, className="hint grow")]
    if step_count:
        report_path = f"report.html?{urlencode({'env': environment.key})}"
        children.append(
            build_button("Report", "Save a self-contained HTML report", "outline", data_download=report_path)
        )
        if len(environment.agents) > 1 or len(environment.conditions) > 1:
            children.append(build_link("Compare", _build_page_url(prefix, "compare", environment), "outline"))
        children.append(build_link("Diagnose", _build_page_url(prefix, "diagnose", environment), "outline"))
        children.append(build_link("Explore", _build_page_url(prefix, "explore", environment), "primary"))
    return html.Header(children)


def _build_page_url(prefix: str, page: str, environment: Environment, **params: str | list[str]) -> str:
    return f"{prefix}{page}?{urlencode({'env': environment.key, **params}, doseq=True)}"


def _build_count_cells(episode_count: int, step_count: int) -> list[Node]:
    return [
        html.Td(f"{episode_count:,}", className="episodes"),
        html.Td(f"{step_count:,}", className="steps"),
    ]


def _build_logged_return(agent: AgentEntry, group: ConditionGroup) -> Node:
    """Build the logged return if `group` is the condition that it is compared with, or else return None."""
    logged_return, comparison = agent.spec.logged, agent.log_comparison
    if not (logged_return and comparison) or group is not (comparison.group or agent.default_group):
        return None
    return html.Small(
        f"logged {logged_return.text}",
        className="has-gap" if comparison.has_gap else None,
        title=comparison.message,
    )


def _is_recordable(agent: AgentEntry) -> bool:
    return has_policy(agent.spec) and can_create_env(agent.spec)


def _build_agent_buttons(
    agents: Sequence[AgentEntry], title: str, may_record: bool = True, link: Node = None
) -> Node:
    agent_ids = [agent.id for agent in agents]
    can_record = may_record and all(map(_is_recordable, agents))
    return _build_buttons(title, {"ids": agent_ids} if can_record else None, agent_ids, link)


def _build_buttons(
    title: str, record_request: dict[str, object] | None, item_ids: list[str], link: Node = None
) -> Node:
    """Build a cell with `link`, and buttons that send `record_request`, if any, and delete `item_ids`."""
    buttons = [
        link,
        build_icon_button(
            "plus",
            f"Record more episodes of {title}",
            data_send={"record-more": record_request | {"title": title}},
        )
        if record_request
        else None,
        build_icon_button(
            "bin", f"Delete {title}", data_send={"delete-request": {"ids": item_ids, "title": title}}
        ),
    ]
    return html.Td(buttons, className="buttons")
