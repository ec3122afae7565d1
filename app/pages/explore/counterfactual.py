"""Explore's Counterfactual tab: the smallest change to the cursor's state that changes the action."""

from typing import Any
from urllib.parse import parse_qs

from dash import Dash, Input, Output, html

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.explanations.methods import VALUE_TARGET
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.common.counterfactual_cards import (
    build_generator_prompt,
    build_linked_counterfactual_card,
)
from rlvisitor.app.url_state import CursorState
from rlvisitor.app.workflows.explanations.counterfactuals import StepRef, find_counterfactual
from rlvisitor.components.common.controls import Node


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("counterfactual", "children"),
        Input("counterfactual-step", "data"),
        Input("revision", "data"),
        prevent_initial_call=True,
    )
    def update_counterfactual(cursor: dict[str, Any] | None, _revision: str) -> list[Node]:
        if not cursor:
            return []
        target = CursorState.parse(cursor["query"]).target
        try:
            catalog = context.workspace_cache.get_catalog()
            agent = catalog.get_agent(context.store.open_episode(cursor["episode"]).info.agent)
            counterfactual = context.worker(
                find_counterfactual,
                context.store,
                agent,
                StepRef(episode=cursor["episode"], t=cursor["t"]),
                None if target == VALUE_TARGET else target,
            )
        except VisitorError as error:
            return [html.P(str(error), className="hint")]
        return [
            build_generator_prompt(context, agent),
            build_linked_counterfactual_card(context, agent, counterfactual, parse_qs(cursor["query"])),
            html.P("Click an action above to make it the target.", className="hint"),
        ]
