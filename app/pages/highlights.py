"""The Highlights page: the clips, rules and counterfactuals of one agent, or of two side by side."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode

from dash import Dash, Input, Output, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.catalog import (
    AgentEntry,
    Environment,
    build_short_titles,
    list_conditions,
    select_common_condition,
    sort_agents_by_return,
)
from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.summaries.importance import MEASURES
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.common.counterfactual_cards import (
    build_generator_prompt,
    build_linked_counterfactual_card,
)
from rlvisitor.app.pages.common.environment_select import (
    build_default_environment_attribute,
    build_environment_menu,
)
from rlvisitor.app.presenters.highlights import build_clip_card_data
from rlvisitor.app.url_state import HighlightsState, build_range_params
from rlvisitor.app.workflows.explanations.counterfactuals import sample_counterfactuals
from rlvisitor.app.workflows.feedback.session_setup import get_feedback_error
from rlvisitor.app.workflows.summaries.highlights import (
    Clip,
    HighlightOptions,
    compute_highlights,
    list_agent_measures,
)
from rlvisitor.app.workflows.summaries.rules import describe_policy
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.conditions import (
    build_condition_menu,
    build_group_summary,
    build_missing_condition_chip,
    get_condition_titles,
)
from rlvisitor.components.common.controls import (
    Node,
    build_button,
    build_link,
    build_menu,
    build_placeholder,
    build_segmented_control,
    build_swatch,
)
from rlvisitor.components.summaries.highlights import (
    ClipCard,
    build_clip_card,
    build_rule_row,
    build_summary_tabs,
)

COUNT_OPTIONS = {str(count): format_count(count, "clip") for count in (1, 2, 3, 4, 5, 6, 8, 10, 15, 20)}
LENGTH_OPTIONS = {str(length): f"{length} steps" for length in (11, 21, 41, 81, 161)}
DIVERSITY_OPTIONS = (
    ("true", "Diverse", "HIGHLIGHTS-DIV: skip states that are similar to a selected clip"),
    ("false", "Most important", "HIGHLIGHTS: the most important states, even if they are similar"),
)
GALLERY_SIZE = 4
# A section's element id is a column, a hyphen and a key of `LOADING_TEXTS`.
COLUMNS = ("first", "second")
LOADING_TEXTS = {
    "clips": "Selecting the clips",
    "words": "Fitting the rules",
    "gallery": "Searching for counterfactuals",
}


class _Column(NamedTuple):
    """An agent, and its episodes in the condition that the page summarises."""

    agent: AgentEntry
    group: ConditionGroup
    condition_title: str | None
    """None if the displayed agents have only one condition."""


SectionBuilder = Callable[[DashboardContext, HighlightsState, Environment, _Column], list[Node]]


def build_layout(context: DashboardContext) -> Node:
    defaults = HighlightsState()
    controls = [
        build_summary_tabs(context.prefix, "Policy"),
        html.Div(id="summary-menus", className="menus grow"),
        build_segmented_control("diverse", DIVERSITY_OPTIONS, "true"),
        build_menu("", "count", COUNT_OPTIONS, str(defaults.count), "Number of clips"),
        build_menu("of", "length", LENGTH_OPTIONS, str(defaults.length), "Length of each clip"),
    ]
    columns = [
        html.Div(
            [build_placeholder(f"{column}-{section}", text) for section, text in LOADING_TEXTS.items()],
            className="summary",
        )
        for column in COLUMNS
    ]
    return html.Div(
        [html.Header(controls), html.Div(columns, className="summaries")],
        id="highlights",
        className="scroll",
        **build_default_environment_attribute(context),
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(Output("summary-menus", "children"), Input("pair-view", "data"), Input("revision", "data"))
    def update_menus(query: str, _revision: str) -> list[Node]:
        state = HighlightsState.parse(query)
        environment, columns = _select_columns(context, state)
        agents = [column.agent for column in columns]
        titles = build_short_titles([agent for agent in environment.agents if agent.episodes])
        agent_measures = [
            list_agent_measures(context.store, agent.select_condition(group.name))
            for agent, group, _ in columns
        ]
        current = next((group for _, group, _ in columns if group.name == state.condition), columns[0].group)
        measures = {key: MEASURES[key].label for key in agent_measures[0] if key in agent_measures[-1]}
        return [
            build_environment_menu(context, environment),
            build_menu("", "agent", titles, agents[0].id, "Agent"),
            build_menu("beside", "other", {"": "no other", **titles}, "", "A second agent")
            if len(titles) > 1
            else None,
            build_condition_menu(list_conditions(agents), current.condition),
            build_menu("by", "measure", {"": "the default measure", **measures}, "", "Importance measure"),
            build_missing_condition_chip(state.condition, agents),
        ]

    for agent_index, column in enumerate(COLUMNS):
        for section, build_section, store_id in (
            ("clips", _build_clips_section, "summary-view"),
            ("words", _build_rules_section, "pair-view"),
            ("gallery", _build_counterfactuals_section, "gallery-view"),
        ):
            app.callback(
                Output(f"{column}-{section}", "children"), Input(store_id, "data"), Input("revision", "data")
            )(partial(_update_section, context, build_section, agent_index))


def _select_columns(context: DashboardContext, state: HighlightsState) -> tuple[Environment, list[_Column]]:
    """Resolve the one or two agents in `state` and their condition. The first defaults to the best."""
    if (environment := context.workspace_cache.find_environment(state.env)) is None:
        raise PreventUpdate
    agents_by_id = {agent.id: agent for agent in environment.agents if agent.episodes}
    agents = [agents_by_id.get(state.agent, sort_agents_by_return(environment.agents)[0])]
    if state.other in agents_by_id:
        agents.append(agents_by_id[state.other])
    condition_titles = get_condition_titles(agents)
    condition_name = state.condition if state.condition in condition_titles else None
    groups = (agent.default_group for agent in select_common_condition(agents, condition_name))
    return environment, [
        _Column(agent, group, condition_titles.get(group.name))
        for agent, group in zip(agents, groups, strict=True)
    ]


def _update_section(
    context: DashboardContext, build_section: SectionBuilder, agent_index: int, query: str, _revision: str
) -> Node:
    state = HighlightsState.parse(query)
    environment, columns = _select_columns(context, state)
    if agent_index >= len(columns):
        return None
    try:
        content = build_section(context, state, environment, columns[agent_index])
    except VisitorError as error:
        content = [html.P(str(error), className="hint padded")]
    return html.Section(content, className="panel") if content else None


def _build_clips_section(
    context: DashboardContext, state: HighlightsState, environment: Environment, column: _Column
) -> list[Node]:
    agent, group, condition_title = column
    options = HighlightOptions(
        count=state.count,
        length=state.length,
        diverse=state.diverse,
        measure=state.measure or None,
        condition=group.name,
    )
    summary = compute_highlights(context.store, agent, options)
    colour = assign_agent_colours(environment.agents)[agent.id]
    cards = [
        _build_card_data(context, environment, agent, rank, clip)
        for rank, clip in enumerate(summary.clips, start=1)
    ]
    header = [
        build_swatch(colour),
        html.H2(agent.title),
        build_group_summary(group, condition_title),
    ]
    if cards and all(card.video_url for card in cards):
        download_query = urlencode({"agent": agent.id, **options.model_dump(exclude_none=True)})
        header += [
            build_button(
                suffix.upper(),
                "Save the clips as one video",
                "outline",
                data_download=f"highlights.{suffix}?{download_query}",
            )
            for suffix in ("mp4", "gif")
        ]
    measure = MEASURES[summary.measure]
    max_importance = max((clip.importance for clip in summary.clips), default=1)
    description = measure.description
    if len(cards) < state.count:
        description += f" The episodes contain only {format_count(len(cards), 'such clip')}."
    if max_importance == 0:
        description += " Every step has an importance of zero, so these clips are only a sample."
    if any(other.group.name != group.name for other in _select_columns(context, state)[1]):
        description += " The two agents are shown in different conditions."
    clips = [_add_correct_link(agent, card, build_clip_card(card, max_importance, colour)) for card in cards]
    return [
        html.Header(header),
        html.P([html.B(f"{measure.label}. "), description], className="hint measure"),
        html.Div(clips, className="clips"),
    ]


def _add_correct_link(agent: AgentEntry, card: ClipCard, component: Node) -> Node:
    """Wrap `component` with a link to the correction page, if the agent can learn from feedback."""
    if get_feedback_error(agent):
        return component
    url = card.explore_url.replace("explore?", "teach/correct?", 1)
    return html.Div(
        [component, build_link("Correct", url, tooltip="Give feedback on this clip")], className="correctable"
    )


def _build_card_data(
    context: DashboardContext, environment: Environment, agent: AgentEntry, rank: int, clip: Clip
) -> ClipCard:
    explore_params = {
        "env": environment.key,
        **build_range_params(clip.episode, clip.t, clip.start, clip.end),
        "curve": "importance",
        "mark": json.dumps(["t", None, None, [clip.episode, clip.start], [clip.episode, clip.end - 1]]),
    }
    explore_url = f"{context.prefix}explore?{urlencode(explore_params)}"
    has_images = (
        context.store.open_episode(clip.episode).frames is not None or agent.spec.has_image_observations
    )
    video_query = urlencode(clip.model_dump(include={"t", "start", "end"}))
    video_url = f"{context.prefix}media/highlight/{clip.episode}.gif?{video_query}" if has_images else None
    return build_clip_card_data(context.store, agent, rank, clip, video_url, explore_url)


def _build_rules_section(
    context: DashboardContext, _state: HighlightsState, environment: Environment, column: _Column
) -> list[Node]:
    agent, group, _ = column
    colour = assign_agent_colours(environment.agents)[agent.id]
    rows = [
        build_rule_row(
            rule.text, rule.share, rule.agreement, rule.usual, f"{context.prefix}explore?{rule.link}", colour
        )
        for rule in context.worker(describe_policy, context.store, agent, environment.key, group.name)
    ]
    hint = "Fitted on two thirds of the steps, and validated on the rest."
    return [
        html.Header([html.H2("Rules"), html.Span(hint, className="hint")]),
        html.Div(rows, className="sentences"),
    ]


def _build_counterfactuals_section(
    context: DashboardContext, state: HighlightsState, environment: Environment, column: _Column
) -> list[Node]:
    agent, group, _ = column
    if agent.spec.action.kind != "discrete":
        return []
    actions = {name: name for name in agent.spec.action.names}
    counterfactuals = context.worker(
        partial(sample_counterfactuals, condition_name=group.name),
        context.store,
        agent,
        GALLERY_SIZE,
        actions.get(state.preferred),
        actions.get(state.target),
    )
    cards = [
        build_linked_counterfactual_card(context, agent, counterfactual, {"env": [environment.key]})
        for counterfactual in counterfactuals
    ]
    header = [
        html.H2("Counterfactuals"),
        build_menu("from", "preferred", {"": "any action", **actions}, "", "The greedy action"),
        build_menu("to", "target", {"": "any other", **actions}, "", "The target action"),
    ]
    content = cards or html.P("No recorded state matches that pair.", className="hint")
    return [
        html.Header(header),
        build_generator_prompt(context, agent),
        html.Div(content, className="gallery"),
    ]
