"""The form that starts a feedback session."""

import time
from typing import Any

import dash_bootstrap_components as dbc
from dash import ClientsideFunction, Dash, Input, Output, State, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.errors import VisitorError, wrap_validation_errors
from rlvisitor.analysis.envs.builtin_ids import GRIDWORLD_ENV_ID
from rlvisitor.analysis.feedback.methods import METHODS
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import MethodComparisonRequest
from rlvisitor.app.workflows.feedback.results import load_session_spec
from rlvisitor.app.workflows.feedback.session_setup import (
    SHORTEST_PATH,
    FeedbackSessionOptions,
    create_session,
    get_feedback_error,
)
from rlvisitor.app.workflows.feedback.simulated_training import SimulatedTrainingOptions
from rlvisitor.components.common.controls import Node, build_panel
from rlvisitor.components.common.form_fields import (
    EMPTY_OPTION,
    build_field,
    build_number_input,
    build_select,
    build_select_options,
    build_text_input,
)

DEFAULT_ENV_IDS = (GRIDWORLD_ENV_ID, "MountainCar-v0", "CartPole-v1", "LunarLander-v3", "Acrobot-v1")
# The label and tooltip of each numeric field of `FeedbackSessionOptions`.
SIMULATION_FIELDS = {
    "delay": ("Delay", "The feedback delay, in steps"),
    "frequency": ("Frequency", "The fraction of steps that get feedback"),
    "errors": ("Error rate", "The fraction of feedback with the wrong sign"),
}
LEARNING_FIELDS = {
    "earliest": ("Credit from (s)", "Your minimum feedback delay"),
    "latest": ("to (s)", "Your maximum feedback delay"),
    "rate": ("Learning rate", "α. By default 0.2, or 0.5 for COACH"),
    "influence": ("Influence", "The initial β, for the methods with reward"),
    "seed": ("Seed", ""),
}
FIELD_NAMES = ("env", "other", "method", "start", "trainer", "invert", *SIMULATION_FIELDS, *LEARNING_FIELDS)


