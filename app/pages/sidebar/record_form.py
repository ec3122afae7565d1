"""The sidebar form that submits a recording job.

The stores `demo-request` and `record-more` submit one without reading the form. A `record-more` request has
`ids`, a `title`, and optionally `episodes` and a `condition` name.
"""

from pathlib import Path
from typing import Any, get_args

import dash_bootstrap_components as dbc
from dash import Dash, Input, Output, State, ctx, html, no_update

from rlvisitor.analysis.core.errors import VisitorError, wrap_validation_errors
from rlvisitor.analysis.core.network_options import ACTION_SCALING_DESCRIPTIONS, Activation
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.demos import DEMOS
from rlvisitor.app.jobs.actions import submit_additional_recording, submit_demo
from rlvisitor.app.jobs.requests import RecordRequest
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.components.common.controls import Node
from rlvisitor.components.common.form_fields import (
    EMPTY_OPTION,
    build_field,
    build_number_input,
    build_select,
    build_text_input,
    clean_path_input,
)

ACTION_MODE_LABELS = {"default": "RL Zoo's default", "greedy": "Deterministic", "sampled": "Sampled"}
LOAD_FIELDS = ("env", "env_args", "wrappers", "frame_stack", "statistics", "logs")
NETWORK_CHOICES: dict[str, dict[Any, str]] = {
    "activation": {name: name for name in get_args(Activation)},
    "action_scaling": {name: name for name in ACTION_SCALING_DESCRIPTIONS},
    "outputs": {"q_values": "Q-values", "logits": "Logits"},
    "pixel_max": {"1": "0 to 1", "255": "0 to 255"},
}
NETWORK_FIELDS = (*NETWORK_CHOICES, "discount")
RECORD_FIELDS = ("episodes", "seed", "max_steps", "policy", "frames", *LOAD_FIELDS, *NETWORK_FIELDS)


def build_layout(context: DashboardContext) -> list[Node]:
    defaults = RecordOptions()
    source_tooltip = (
        "A run directory, an SB3 zip, a state dict or an ONNX file on the dashboard's machine, or "
        "hf:OWNER/NAME for a model on Hugging Face"
    )
    directories = ", ".join(map(str, context.permissions.allowed_directories))
    directory_hint: list[Node] = (
        [f"From {directories}"]
        if directories
        else ["To read runs from here, start the dashboard with ", html.Code("--folder DIR"), "."]
    )
    main_fields = [
        build_field(
            "Run, file or agent",
            build_text_input("record-source", "ppo/CartPole-v1_1"),
            source_tooltip,
            is_wide=True,
        ),
        html.P(directory_hint, className="hint wide directory-hint"),
        build_field(
            "Environment", build_text_input("record-env", "Only if the files do not name it"), is_wide=True
        ),
        build_field(
            "Episodes", build_number_input("record-episodes", defaults.episodes), "For each checkpoint"
        ),
        build_field(
            "First seed",
            build_number_input("record-seed", defaults.seed),
            "Later episodes use consecutive seeds",
        ),
    ]
    advanced_fields = [
        build_field(
            "Arguments",
            build_text_input("record-env_args", "is_slippery=False"),
            "Keyword arguments of the environment",
            is_wide=True,
        ),
        build_field(
            "Wrappers",
            build_text_input("record-wrappers", "FrameStackObservation(stack_size=4)"),
            "Replace the config's wrappers, innermost first",
            is_wide=True,
        ),
        build_field(
            "Frame stack",
            build_number_input("record-frame_stack", None, "automatic"),
            "VecFrameStack size, if no config sets it",
        ),
        build_field(
            "VecNormalize",
            build_text_input("record-statistics", "automatic"),
            "The path of saved VecNormalize statistics, or: none",
        ),
        build_field(
            "Logs",
            build_text_input("record-logs", "automatic"),
            "A directory of training logs that are not beside the checkpoints",
            is_wide=True,
        ),
        build_field(
            "Actions",
            build_select("record-policy", ACTION_MODE_LABELS),
            "RL Zoo samples on Atari and MiniGrid, and is deterministic elsewhere",
            is_wide=True,
        ),
        build_field(
            "Step limit",
            build_number_input("record-max_steps", None, "automatic"),
            "The environment's time limit, else 27,000",
        ),
        dbc.Switch(id="record-frames", label="Frames", value=True),
    ]
    return [
        html.Div(main_fields, className="form"),
        html.Details(
            [html.Summary("Wrappers and other settings"), html.Div(advanced_fields, className="form")],
            className="more",
        ),
        html.Details(
            [
                html.Summary("State dicts and ONNX"),
                html.Div(build_network_fields("record"), className="form"),
            ],
            className="more",
        ),
        html.Button("Record", id="record-submit", className="primary"),
        html.P(id="record-error", className="error"),
    ]


