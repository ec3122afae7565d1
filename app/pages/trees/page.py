"""The layout and callbacks of the Trees page: a tree's diagram, beside the replay of its episodes."""

from typing import Any
from urllib.parse import urlencode

from dash import ClientsideFunction, Dash, Input, Output, dcc, html

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.focus_tokens import build_focus_tokens
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.trees.agent import LEAF_COLUMN, TREE_KIND
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.trees import training_forms, training_progress
from rlvisitor.app.url_state import TreesState
from rlvisitor.app.workflows.trees.export import compute_leaf_frequencies, load_tree_agent
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.conditions import build_group_summary, get_condition_titles
from rlvisitor.components.common.controls import Node, build_advice, build_button, build_menu, build_notice
from rlvisitor.components.common.episode_player import build_player_data, build_replay_panel
from rlvisitor.components.comparison.scores import build_cumulative_reward_figure
from rlvisitor.components.tree_charts import build_tree_diagram

MAX_LISTED_EPISODES = 100


def build_layout(context: DashboardContext) -> Node:
    tree_panels = html.Div(
        [html.Section(id="tree", className="panel"), build_replay_panel("tree-play")], id="tree-stage"
    )
    return html.Div(
        [
            training_forms.build_layout(context),
            html.Div([html.Div(id="tree-work"), tree_panels], id="tree-results"),
            dcc.Store("tree-data"),
        ],
        id="trees",
        className="workbench",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    training_forms.register_callbacks(app, context)
    training_progress.register_callbacks(app, context)

    @app.callback(
        Output("tree", "children"),
        Output("tree-play", "children"),
        Output("tree-data", "data"),
        Input("tree-view", "data"),
        Input("revision", "data"),
    )
    def render_tree(query: str, _revision: str) -> tuple[Any, ...]:
        state, catalog = TreesState.parse(query), context.workspace_cache.get_catalog()
        tree_agents = {agent.id: agent for agent in catalog.agents if agent.spec.kind == TREE_KIND}
        if not tree_agents:
            advice = build_advice(
                "Train one on the left, or distil an agent into one. CartPole takes a few seconds.",
                "it cannot train one.",
            )
            return build_notice("No trees yet", html.P(advice)), None, None
        newest_agent = max(tree_agents.values(), key=lambda agent: agent.added_at)
        agent = tree_agents.get(state.tree, newest_agent)
        condition = agent.condition_by_episode.get(state.play)
        group = agent.select_condition(condition.name if condition else None).default_group
        diagram = _build_diagram_panel(context, agent, group, tree_agents, newest_agent.id)
        return diagram, *_build_replay(context, state, agent)

    app.clientside_callback(ClientsideFunction("rlvisitor", "showEpisodeTracks"), Input("tree-data", "data"))


def _build_diagram_panel(
    context: DashboardContext,
    agent: AgentEntry,
    group: ConditionGroup,
    tree_agents: dict[str, AgentEntry],
    default_id: str,
) -> list[Node]:
    """Build the diagram of `agent`, with the statistics of the episodes in `group`."""
    tree_agent = load_tree_agent(context.store, agent)
    env_key = context.workspace_cache.get_catalog().get_agent_environment(agent.id).key

    def get_leaf_url(leaf_number: int) -> str:
        explore_query = {
            "env": env_key,
            "focus": build_focus_tokens(agent, group.name),
            "only": "true",
            "mark": f'["{LEAF_COLUMN}",{leaf_number},{leaf_number}]',
        }
        return f"{context.prefix}explore?{urlencode(explore_query, doseq=True)}"

    titles = {agent_id: f"{entry.spec.env.id}: {entry.title}" for agent_id, entry in tree_agents.items()}
    header = [
        build_menu("", "tree", titles, default_id, "Tree"),
        build_group_summary(group, get_condition_titles([agent]).get(group.name)),
        *(
            build_button(label, "Save the tree", "outline", data_download=f"tree.{suffix}?agent={agent.id}")
            for label, suffix in (("Python", "py"), ("JSON", "json"))
        ),
    ]
    leaf_frequencies = compute_leaf_frequencies(context.store, group.episodes, len(tree_agent.tree.leaves))
    return [html.Header(header), build_tree_diagram(tree_agent, leaf_frequencies, get_leaf_url)]


def _build_replay(
    context: DashboardContext, state: TreesState, agent: AgentEntry
) -> tuple[list[Node], dict[str, Any] | None]:
    """Return the replay panel's header, and the player's data for the selected episode."""
    episodes = {info.id: info for group in agent.conditions for info in group.episodes[:MAX_LISTED_EPISODES]}
    if not episodes:
        return [html.Span("This tree has no recorded episodes.", className="hint")], None
    default_info = agent.default_group.episodes[0]
    info = episodes.get(state.play, default_info)
    environment = context.workspace_cache.get_catalog().get_agent_environment(agent.id)
    url = f"{context.prefix}explore?{urlencode({'env': environment.key, 'episode': info.id})}"
    colour = assign_agent_colours(environment.agents)[agent.id]
    figure = build_cumulative_reward_figure(
        {info.title: context.store.open_episode(info.id).rewards}, [colour], None, info.length
    )
    condition_titles = get_condition_titles([agent])

    def format_label(episode: EpisodeInfo) -> str:
        condition_title = condition_titles.get(agent.condition_by_episode[episode.id].name)
        outcome = agent.judgement_by_episode[episode.id].outcome
        outcome_prefix = "" if outcome == "unknown" else f"{outcome}, "
        title = f"{episode.title}, {condition_title}" if condition_title else episode.title
        return f"{title} ({outcome_prefix}return {format_number(episode.total_reward)})"

    labels = {episode.id: format_label(episode) for episode in episodes.values()}
    header: list[Node] = [html.H2("Replay"), build_menu("", "play", labels, default_info.id, "Episode")]
    return header, build_player_data(environment.key, False, [(info, info.title, url)], figure)