def build_layout(context: DashboardContext) -> Node:
    agents = context.workspace_cache.get_catalog().agents
    agent_env_ids = (agent.spec.env.id for agent in agents if not get_feedback_error(agent, as_trainer=True))
    env_labels = {
        env_id: env_id for env_id in (*DEFAULT_ENV_IDS, *agent_env_ids, *context.settings.environments)
    } | {EMPTY_OPTION: "Another…"}
    method_labels = {name: method.title for name, method in METHODS.items()}
    simulation_fields = [
        *_build_number_fields(SIMULATION_FIELDS),
        dbc.Switch(id="teach-invert", label="Inverted", value=False),
        html.Button("Compare all methods", id="teach-compare", className="outline wide"),
    ]
    fields = [
        build_field("Environment", build_select("teach-env", env_labels), is_wide=True),
        build_field("Environment id", build_text_input("teach-other", "Taxi-v4"), is_wide=True),
        build_field("Method", build_select("teach-method", method_labels), is_wide=True),
        build_field(
            "Base agent",
            build_select("teach-start", {EMPTY_OPTION: ""}),
            "A copy of it is trained",
            is_wide=True,
        ),
        build_field(
            "Trainer",
            build_select("teach-trainer", {EMPTY_OPTION: ""}),
            "A simulated trainer gives positive feedback for its own action",
            is_wide=True,
        ),
        html.Div(simulation_fields, id="teach-simulation", className="form wide", hidden=True),
        html.Details(
            [html.Summary("More"), html.Div(_build_number_fields(LEARNING_FIELDS), className="form")],
            className="more wide",
        ),
        html.Button("Start a session", id="teach-submit", className="primary wide"),
    ]
    return build_panel(
        "New feedback session",
        html.Div(fields, className="form"),
        html.P(id="teach-error", className="error"),
        dcc.Store("teach-navigation"),
        dcc.Store("session-reset"),
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("teach-start", "options"),
        Output("teach-start", "value"),
        Output("teach-trainer", "options"),
        Output("teach-trainer", "value"),
        Output("teach-other-field", "hidden"),
        Input("teach-env", "value"),
    )
    def update_agent_menus(env_id: str) -> tuple[Any, ...]:
        agents = [
            agent
            for agent in context.workspace_cache.get_catalog().agents
            if env_id in (agent.spec.env.id, agent.spec.env.reference)
        ]
        base_labels = {EMPTY_OPTION: "None"}
        base_labels |= {agent.id: agent.title for agent in agents if not get_feedback_error(agent)}
        trainer_labels = {EMPTY_OPTION: "You"}
        if env_id == GRIDWORLD_ENV_ID:
            trainer_labels[SHORTEST_PATH] = "Simulated: the shortest path"
        trainer_labels |= {
            agent.id: f"Simulated: {agent.title}"
            for agent in agents
            if not get_feedback_error(agent, as_trainer=True)
        }
        requires_base = any(agent.spec.has_image_observations for agent in agents)
        return (
            build_select_options(base_labels),
            [*base_labels][-1] if requires_base else EMPTY_OPTION,
            build_select_options(trainer_labels),
            EMPTY_OPTION,
            env_id != EMPTY_OPTION,
        )

    app.clientside_callback(
        f"(trainer) => trainer === {EMPTY_OPTION!r}",
        Output("teach-simulation", "hidden"),
        Input("teach-trainer", "value"),
    )

    @app.callback(
        Output("teach-navigation", "data"),
        Output("teach-error", "children"),
        Output("poll-request", "data", allow_duplicate=True),
        Input("teach-submit", "n_clicks"),
        Input("teach-compare", "n_clicks"),
        Input("session-reset", "data"),
        *(State(f"teach-{name}", "value") for name in FIELD_NAMES),
        running=[(Output("teach-submit", "disabled"), True, False)],
        prevent_initial_call=True,
    )
    def submit_form(
        _start_clicks: int, _compare_clicks: int, reset_request: dict[str, str] | None, *values: Any
    ) -> tuple[Any, ...]:
        if not ctx.triggered[0]["value"]:
            raise PreventUpdate
        try:
            context.permissions.check_writable()
            with wrap_validation_errors():
                options = FeedbackSessionOptions.model_validate(
                    load_session_spec(context.store, reset_request["session_id"]).options
                    if reset_request and ctx.triggered_id == "session-reset"
                    else _parse_form(dict(zip(FIELD_NAMES, values, strict=True)))
                )
            if ctx.triggered_id == "teach-compare":
                training_options = SimulatedTrainingOptions.model_validate(options.model_dump())
                context.job_queue.submit(
                    MethodComparisonRequest(options=training_options), "Comparing the methods"
                )
                session_id = None
            else:
                session_id = context.feedback_worker(
                    create_session, context.store, options, True, context.get_author()
                )
        except VisitorError as error:
            return no_update, str(error), no_update
        return {"view": {"lesson": session_id}, "at": time.time()}, "", True

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "applyStateChange"), Input("teach-navigation", "data")
    )


def _build_number_fields(fields: dict[str, tuple[str, str]]) -> list[Node]:
    defaults = FeedbackSessionOptions().model_dump()
    return [
        build_field(label, build_number_input(f"teach-{name}", defaults[name], "default"), tooltip)
        for name, (label, tooltip) in fields.items()
    ]


def _parse_form(form: dict[str, Any]) -> dict[str, Any]:
    """Return the form's values as session options, without those that are empty or hidden."""
    form = {name: None if value == EMPTY_OPTION else value for name, value in form.items()}
    custom_env_id = form.pop("other")
    form["env"] = form["env"] or custom_env_id
    hidden_names = () if form["trainer"] else (*SIMULATION_FIELDS, "invert")
    return {
        name: value for name, value in form.items() if value not in (None, "") and name not in hidden_names
    }
