"""The sidebar form that attaches a network to imported trajectories. It is hidden until there are some."""

from pathlib import Path
from typing import Any

from dash import Dash, Input, Output, State, html, no_update

from rlvisitor.analysis.agents.attachment.inputs import format_parts
from rlvisitor.analysis.core.errors import VisitorError, wrap_validation_errors
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import AttachRequest
from rlvisitor.app.pages.sidebar.record_form import NETWORK_FIELDS, build_network_fields
from rlvisitor.app.workflows.attachment.options import AttachOptions, list_data_agents
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.components.common.controls import Node
from rlvisitor.components.common.form_fields import (
    EMPTY_OPTION,
    build_field,
    build_number_input,
    build_select,
    build_select_options,
    build_text_input,
    clean_path_input,
)

ATTACH_FIELDS = ("inputs", "episodes", "action_bounds", "action_count")
FORM_FIELDS = ("source", "data", "statistics", *ATTACH_FIELDS, *NETWORK_FIELDS)


def build_layout() -> html.Div:
    main_fields: list[Node] = [
        html.P("Values, attribution and policy diff on imported steps.", className="hint wide"),
        build_field(
            "Run, file or agent",
            build_text_input("attach-source", "rsl_rl/model_1500.pt"),
            "A run directory, an SB3 zip, a state dict or an ONNX file on the dashboard's machine",
            is_wide=True,
        ),
        build_field("Trajectories", build_select("attach-data", {}), "An imported agent", is_wide=True),
        build_field(
            "Inputs",
            build_text_input("attach-inputs", "automatic"),
            "The observation parts that the network receives, in order, separated by commas",
            is_wide=True,
        ),
        html.P(id="attach-parts", className="hint wide"),
    ]
    advanced_fields = [
        build_field("Episodes", build_number_input("attach-episodes", None, "all"), "From the first"),
        build_field(
            "Statistics",
            build_text_input("attach-statistics", "automatic"),
            "The path of saved observation statistics, or none if the data is already normalised",
        ),
        build_field(
            "Action bounds",
            build_text_input("attach-action_bounds", "automatic"),
            "LOW,HIGH of a policy file's continuous actions, such as -1,1",
        ),
        build_field(
            "Action count",
            build_number_input("attach-action_count", None, "automatic"),
            "The number of discrete actions, if the data lacks the last ones",
        ),
        *build_network_fields("attach"),
    ]
    return html.Div(
        [
            html.H2("Attach a network"),
            html.Div(main_fields, className="form"),
            html.Details(
                [html.Summary("Network settings"), html.Div(advanced_fields, className="form")],
                className="more",
            ),
            html.Button("Attach", id="attach-submit", className="primary"),
            html.P(id="attach-error", className="error"),
        ],
        id="attach-form",
        hidden=True,
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("attach-form", "hidden"),
        Output("attach-data", "options"),
        Output("attach-data", "value"),
        Input("revision", "data"),
        State("attach-data", "value"),
    )
    def update_data_options(_revision: str, selected_id: str | None) -> tuple[bool, Any, str | None]:
        agents = list_data_agents(context.workspace_cache.get_catalog().agents)
        titles = {agent.id: f"{agent.title} ({agent.spec.env.id})" for agent in agents}
        selected_id = selected_id if selected_id in titles else next(reversed(titles), None)
        return not titles, build_select_options(titles), selected_id

    @app.callback(Output("attach-parts", "children"), Input("attach-data", "value"))
    def show_parts(data_id: str | None) -> str:
        agents = (agent for agent in context.workspace_cache.get_catalog().agents if agent.id == data_id)
        parts = [part for agent in agents for part in agent.spec.observation]
        return f"The data has {format_parts(parts)}." if len(parts) > 1 else ""

    @app.callback(
        Output("attach-error", "children"),
        Output("poll-request", "data", allow_duplicate=True),
        Input("attach-submit", "n_clicks"),
        Input("attach-source", "n_submit"),
        *(State(f"attach-{name}", "value") for name in FORM_FIELDS),
        prevent_initial_call=True,
    )
    def submit_attachment(_clicks: int, _submits: int, *values: Any) -> tuple[str, Any]:
        pairs = zip(FORM_FIELDS, values, strict=True)
        try:
            request = _build_request(
                context, {name: value for name, value in pairs if value not in (None, "", EMPTY_OPTION)}
            )
            context.job_queue.submit(request, f"Attach {'/'.join(Path(request.source).parts[-2:])}")
        except VisitorError as error:
            return str(error), no_update
        return "", True


def _build_request(context: DashboardContext, fields: dict[str, Any]) -> AttachRequest:
    """Build the request, after resolving its paths within the directories that pages may read."""
    catalog = context.workspace_cache.get_catalog()
    if not (source := clean_path_input(fields.pop("source", ""))):
        raise VisitorError("Enter the path of a run directory or of a policy file.")
    if not any(agent.id == source for agent in catalog.agents):
        source = context.permissions.resolve_source(source)
    if (statistics := clean_path_input(fields.pop("statistics", ""))) not in ("", "none"):
        statistics = str(context.permissions.resolve_path(statistics))
    data_id = catalog.get_agent(fields.pop("data", "")).id
    with wrap_validation_errors():
        options = AttachOptions(**{name: fields.pop(name) for name in ATTACH_FIELDS if name in fields})
        load_options = LoadOptions(statistics=statistics or None, **fields)
    return AttachRequest(source=source, data_id=data_id, options=options, load_options=load_options)
