"""The callback of the Terms tab, which is hidden unless an agent logs reward terms."""

from dash import Dash, Input, Output, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.reward_terms import NO_TERMS_MESSAGE
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.presenters.reward_terms import build_reward_terms_tab
from rlvisitor.app.url_state import ExploreState, RewardTermsState
from rlvisitor.components.common.controls import Node


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("terms", "children"),
        Input("embedding-view", "data"),
        Input("terms-view", "data"),
        Input("revision", "data"),
    )
    def render_reward_terms(embedding_query: str, query: str, _revision: str) -> list[Node]:
        state = ExploreState.parse(f"{embedding_query or ''}&{query or ''}")
        if (embedded_steps := context.workspace_cache.find_embedded_steps(state.env, state.map)) is None:
            raise PreventUpdate
        table = embedded_steps.table
        if state.panel != "terms":
            # reward_terms.css shows the tab's button if the container has any child.
            return [html.Span()] if table.reward_decompositions else []
        if not table.reward_decompositions:
            return [html.P(NO_TERMS_MESSAGE, className="hint")]
        return build_reward_terms_tab(embedded_steps, state.focus, RewardTermsState.parse(query))
