"""The panel of the Trees page that shows the progress and result of a training, distillation or study."""

from typing import Any

from dash import Dash, Input, Output, dcc, html
from pydantic import BaseModel

from rlvisitor.analysis.core.formatting import format_number, format_percent
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import build_training_request
from rlvisitor.app.pages.common.job_status import build_job_status
from rlvisitor.app.url_state import TreesState
from rlvisitor.app.workflows.trees.distillation import DistillationResult, DistilOptions
from rlvisitor.app.workflows.trees.experiments import StudyOptions, StudyResult
from rlvisitor.app.workflows.trees.progress import load_progress
from rlvisitor.app.workflows.trees.training import TrainingResult
from rlvisitor.cache.store import Store
from rlvisitor.components.common.controls import Node, build_button, build_icon_button
from rlvisitor.components.common.figures import GRAPH_CONFIG, Figure
from rlvisitor.components.tree_charts import (
    build_bins_figure,
    build_learning_curves_figure,
    build_tree_sizes_figure,
)

TASK_TITLES = {"tree": "Training", "distil": "Distillation", "study": "Study"}

_Progress = tuple[list[Figure], str | None]
"""The figures so far, and the summary of the result, which is None until the task has ended."""


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("tree-work", "children"),
        Input("work-view", "data"),
        Input("poll", "data"),
        Input("revision", "data"),
        Input("tree-navigation", "data"),
    )
    def render_progress(query: str, *_triggers: object) -> Node:
        """Render the task in the URL. If it has no result, ensure that its job is queued."""
        if not (work := TreesState.parse(query).work):
            return None
        task, raw_options = work
        request = build_training_request(task, raw_options)
        figures, summary = _build_progress(context.store, request.options)
        controls: list[Node]
        if summary:
            controls = [html.Span(summary, className="grow")]
        else:
            job = context.on_demand_jobs.ensure(request, TASK_TITLES[task])
            stop_button = build_button(
                "Stop, and save the best",
                className="outline",
                data_send={"job-request": {"verb": "cancel", "id": job.id}},
            )
            controls = [
                html.Div(build_job_status(job, "Running"), className="grow"),
                stop_button if job.is_active else None,
            ]
        close_button = build_icon_button("close", "Close", data_set={"work": None})
        header = html.Header([html.H2(TASK_TITLES[task]), *controls, close_button])
        graphs = [dcc.Graph(figure=figure, config=GRAPH_CONFIG, responsive=True) for figure in figures]
        return html.Section([header, html.Div(graphs, className=f"graphs {task}")], className="panel")


def _build_progress(store: Store, options: BaseModel) -> _Progress:
    if isinstance(options, DistilOptions):
        distillation = load_progress(store, options, DistillationResult)
        return _build_distillation_progress(distillation, options) if distillation else ([], None)
    if isinstance(options, StudyOptions):
        study = load_progress(store, options, StudyResult)
        return _build_study_progress(study, options) if study else ([], None)
    training = load_progress(store, options, TrainingResult)
    return _build_training_progress(training) if training else ([], None)


def _build_training_progress(result: TrainingResult) -> _Progress:
    steps, last_point = [point.steps for point in result.curve], result.curve[-1]
    curves = {
        "Best so far, held out": [(steps, [point.best_return for point in result.curve])],
        "Latest, on the selection seeds": [(steps, [point.mean_return for point in result.curve])],
    }
    policy = f"a tree of {result.leaves} leaves" if result.leaves else "a network, on the Agents page,"
    summary = (
        f"Saved {policy} with {result.return_text}, after "
        f"{last_point.steps:,} steps and {last_point.seconds:.0f} s."
    )
    return [build_learning_curves_figure(curves, "Steps")], summary if result.agent else None


def _build_distillation_progress(result: DistillationResult, options: DistilOptions) -> _Progress:
    figure = build_tree_sizes_figure(
        [student.limit for student in result.students],
        [student.mean_return for student in result.students],
        [student.agreement for student in result.students],
        result.teacher_return,
    )
    [saved_student] = [student for student in result.students if student.limit == options.leaves]
    summary = (
        f"The tree of {saved_student.leaves} leaves agrees on {format_percent(saved_student.agreement)} "
        f"of states, and has a held-out mean return of {format_number(saved_student.mean_return)}."
    )
    return [figure], summary if result.agent else None


def _build_study_progress(result: StudyResult, options: StudyOptions) -> _Progress:
    summary = result.sentence or None
    if options.study == "bins":
        returns_by_bins: dict[int, list[float]] = {}
        for run in result.runs:
            returns_by_bins.setdefault(run.bins or 0, []).append(run.final_return)
        return [build_bins_figure(returns_by_bins)], summary
    figures = []
    for x_field in ("steps", "seconds"):
        curves_by_method: dict[str, list[Any]] = {}
        for run in result.runs:
            curve = (
                [getattr(point, x_field) for point in run.curve],
                [point.best_return for point in run.curve],
            )
            curves_by_method.setdefault(run.method, []).append(curve)
        figures.append(build_learning_curves_figure(curves_by_method, x_field.capitalize(), log_x=True))
    return figures, summary
