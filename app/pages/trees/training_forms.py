"""The forms of the Trees page, which start a training, a distillation or a study."""

import json
from collections.abc import Sequence
from typing import Any

import dash_bootstrap_components as dbc
from dash import ClientsideFunction, Dash, Input, Output, State, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.trees.agent import TREE_KIND
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import build_training_request
from rlvisitor.app.workflows.trees.distillation import (
    get_distillation_error,
)
from rlvisitor.app.workflows.trees.progress import reset_progress
from rlvisitor.app.workflows.trees.training import validate_sizes
from rlvisitor.components.common.controls import Node, build_panel
from rlvisitor.components.common.form_fields import (
    EMPTY_OPTION,
    build_field,
    build_number_input,
    build_select,
)

METHOD_LABELS = {
    "dtpo": "Tree, default settings",
    "faithful": "Tree, the paper's settings",
    "rpo": "RPO, a network",
}
STUDY_LABELS = {
    "bins": "Return against bins",
    "uneven": "The same, non-uniform bins",
    "race": "DTPO-c against RPO",
}
PRESET_LABELS = {"quick": "Quick: a few minutes", "full": "Full: about ten minutes"}
FIELD_NAMES = ("env", "method", "leaves", "bins", "steps", "seed", "teacher", "size", "study", "preset")
TASK_NAMES = ("tree", "distil", "study")


def build_layout(context: DashboardContext) -> Node:
    teacher_labels = {
        agent.id: f"{agent.spec.env.id}: {agent.title}"
        for agent in context.workspace_cache.get_catalog().agents
        if not get_distillation_error(agent) and agent.spec.kind != TREE_KIND
    }
    training_fields = [
        build_field(
            "Environment",
            dbc.Input(id="tree-env", value="CartPole-v1", size="sm"),
            "A Gymnasium id, such as Pendulum-v1",
            is_wide=True,
        ),
        build_field(
            "Method",
            build_select("tree-method", METHOD_LABELS),
            "DTPO, or DTPO-c for continuous actions without bins",
            is_wide=True,
        ),
        build_field(
            "Leaves",
            build_number_input("tree-leaves", None, "16, or 32"),
            "The maximum number of leaves. DTPO-c has 32 by default.",
        ),
        build_field(
            "Bins",
            build_number_input("tree-bins", None, "none"),
            "Discretise each continuous action dimension into this many values",
        ),
        build_field(
            "Steps",
            build_number_input("tree-steps", None, "default"),
            "The budget of environment steps, including evaluation",
        ),
        build_field("Seed", build_number_input("tree-seed", 0)),
    ]
    distillation_fields = [
        build_field(
            "Teacher",
            build_select("tree-teacher", teacher_labels or {EMPTY_OPTION: "None with vector observations"}),
            is_wide=True,
        ),
        build_field(
            "Leaves", build_number_input("tree-size", 16), "The maximum number of leaves of the saved tree"
        ),
    ]
    study_fields = [
        build_field("On Pendulum-v1", build_select("tree-study", STUDY_LABELS), is_wide=True),
        build_field("Size", build_select("tree-preset", PRESET_LABELS), is_wide=True),
    ]
    forms = [
        _build_form("tree", "Train", training_fields, "Train"),
        _build_form("distil", "Distil an agent", distillation_fields, "Distil", is_button_wide=False),
        _build_form("study", "Studies", study_fields, "Run the study"),
    ]
    return html.Aside([*forms, dcc.Store("tree-navigation")])


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("tree-navigation", "data"),
        *(Output(f"{task}-error", "children") for task in TASK_NAMES),
        *(Input(f"{task}-submit", "n_clicks") for task in TASK_NAMES),
        *(State(f"tree-{name}", "value") for name in FIELD_NAMES),
        prevent_initial_call=True,
    )
    def submit_form(*values: Any) -> tuple[Any, ...]:
        """Put the task and its options in the URL, from which the progress panel queues the job."""
        if not ctx.triggered[0]["value"]:
            raise PreventUpdate
        task = ctx.triggered_id.removesuffix("-submit")
        click_counts, field_values = values[: len(TASK_NAMES)], values[len(TASK_NAMES) :]
        try:
            raw_options = _parse_form(task, dict(zip(FIELD_NAMES, field_values, strict=True)))
            request = build_training_request(task, raw_options)
        except VisitorError as error:
            return no_update, *(str(error) if name == task else "" for name in TASK_NAMES)
        context.permissions.check_writable()
        # Submitting the same options again runs the task again, instead of showing its stored result.
        if not context.job_queue.has_active_job(request):
            reset_progress(context.store, request.options)
            context.job_queue.allow_retries(task)
        work = json.dumps([task, request.options.model_dump(exclude_defaults=True)])
        navigation = {"view": {"work": work, "tree": None}, "at": sum(filter(None, click_counts))}
        return navigation, *("" for _ in TASK_NAMES)

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "applyStateChange"), Input("tree-navigation", "data")
    )


def _build_form(
    task: str, title: str, fields: Sequence[Node], button_label: str, is_button_wide: bool = True
) -> Node:
    button = html.Button(
        button_label, id=f"{task}-submit", className="primary wide" if is_button_wide else "primary"
    )
    error_message = html.P(id=f"{task}-error", className="error")
    return build_panel(title, html.Div([*fields, button], className="form"), error_message)


def _parse_form(task: str, form: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of the options model of `task`, from the values of all forms."""
    if task == "study":
        is_uneven = form["study"] == "uneven"
        return {
            "study": "bins" if is_uneven else form["study"],
            "uneven": is_uneven,
            "preset": form["preset"],
        }
    if task == "distil":
        if form["teacher"] == EMPTY_OPTION:
            raise VisitorError("There is no teacher. Record an agent with a network and vector observations.")
        validate_sizes(form["size"] or 0)
        return {"agent": form["teacher"], "leaves": form["size"]}
    validate_sizes(form["leaves"], form["bins"])
    numeric_options = {
        name: form[name] for name in ("leaves", "bins", "steps", "seed") if form[name] is not None
    }
    is_faithful = form["method"] == "faithful"
    return {
        "env": form["env"] or "",
        "method": "dtpo" if is_faithful else form["method"],
        "faithful": is_faithful,
        **numeric_options,
    }
