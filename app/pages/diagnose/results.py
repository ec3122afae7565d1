"""The Causes tab: the stored diagnosis of the selected agent, and the jobs that will replace it."""

from typing import Any, NamedTuple
from urllib.parse import urlencode

from dash import Dash, Input, Output, State, dcc, html
from dash.exceptions import PreventUpdate
from plotly.io.json import to_json_plotly

from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.job_queue import Job
from rlvisitor.app.jobs.requests import DiagnoseRequest, load_request
from rlvisitor.app.pages.common.empty_state import build_demo_buttons
from rlvisitor.app.pages.diagnose.selection import AgentSelection, select_agent
from rlvisitor.app.presenters.diagnosis import DiagnosisView
from rlvisitor.app.url_state import DiagnoseState
from rlvisitor.app.workflows.diagnose.report import build_diagnosis_report
from rlvisitor.app.workflows.diagnostics.causes import is_diagnosis_running
from rlvisitor.app.workflows.stress.planning import get_stress_test_error
from rlvisitor.cache.io.ids import make_id
from rlvisitor.components.common.controls import (
    Node,
    build_advice,
    build_attributes,
    build_button,
    build_link,
    build_notice,
    build_placeholder,
)
from rlvisitor.components.common.figures import GRAPH_CONFIG, Figure

MAX_LINKED_DIAGNOSES = 5
INTRODUCTION = (
    "A diagnosis runs experiments on the evaluation protocol, perturbations, start states, reward terms and "
    "the network. It names what is wrong, since which checkpoint, and the evidence."
)


class _DiagnoseJob(NamedTuple):
    job: Job
    agent_id: str | None
    """None for a job on a path."""


def build_layout() -> Node:
    # A `dcc.Store` would keep the hash if the layout were rendered again, without the content.
    return html.Div(
        build_placeholder("diagnosis", "Reading the diagnosis", "diagnosis"),
        id="causes-tab",
        **build_attributes(data_hash=""),
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("diagnosis", "children"),
        Output("causes-tab", "data-hash"),
        Input("diagnose-view", "data"),
        Input("revision", "data"),
        Input("diagnose-job", "data"),
        State("causes-tab", "data-hash"),
    )
    def update_results(query: str, _revision: str, _job: Any, displayed_hash: str) -> tuple[list[Node], str]:
        if (state := DiagnoseState.parse(query)).tab != "causes":
            raise PreventUpdate
        content = build_results(context, state)
        # The revision also changes with every recorded episode, and a redraw replots every chart.
        if (content_hash := make_id("", to_json_plotly(content).encode())) == displayed_hash:
            raise PreventUpdate
        return content, content_hash


def build_results(context: DashboardContext, state: DiagnoseState) -> list[Node]:
    """Build the progress of the relevant jobs, then the selected agent's diagnosis or an empty state."""
    selection = select_agent(context, state)
    agent_id = selection and selection.agent.id
    jobs = [entry for entry in _list_active_jobs(context) if entry.agent_id in (None, agent_id)]
    diagnosis = selection and selection.diagnoses.get(selection.agent.id)
    started_at = diagnosis.started_at if diagnosis else 0
    job_panel = html.Div([_build_job_progress(job) for job, _ in jobs], className="stack")
    # A job on a path is the page's subject only while the URL selects no agent.
    if any(
        job.submitted_at > started_at and (job_agent_id or not (state.env or state.agent))
        for job, job_agent_id in jobs
    ):
        text = "The policy is loading. Each result appears here as soon as it is confirmed."
        return [job_panel, build_notice("Starting the diagnosis", html.P(text))]
    if not (selection and diagnosis):
        return [job_panel, _build_empty_state(context, selection)]

    def get_clip_url(finding: Finding) -> str:
        query = urlencode({"start": finding.start, "end": finding.end})
        return f"{context.prefix}media/preview/{finding.episode}.gif?{query}"

    is_running = not diagnosis.is_finished and is_diagnosis_running(context.store, diagnosis.agent)
    # The checks would run again for every recorded episode, on the cores that the experiments need.
    findings = () if is_running else build_diagnosis_report(context.store, diagnosis).findings
    view = DiagnosisView(
        selection.environment, diagnosis, is_running, context.prefix, _build_graph, get_clip_url
    )
    return [job_panel, *view.build_panels([finding for finding in findings if not finding.cause])]


def _list_active_jobs(context: DashboardContext) -> list[_DiagnoseJob]:
    requests = (
        (job, load_request(job.request_json)) for job in context.job_queue.list_jobs() if job.is_active
    )
    return [
        _DiagnoseJob(job, request.source if context.store.has_agent(request.source) else None)
        for job, request in requests
        if isinstance(request, DiagnoseRequest)
    ]


def _build_graph(figure: Figure) -> Node:
    return dcc.Graph(figure=figure, config=GRAPH_CONFIG, style={"height": "100%"})


def _build_job_progress(job: Job) -> Node:
    """Build a row whose message and progress bar the browser updates at every poll."""
    return html.Div(
        [
            html.B(job.title),
            html.Progress(),
            html.Span(className="hint live"),
            build_button(
                "Cancel", "Finished experiments are kept", "outline if-writable", data_job_button=job.id
            ),
        ],
        id=f"job-{job.id}",
        className="panel job-progress",
        **build_attributes(data_job_progress=job.id),
    )


def _build_empty_state(context: DashboardContext, selection: AgentSelection | None) -> Node:
    if selection is None:
        advice = build_advice(
            "Enter the path of a run above and press Diagnose, or record a demo first.", "it cannot run one."
        )
        return build_notice(
            "Find out what is wrong with a run", html.P(INTRODUCTION), html.P(advice), build_demo_buttons()
        )
    environment, agent, diagnoses = selection
    titles = {agent.id: agent.title for agent in environment.agents}
    links = [
        build_link(
            titles[agent_id],
            f"{context.prefix}diagnose?{urlencode({'env': environment.key, 'agent': agent_id})}",
        )
        for agent_id in [*diagnoses][:MAX_LINKED_DIAGNOSES]
    ]
    rollout_error = get_stress_test_error(agent)
    return build_notice(
        f"{agent.title} has no diagnosis yet",
        html.P(INTRODUCTION),
        html.P(f"Most experiments need new episodes. {rollout_error}") if rollout_error else None,
        html.P(build_advice("Press Diagnose at the top right.", "it cannot run one.")),
        html.P(["Already diagnosed:", *links], className="hint diagnosed-links") if links else None,
    )
