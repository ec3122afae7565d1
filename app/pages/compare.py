"""The Compare page: a synchronised replay of several agents, their returns and their disagreements."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from dash import ClientsideFunction, Dash, Input, Output, dcc, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.agents.loaders import can_create_env, has_policy
from rlvisitor.analysis.core.catalog import (
    AgentEntry,
    Environment,
    build_short_titles,
    list_conditions,
    select_common_condition,
    sort_agents_by_return,
)
from rlvisitor.analysis.core.columns import DISAGREEMENT
from rlvisitor.analysis.core.conditions import Condition, build_condition_titles
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.diagnosis.return_statistics import match_episodes_by_seed
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import DisagreementsRequest
from rlvisitor.app.pages.common.environment_select import (
    build_default_environment_attribute,
    build_environment_menu,
)
from rlvisitor.app.pages.common.job_status import build_job_status
from rlvisitor.app.presenters.comparison import build_comparison_content, list_compared_colours
from rlvisitor.app.url_state import CompareState, build_range_params
from rlvisitor.app.workflows.comparison.disagreements import (
    DisagreementOptions,
    Disagreements,
    open_disagreement_cache,
)
from rlvisitor.app.workflows.comparison.returns import (
    build_compared_titles,
    find_first_divergence,
    is_self_comparison,
    select_own_conditions,
)
from rlvisitor.components.common.conditions import build_condition_menu, build_missing_condition_chip
from rlvisitor.components.common.controls import Node, build_button, build_link, build_menu, build_notice
from rlvisitor.components.common.episode_player import build_player_data, build_replay_panel
from rlvisitor.components.comparison.scores import (
    DisagreementCard,
    build_cumulative_reward_figure,
    build_disagreement_card,
)

MAX_SEEDS = 200
ADDITIONAL_EPISODES = 10


def build_layout(context: DashboardContext) -> Node:
    return html.Div(
        [
            html.Header([html.H1("Compare"), html.Div(id="compare-menus", className="menus grow")]),
            build_replay_panel("replay-header"),
            html.Section(id="returns", className="panel"),
            html.Section(id="disagreements", className="panel"),
            dcc.Store("tracks-data"),
        ],
        id="compare",
        className="scroll",
        **build_default_environment_attribute(context),
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("compare-menus", "children"),
        Output("returns", "children"),
        Input("compare-view", "data"),
        Input("revision", "data"),
    )
    def update_returns(query: str, _revision: str) -> tuple[list[Node], list[Node]]:
        state = CompareState.parse(query)
        environment, agents = _select_agents(context, state)
        return _build_menus(context, state, environment, agents), _build_returns_panel(
            state, environment, agents
        )

    @app.callback(
        Output("replay-header", "children"),
        Output("tracks-data", "data"),
        Input("replay-view", "data"),
        Input("revision", "data"),
    )
    def update_replay(query: str, _revision: str) -> tuple[list[Node], dict[str, Any] | None]:
        state = CompareState.parse(query)
        return _build_replay(context, state, *_select_agents(context, state))

    @app.callback(
        Output("disagreements", "children"), Input("disagreements-view", "data"), Input("revision", "data")
    )
    def update_disagreements(query: str, _revision: str) -> list[Node]:
        state = CompareState.parse(query)
        environment, agents = _select_agents(context, state)
        if len(agents) < 2 or is_self_comparison(agents):
            return []
        return _build_disagreements_panel(context, state, environment, agents)

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "showEpisodeTracks"), Input("tracks-data", "data")
    )


def _select_agents(context: DashboardContext, state: CompareState) -> tuple[Environment, list[AgentEntry]]:
    """Resolve the agents in `state`, each restricted to one condition.

    The first two default to the best by return, in training order. A single agent is split by condition.
    """
    if (environment := context.workspace_cache.find_environment(state.env)) is None:
        raise PreventUpdate
    agents_by_id = {agent.id: agent for agent in environment.agents if agent.episodes}
    selected_ids = agents_by_id.keys() & {state.a, state.b}
    ranked_ids = [
        agent.id for agent in sort_agents_by_return(environment.agents) if agent.id not in selected_ids
    ]
    best_ids = ranked_ids[: 2 - len(selected_ids)]
    default_ids = (agent_id for agent_id in agents_by_id if agent_id in best_ids)
    agent_ids = [key if key in agents_by_id else next(default_ids, "") for key in (state.a, state.b)]
    unique_ids = dict.fromkeys([*agent_ids, state.c, state.d])
    agents = [agents_by_id[agent_id] for agent_id in unique_ids if agent_id in agents_by_id]
    condition_name = state.condition if any(agent.find_group(state.condition) for agent in agents) else None
    if len(agents) == 1:
        return environment, select_own_conditions(agents[0], condition_name)
    return environment, select_common_condition(agents, condition_name)


def _build_menus(
    context: DashboardContext, state: CompareState, environment: Environment, agents: list[AgentEntry]
) -> list[Node]:
    titles = build_short_titles([agent for agent in environment.agents if agent.episodes])
    optional_titles = {"": "no other", **titles}
    menus = [
        build_menu("", "a", titles, agents[0].id, "First agent"),
        build_menu("against", "b", titles, agents[min(1, len(agents) - 1)].id, "Second agent"),
        build_menu("and", "c", optional_titles, "", "Third agent"),
        build_menu("and", "d", optional_titles, "", "Fourth agent"),
    ]
    menu_count = 4 if state.c or state.d else 3
    return [
        build_environment_menu(context, environment),
        *menus[: min(menu_count, len(titles))],
        _build_condition_menu(state, environment, agents),
        build_missing_condition_chip(state.condition, agents),
    ]


def _get_compared_condition(state: CompareState, agents: Sequence[AgentEntry]) -> Condition:
    """Return the condition that `state` names if one of `agents` is in it, and else the most common one."""
    conditions = list_conditions(agents)
    return next((condition for condition in conditions if condition.name == state.condition), conditions[0])


def _build_condition_menu(
    state: CompareState, environment: Environment, agents: Sequence[AgentEntry]
) -> Node:
    """Offer the conditions of `agents`, unless each has only the one that it is compared in."""
    agent_ids = {agent.id for agent in agents}
    whole_agents = [agent for agent in environment.agents if agent.id in agent_ids]
    conditions = list_conditions(whole_agents)
    if is_self_comparison(agents):
        if len(conditions) < 3:
            return None
        titles = build_condition_titles(conditions)
        default_title = titles.pop(conditions[0].name)
        options = {"": "the other conditions", **titles}
        return build_menu(f"“{default_title}” against", "condition", options, "")
    if all(len(agent.conditions) == 1 for agent in whole_agents):
        return None
    return build_condition_menu(conditions, _get_compared_condition(state, agents))


def _build_record_button(label: str, state: CompareState, agents: Sequence[AgentEntry]) -> Node:
    if is_self_comparison(agents) or not all(
        has_policy(agent.spec) and can_create_env(agent.spec) for agent in agents
    ):
        return None
    request = {
        "ids": [agent.id for agent in agents],
        "title": format_count(len(agents), "agent"),
        "episodes": ADDITIONAL_EPISODES,
        "condition": _get_compared_condition(state, agents).name,
    }
    pinned_params = dict(zip("abcd", (agent.id for agent in agents), strict=False))
    tooltip = "Record as these episodes were played, on seeds that none of these agents has used"
    return build_button(label, tooltip, "outline", data_send={"record-more": request}, data_pin=pinned_params)


def _build_returns_panel(
    state: CompareState, environment: Environment, agents: list[AgentEntry]
) -> list[Node]:
    label_suffix = " of each" if len(agents) > 1 else ""
    correction = " Verdicts are corrected for the number of pairs." if len(agents) > 2 else ""
    header = [
        html.H2("Returns"),
        html.Span(
            f"Intervals allow for a failure that no episode has shown.{correction}", className="hint grow"
        ),
        _build_record_button(f"Record {ADDITIONAL_EPISODES} more{label_suffix}", state, agents),
    ]
    return [html.Header(header), *build_comparison_content(environment, agents)]


def _build_replay(
    context: DashboardContext, state: CompareState, environment: Environment, agents: list[AgentEntry]
) -> tuple[list[Node], dict[str, Any] | None]:
    """Return the replay's header, and the player's data or None if there is nothing to replay."""
    if len(agents) < 2:
        return [_build_single_agent_notice(environment)], None
    heading = html.H2("Replay")
    if not (episodes_by_seed := match_episodes_by_seed([agent.episodes for agent in agents])):
        subject = "conditions" if is_self_comparison(agents) else "agents"
        hint = html.Span(f"These {subject} have no seed in common.", className="hint grow")
        return [heading, hint, _build_record_button("Record them on the same seeds", state, agents)], None
    seeds = list(episodes_by_seed)
    selected_seed = state.seed if state.seed is not None and state.seed in episodes_by_seed else seeds[0]
    seed_options = {}
    for seed in sorted({*seeds[:MAX_SEEDS], selected_seed}):
        returns_text = " · ".join(format_number(info.total_reward) for info in episodes_by_seed[seed])
        seed_options[str(seed)] = f"{seed} (returns {returns_text})"
    episodes = episodes_by_seed[selected_seed]
    divergence_step = find_first_divergence(context.store, episodes)
    jump_control = (
        html.Span("The actions are the same throughout.", className="hint")
        if divergence_step is None
        else build_button(
            f"Jump to the first differing action, step {divergence_step:,}",
            className="outline",
            data_seek=divergence_step,
        )
    )
    explore_url = f"{context.prefix}explore?{urlencode({'env': environment.key})}"
    tracks = [
        (info, title, f"{explore_url}&episode={info.id}")
        for info, title in zip(episodes, build_compared_titles(agents), strict=True)
    ]
    colours = list_compared_colours(environment, agents)
    colours_by_episode = {
        info.id: colour
        for info, colour in zip(episodes, colours, strict=True)
        if info.total_reward is not None
    }
    figure = build_cumulative_reward_figure(
        {episode_id: context.store.open_episode(episode_id).rewards for episode_id in colours_by_episode},
        [*colours_by_episode.values()],
        divergence_step,
        max(info.length for info in episodes),
    )
    player_data = build_player_data(environment.key, agents[0].spec.has_image_observations, tracks, figure)
    for track, colour in zip(player_data["tracks"], colours, strict=True):
        track["colour"] = colour
    return [heading, build_menu("on seed", "seed", seed_options, str(seeds[0])), jump_control], player_data


def _build_single_agent_notice(environment: Environment) -> Node:
    title = "A comparison needs two agents"
    if sum(bool(agent.episodes) for agent in environment.agents) >= 2:
        return build_notice(title, html.P("Choose two different ones above."))
    add_button = build_button("Add an agent", className="primary", data_sidebar="open")
    return build_notice(title, html.P(f"Only one has episodes of {environment.title}."), add_button)


def _build_disagreements_panel(
    context: DashboardContext, state: CompareState, environment: Environment, agents: list[AgentEntry]
) -> list[Node]:
    titles = build_short_titles(agents)
    leader = next((agent for agent in agents if agent.id == state.leader), agents[0])
    other_agents = {agent.id: agent for agent in agents if agent is not leader}
    other = other_agents.get(state.challenger) or next(iter(other_agents.values()))
    other_titles = {agent_id: titles[agent_id] for agent_id in other_agents}
    header = [
        html.H2("Disagreements"),
        build_menu("in the episodes of", "leader", titles, agents[0].id),
        build_menu("with", "challenger", other_titles, other.id, "The agent that is evaluated on them"),
        html.Span(className="grow"),
    ]
    try:
        branches = open_disagreement_cache(context.store, leader, other, DisagreementOptions())
    except VisitorError as error:
        return [html.Header(header), html.P(str(error), className="hint padded")]
    explore_query = urlencode({"env": environment.key, "colour": DISAGREEMENT, "panel": "training"})
    header.append(build_link("All agents on the map", f"{context.prefix}explore?{explore_query}", "outline"))
    if (result := branches.read_result(Disagreements)) is None:
        request = DisagreementsRequest(
            leader_id=leader.id, other_id=other.id, condition_name=leader.default_group.name
        )
        job = (
            None
            if context.job_queue.is_recording()
            else context.on_demand_jobs.ensure(request, "Disagreements", branches.key)
        )
        return [html.Header(header), build_job_status(job, "Evaluating both policies on the same states")]
    colours = dict(
        zip((agent.id for agent in agents), list_compared_colours(environment, agents), strict=True)
    )
    cards = _build_disagreement_cards(context, environment, (leader, other), titles, colours, result)
    if cards and all(card.video_url for card in cards):
        download = f"disagreements.mp4?key={result.key}"
        header.append(build_button("MP4", "Save the clips as one video", "outline", data_download=download))
    summary = f"{titles[other.id]} would act differently on {format_percent(result.share)} of these steps. "
    if cards:
        summary += f"At the largest disagreements, it is rolled out for up to {result.horizon} steps. "
    return [
        html.Header(header),
        html.P(summary + result.problem, className="hint measure"),
        html.Div([build_disagreement_card(card) for card in cards], className="clips"),
    ]


def _build_disagreement_cards(
    context: DashboardContext,
    environment: Environment,
    agents: tuple[AgentEntry, AgentEntry],
    titles: Mapping[str, str],
    colours: Mapping[str, str],
    result: Disagreements,
) -> list[DisagreementCard]:
    cards = []
    for index, clip in enumerate(result.clips):
        info = context.store.open_episode(clip.episode).info
        sides = [
            (titles[agent.id], colours[agent.id], action, clip_return)
            for agent, action, clip_return in zip(agents, clip.actions, clip.earned, strict=True)
        ]
        has_frames = clip.filmed if clip.branch else not info.no_frames_reason
        range_params = build_range_params(clip.episode, clip.t, clip.start, clip.end)
        cards.append(
            DisagreementCard(
                rank=index + 1,
                caption=f"{info.title}, step {clip.t:,}",
                sides=sides,
                video_url=f"{context.prefix}media/divergence/{result.key}/{index}.gif"
                if has_frames
                else None,
                explore_url=f"{context.prefix}explore?{urlencode({'env': environment.key, **range_params})}",
            )
        )
    return cards
