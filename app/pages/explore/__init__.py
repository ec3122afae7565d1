"""The Explore page: linked views of the embedding, the reward chart, step detail and the agent list."""

from dash import Dash

from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.explore import (
    agent_list,
    agent_notes,
    counterfactual,
    critical_step,
    embedding_menus,
    embedding_quality,
    embedding_view,
    frequency,
    label_dialog,
    labels,
    menus,
    query_bar,
    reward_terms,
    reward_view,
    side_panel,
    what_if,
)
from rlvisitor.app.pages.explore.layout import build_layout

__all__ = ["build_layout", "register_callbacks"]


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    for module in (
        embedding_view,
        embedding_menus,
        embedding_quality,
        counterfactual,
        reward_view,
        reward_terms,
        menus,
        agent_list,
        agent_notes,
        labels,
        label_dialog,
        query_bar,
        frequency,
        side_panel,
        what_if,
        critical_step,
    ):
        module.register_callbacks(app, context)
