"""The callback that renders the reward view and sends its episodes to the player."""

from typing import Any

from dash import ClientsideFunction, Dash, Input, Output
from dash.exceptions import PreventUpdate

from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.presenters.figures import build_reward_view
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.critical_step.planning import list_failure_steps
from rlvisitor.components.episodes.reward_chart import format_return_caption

NO_REWARDS_CAPTION = "These episodes have no rewards, so the curve counts their steps."


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("reward-data", "data"),
        Output("reward-caption", "children"),
        Input("reward-view", "data"),
        Input("revision", "data"),
    )
    def render_reward_view(query: str, _revision: str) -> tuple[dict[str, Any], str]:
        state = ExploreState.parse(query)
        embedded_steps = context.workspace_cache.find_embedded_steps(state.env, state.map)
        if embedded_steps is None:
            raise PreventUpdate
        table, selection = embedded_steps.table, embedded_steps.select(state.query)
        figure, timeline, primary_column = build_reward_view(embedded_steps, state)
        episodes = [table.episodes[index] for index in timeline.episode_indices]
        payload = {
            "figure": figure,
            "query": query,
            "env": embedded_steps.environment.key,
            "column": primary_column,
            "window": [timeline.first_tick, timeline.last_tick],
            "initialTick": timeline.get_initial_tick(selection.highlighted),
            "starts": timeline.starts.tolist(),
            "episodes": [episode.info.id for episode in episodes],
            "hasFrames": [not episode.info.no_frames_reason for episode in episodes],
            "failureSteps": [*map(list_failure_steps, episodes)],
            "hasImageObservations": table.agents[0].spec.has_image_observations,
        }
        if primary_column == "true_return":
            return payload, format_return_caption(table)
        return payload, NO_REWARDS_CAPTION if primary_column == "t" else ""

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "updateRewardFigure"),
        Output("reward", "figure"),
        Input("reward-data", "data"),
    )
