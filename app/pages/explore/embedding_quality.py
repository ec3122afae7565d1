"""The panel with the embedding's neighbour recall and the states most similar to the current one."""

from typing import Any

from dash import Dash, Input, Output, html

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.url_state import ExploreState
from rlvisitor.components.common.controls import Node
from rlvisitor.components.embedding.quality_panel import SimilarStepTile, build_quality_panel

SIMILAR_STEP_COUNT = 6


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("fidelity", "children"),
        Input("fidelity-step", "data"),
        Input("revision", "data"),
        prevent_initial_call=True,
    )
    def render_panel(step: dict[str, Any] | None, _revision: str) -> list[Node]:
        state = ExploreState.parse(step["query"] if step else "")
        embedded_steps = context.workspace_cache.find_embedded_steps(state.env, state.map) if step else None
        if (
            not (step and embedded_steps and embedded_steps.embedding)
            or (row := embedded_steps.table.find_row(step["episode"], step["t"])) is None
        ):
            return []
        if embedded_steps.is_missing_features:
            is_pending = context.embedding_updates.schedule_update(embedded_steps, with_features=True)
            return [
                html.P(
                    "Reading the states…" if is_pending else "The states could not be read.", className="hint"
                )
            ]
        try:
            similar_steps = embedded_steps.find_similar_steps(row, SIMILAR_STEP_COUNT)
        except VisitorError as error:
            return [html.P(str(error), className="hint")]
        tiles = []
        for episode_id, t, distance in similar_steps:
            similar_row = embedded_steps.table.find_row(episode_id, t) or 0
            episode = embedded_steps.table.locate_row(similar_row)[0]
            title = f"{embedded_steps.table.short_titles[episode.agent.id]}, {episode.info.title}"
            image_url = context.get_frame_url(episode.info, t)
            tiles.append(
                SimilarStepTile(
                    episode.info.id,
                    t,
                    title,
                    distance,
                    image_url,
                    embedded_steps.spatial_index.positions[similar_row],
                )
            )
        return build_quality_panel(
            embedded_steps.quality, row, embedded_steps.embedding.settings.source, tiles
        )
