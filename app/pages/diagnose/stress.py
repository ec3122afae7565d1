"""The Stress test tab: its form, and the curves of the selected agents."""

from dash import Dash, Input, Output, State, dcc, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.job_queue import Job
from rlvisitor.app.jobs.requests import StressTestRequest, load_request
from rlvisitor.app.pages.common.job_status import build_job_status, request_poll
from rlvisitor.app.pages.diagnose.selection import list_testable_agents, select_agent
from rlvisitor.app.presenters.stress import build_stress_results
from rlvisitor.app.url_state import DiagnoseState
from rlvisitor.app.workflows.stress.options import DEFAULT_EPISODES, build_stress_options
from rlvisitor.app.workflows.stress.planning import get_stress_test_error
from rlvisitor.app.workflows.stress.results import load_report
from rlvisitor.components.common.controls import Node, build_advice, build_notice
from rlvisitor.components.common.form_fields import build_field, build_number_input, build_text_input

SWEEP_SEPARATOR = ";"


def build_layout() -> Node:
    return html.Div(
        [_build_stress_form(), html.Div(id="stress-results"), dcc.Store("stress-job")], id="stress-tab"
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("stress-results", "children"),
        Output("stress-run", "disabled"),
        Input("diagnose-view", "data"),
        Input("revision", "data"),
        Input("stress-job", "data"),
    )
    def update_results(query: str, _revision: str, _job_id: str | None) -> tuple[list[Node], bool]:
        if (state := DiagnoseState.parse(query)).tab != "stress":
            raise PreventUpdate
        if not context.workspace_cache.get_catalog().agents:
            advice = build_advice("Record a run with Add data, or diagnose one.", "it cannot add any.")
            return [build_notice("No agents yet", html.P(advice))], True
        environment, agents = _select_agents(context, state)
        if message := get_stress_test_error(agents[0]):
            return [build_notice("This agent cannot be tested", html.P(message))], True
        return _build_results(context, environment, agents), False

    @app.callback(
        Output("stress-error", "children"),
        Output("stress-job", "data"),
        Input("stress-run", "n_clicks"),
        State("diagnose-view", "data"),
        State("stress-perturbations", "value"),
        State("stress-env-args", "value"),
        State("stress-episodes", "value"),
        prevent_initial_call=True,
    )
    def submit_stress_test(
        click_count: int | None,
        query: str,
        sweeps_text: str | None,
        env_args: str | None,
        episodes: float | None,
    ) -> tuple[str, str | None]:
        if not click_count:
            raise PreventUpdate
        _, agents = _select_agents(context, DiagnoseState.parse(query))
        try:
            sweep_texts = [text for text in (sweeps_text or "").split(SWEEP_SEPARATOR) if text.strip()]
            request = StressTestRequest(
                agent_ids=tuple(agent.id for agent in agents),
                options=build_stress_options(sweep_texts, env_args, episodes=episodes),
            )
            job = context.job_queue.submit(request, f"Stress test of {agents[0].title}")
        except VisitorError as error:
            return str(error), None
        request_poll()
        return "", job.id


def _build_stress_form() -> Node:
    fields = [
        build_field(
            "Perturbations",
            build_text_input(
                "stress-perturbations", "All that fit, or: action-delay=0,2,5; env.gravity=-10,-11"
            ),
            f"{', '.join(PERTURBATIONS)} or env.NAME. A name alone uses its default strengths.",
        ),
        build_field(
            "Environment arguments",
            build_text_input("stress-env-args", "enable_wind=True"),
            "Added to the agent's own, at every strength",
        ),
        build_field(
            "Episodes per strength",
            build_number_input("stress-episodes", None, f"{DEFAULT_EPISODES}, or 1 minute"),
            "The dashboard's episode limit applies to the total over all strengths",
        ),
        html.Button("Run", id="stress-run", type="button", className="primary"),
    ]
    header = html.Header(
        [
            html.H2("Stress test"),
            html.Span("Success and return under perturbations, on the same seeds", className="hint"),
        ]
    )
    form = html.Div(
        [html.Div(fields, className="stress-form"), html.P(id="stress-error", className="error")],
        className="if-writable",
    )
    return html.Section([header, form], className="panel")


def _select_agents(context: DashboardContext, state: DiagnoseState) -> tuple[Environment, list[AgentEntry]]:
    """Resolve the selected agent, followed by `state.other` if that can be tested."""
    if (selection := select_agent(context, state)) is None:
        raise PreventUpdate
    environment, agent, _ = selection
    others = (other for other in list_testable_agents(environment) if agent.id != other.id == state.other)
    return environment, [agent, *others]


def _build_results(
    context: DashboardContext, environment: Environment, agents: list[AgentEntry]
) -> list[Node]:
    job, report = _find_latest_job(context, agents[0]), load_report(context.store, agents)
    content: list[Node] = []
    if job and job.is_active:
        content.append(build_job_status(job, "The stress test is running"))
        report = report.model_copy(update={"notes": ()})
    elif job and job.state == "failed":
        content.append(html.P(job.message, className="error"))
    if report.curves:
        return content + build_stress_results(report, environment, agents, context.prefix)
    advice = build_advice("Run plays every perturbation that fits, for about a minute.", "it cannot run one.")
    return content or [build_notice("No stress test yet", html.P(advice))]


def _find_latest_job(context: DashboardContext, agent: AgentEntry) -> Job | None:
    for job in reversed(context.job_queue.list_jobs()):
        request = load_request(job.request_json)
        if isinstance(request, StressTestRequest) and agent.id in request.agent_ids:
            return job
    return None
