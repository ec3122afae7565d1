"""The sidebar, with forms to record a run, import trajectories, attach a network and manage embeddings."""

from dash import Dash, dcc, html

from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.common.empty_state import build_demo_buttons
from rlvisitor.app.pages.sidebar import attach_form, embedding_form, import_form, record_form
from rlvisitor.components.common.controls import build_icon_button


def build_layout(context: DashboardContext) -> html.Aside:
    close_button = build_icon_button("close", "Close the sidebar", data_sidebar="close")
    return html.Aside(
        [
            html.Div([html.H2("Record"), close_button], className="flex-between"),
            *record_form.build_layout(context),
            *import_form.build_layout(),
            attach_form.build_layout(),
            *embedding_form.build_layout(),
            html.H2("Demos"),
            build_demo_buttons(),
            *(dcc.Store(store_id) for store_id in ("demo-request", "record-more")),
        ],
        id="sidebar",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    record_form.register_callbacks(app, context)
    import_form.register_callbacks(app, context)
    attach_form.register_callbacks(app, context)
    embedding_form.register_callbacks(app, context)