def build_network_fields(id_prefix: str) -> list[Node]:
    def build_choice(name: str, label: str, tooltip: str) -> Node:
        select = build_select(f"{id_prefix}-{name}", {EMPTY_OPTION: "automatic", **NETWORK_CHOICES[name]})
        return build_field(label, select, tooltip)

    scalings = "; ".join(f"{name}: {text}" for name, text in ACTION_SCALING_DESCRIPTIONS.items())
    return [
        html.P(
            "Automatic settings come from the run's config, its framework or a trial.", className="hint wide"
        ),
        build_choice("activation", "Activation", "The function between a state dict's layers"),
        build_choice("outputs", "Outputs", "What the outputs for discrete actions are"),
        build_choice("action_scaling", "Action scaling", f"How an output becomes an action. {scalings}"),
        build_choice("pixel_max", "Pixels", "The range of the network's image input"),
        build_field(
            "Discount",
            build_number_input(f"{id_prefix}-discount", None, "automatic"),
            "The discount factor, to compare values with returns",
        ),
    ]


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("record-error", "children"),
        Output("poll-request", "data", allow_duplicate=True),
        Input("record-submit", "n_clicks"),
        Input("record-source", "n_submit"),
        Input("demo-request", "data"),
        State("record-source", "value"),
        *(State(f"record-{name}", "value") for name in RECORD_FIELDS),
        prevent_initial_call=True,
    )
    def submit_recording(
        _clicks: int, _submits: int, demo_request: Any, source: str | None, *values: Any
    ) -> tuple[Any, Any]:
        try:
            if ctx.triggered_id == "demo-request" and demo_request["name"] in DEMOS:
                submit_demo(context.job_queue, demo_request["name"])
                return "", True
            options, load_options = _parse_options(values)
            if not (source := clean_path_input(source)):
                raise VisitorError("Enter the path of a run directory or of a policy file.")
            request = _build_request(context, source, options, load_options)
            context.job_queue.submit(request, f"Record {'/'.join(Path(source).parts[-2:])}")
        except VisitorError as error:
            return str(error), no_update
        return "", True

    @app.callback(
        Output("poll-request", "data", allow_duplicate=True),
        Input("record-more", "data"),
        prevent_initial_call=True,
    )
    def submit_more_request(request: dict[str, Any]) -> bool:
        """Submit the request. The job tray shows any error, since the sidebar may be closed."""
        catalog = context.workspace_cache.get_catalog()
        submit_additional_recording(
            context.job_queue,
            [catalog.get_agent(agent_id) for agent_id in request["ids"]],
            request["title"],
            request.get("episodes", RecordOptions().episodes),
            request.get("condition") or None,
        )
        return True


def _parse_options(values: tuple[Any, ...]) -> tuple[RecordOptions, LoadOptions]:
    """Validate the form's `values`, which are in the order of `RECORD_FIELDS`."""
    raw_options = {
        name: value
        for name, value in zip(RECORD_FIELDS, values, strict=True)
        if value not in (None, "", EMPTY_OPTION)
    }
    raw_options["greedy"] = {"greedy": True, "sampled": False}.get(raw_options.pop("policy"))
    raw_load_options = {name: raw_options.pop(name, None) for name in (*LOAD_FIELDS, *NETWORK_FIELDS)}
    raw_load_options["env"] = (raw_load_options["env"] or "").strip() or None
    with wrap_validation_errors():
        load_options = LoadOptions.model_validate(raw_load_options)
        return RecordOptions.model_validate(raw_options), load_options


def _build_request(
    context: DashboardContext, source: str, options: RecordOptions, load_options: LoadOptions
) -> RecordRequest:
    """Build the request, after resolving its paths within the directories that pages may read."""
    statistics = clean_path_input(str(load_options.statistics or ""))
    if statistics not in ("", "none"):
        statistics = str(context.permissions.resolve_path(statistics))
    log_paths = filter(None, (clean_path_input(str(path)) for path in load_options.logs))
    logs = tuple(map(context.permissions.resolve_path, log_paths))
    load_options = load_options.model_copy(update={"statistics": statistics or None, "logs": logs})
    if not any(agent.id == source for agent in context.workspace_cache.get_catalog().agents):
        source = context.permissions.resolve_source(source)
    return RecordRequest(sources=(source,), options=options, load_options=load_options)
