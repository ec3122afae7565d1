"""The agent list: one card per agent, and the episodes of the expanded card."""

from dataclasses import replace

from dash import ClientsideFunction, Dash, Input, Output, State, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.catalog import build_short_titles
from rlvisitor.analysis.core.columns import CONDITION
from rlvisitor.analysis.core.selection import AGENT_COLUMNS, SelectionQuery
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.presenters.agent_cards import build_scale_note, fit_glyph_scale, list_cards
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.deletion import make_condition_item_id
from rlvisitor.components.agents.cards import build_agent_card, filter_agents
from rlvisitor.components.agents.episode_tiles import build_small_multiples
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.conditions import get_condition_titles
from rlvisitor.components.common.controls import Node, paginate_items

CARDS_PER_PAGE = 20
EPISODES_PER_PAGE = 12


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    # The cards depend on only the conditions in `focus`. Any other selection must not replace the notes form.
    app.clientside_callback(
        ClientsideFunction("rlvisitor", "getConditionFocus"),
        Output("agent-list", "data-focus"),
        Input("selection-view", "data"),
        State("agent-list", "data-focus"),
    )

    @app.callback(
        Output("agent-list", "children"),
        Input("list-view", "data"),
        Input("agent-list", "data-focus"),
        Input("revision", "data"),
    )
    def render_cards(query: str, focus_query: str | None, _revision: str) -> list[Node]:
        state = ExploreState.parse(query)
        environment = context.workspace_cache.find_environment(state.env)
        if environment is None:
            raise PreventUpdate
        cards = list_cards(environment, _get_focused_conditions(ExploreState.parse(focus_query)))
        cards_by_id = {card.agent.id: card for card in cards}
        titles, scale = build_short_titles(environment.agents), fit_glyph_scale(cards)
        matching_agents = filter_agents(environment.agents, state.find)
        agent_ids = [agent.id for agent in matching_agents]
        # A link that expands a card and names no page shows that card's page.
        page = (
            agent_ids.index(state.open) // CARDS_PER_PAGE
            if state.open in agent_ids and not state.page
            else state.page
        )
        page_agents, pager = paginate_items(matching_agents, page, CARDS_PER_PAGE, "page")
        agent_cards = [
            build_agent_card(
                cards_by_id[agent.id], titles[agent.id], scale, agent.id == state.open, make_condition_item_id
            )
            for agent in page_agents
        ]
        return (
            [*agent_cards, build_scale_note(cards), pager]
            if agent_cards
            else [html.P("No agent matches.", className="hint padded")]
        )

    @app.callback(
        Output("card-episodes", "children"),
        Input("episodes-view", "data"),
        Input("card-episodes", "data-agent"),
    )
    def render_episodes(query: str, agent_id: str) -> list[Node]:
        state = ExploreState.parse(query)
        embedded_steps = context.workspace_cache.find_embedded_steps(state.env, state.map)
        episode_indices = (
            [
                index
                for index, episode in enumerate(embedded_steps.table.episodes)
                if episode.agent.id == agent_id
            ]
            if embedded_steps
            else []
        )
        if embedded_steps is None or not episode_indices:
            return [html.P("No episodes yet. Record some on the Agents page.", className="hint")]
        episodes, environment = embedded_steps.table.episodes, embedded_steps.environment
        agent, condition_titles = episodes[episode_indices[0]].agent, get_condition_titles(environment.agents)
        focused_names = condition_titles.keys() & _get_focused_conditions(state)
        episode_mask = embedded_steps.select(_get_tile_criteria(state.query)).episode_mask
        listed_indices = [
            index
            for group in agent.conditions
            if group.name in focused_names or not focused_names
            for info in group.episodes
            if (index := embedded_steps.table.episode_index_by_id.get(info.id)) is not None
            and episode_mask[index]
        ]
        if not listed_indices:
            return [html.P("None of its episodes matches the selection.", className="hint")]
        page_indices, pager = paginate_items(
            listed_indices, state.episodes_page, EPISODES_PER_PAGE, "episodes_page"
        )
        colour = assign_agent_colours(environment.agents)[agent_id]
        return [
            build_small_multiples(
                embedded_steps.table,
                page_indices,
                episode_indices,
                embedded_steps.select(state.query),
                colour,
                condition_titles if len(agent.conditions) > 1 else {},
            ),
            pager,
        ]


def _get_tile_criteria(query: SelectionQuery) -> SelectionQuery:
    """Return the filter of `query` without its agents and episodes, which the cards and tiles toggle."""
    focus = tuple(token for token in query.focus if token.partition(":")[0] not in AGENT_COLUMNS)
    return replace(query, focus=focus).get_filter_criteria()


def _get_focused_conditions(state: ExploreState) -> list[str]:
    prefix = f"{CONDITION}:"
    return [token.removeprefix(prefix) for token in state.focus if token.startswith(prefix)]
