"""The layout and callbacks of the Teach page: the current session, the session list and learning curves."""

from typing import Any
from urllib.parse import urlencode

from dash import Dash, Input, Output, State, dcc, html

from rlvisitor.analysis.envs.builtin_ids import GRIDWORLD_ENV_ID
from rlvisitor.analysis.feedback.methods import METHODS
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import SavePolicyRequest
from rlvisitor.app.pages.feedback import session_form
from rlvisitor.app.url_state import FeedbackState
from rlvisitor.app.workflows.feedback.results import (
    FeedbackSessionSpec,
    FeedbackSessionSummary,
    find_session_spec,
    list_session_specs,
    load_session_spec,
)
from rlvisitor.app.workflows.feedback.session_setup import FeedbackSessionOptions
from rlvisitor.app.workflows.feedback.summary_cache import SessionSummaryCache
from rlvisitor.components.common.controls import Node, build_advice, build_link, build_notice, build_panel
from rlvisitor.components.common.figures import GRAPH_CONFIG
from rlvisitor.components.feedback_session import (
    build_returns_figure,
    build_session_panels,
    build_session_row,
)

MAX_LISTED_SESSIONS = 40
MAX_PLOTTED_SESSIONS = 8


def build_layout(context: DashboardContext) -> Node:
    if not context.settings.read_only:
        context.feedback_worker.preload_module("rlvisitor.app.workflows.feedback.session")
    session_list = build_panel("Feedback sessions", html.Div(id="sessions"))
    returns_panel = html.Section(id="session-returns", className="panel")
    return html.Div(
        [
            html.Aside([session_form.build_layout(context), session_list]),
            html.Div([html.Div(id="session"), returns_panel], id="session-column"),
            dcc.Store("session-update"),
            dcc.Store("session-save"),
        ],
        id="teach",
        className="workbench",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    session_form.register_callbacks(app, context)
    summary_cache = SessionSummaryCache(context.store)

    # The workspace revision is not an input, because rebuilding the player would interrupt it.
    @app.callback(
        Output("session", "children"), Input("session-view", "data"), Input("delete-dialog", "is_open")
    )
    def render_session(query: str, _is_dialog_open: bool) -> Node:
        if context.settings.read_only:
            return build_notice(
                "Feedback sessions", html.P(build_advice("", "none can be started or continued."))
            )
        spec = find_session_spec(context.store, FeedbackState.parse(query).lesson)
        if spec is None or not spec.is_online:
            return _build_empty_state(context)
        options = FeedbackSessionOptions.model_validate(spec.options)
        return build_session_panels(
            spec.id,
            f"{spec.title} in {spec.agent.env.id}",
            f"{spec.agent.pipeline[-1]}. {METHODS[options.method].description}",
            spec.agent.action.names,
            (options.earliest, options.latest),
            _get_default_step_rate(spec.agent.env.id, is_simulated=bool(options.trainer)),
            is_simulated=bool(options.trainer),
            has_probabilities=options.method == "coach",
        )

    @app.callback(
        Output("sessions", "children"),
        Output("session-returns", "children"),
        Input("session-view", "data"),
        Input("session-update", "data"),
        Input("poll", "data"),
    )
    def render_session_list(query: str, *_triggers: object) -> tuple[Any, Any]:
        current_id, specs = FeedbackState.parse(query).lesson, list_session_specs(context.store)
        listed_specs = [
            spec
            for index, spec in enumerate(reversed(specs))
            if index < MAX_LISTED_SESSIONS or spec.id == current_id
        ]
        summaries = summary_cache.get_summaries(listed_specs)
        rows = [_build_row(context, spec, summaries[spec.id], spec.id == current_id) for spec in listed_specs]
        readable_summaries = [
            summary for summary in summaries.values() if isinstance(summary, FeedbackSessionSummary)
        ]
        return rows or html.P("None yet.", className="hint padded"), _build_returns_panel(
            specs, readable_summaries, current_id
        )

    @app.callback(
        Output("poll-request", "data", allow_duplicate=True),
        Input("session-save", "data"),
        State("session-view", "data"),
        prevent_initial_call=True,
    )
    def submit_save_job(request: object, query: str) -> bool:
        if request:
            spec = load_session_spec(context.store, FeedbackState.parse(query).lesson)
            context.job_queue.submit(SavePolicyRequest(session_id=spec.id), f"Save {spec.title}")
        return True


def _get_default_step_rate(env_id: str, is_simulated: bool) -> int:
    """Return the initial number of steps per second."""
    if env_id == GRIDWORLD_ENV_ID:
        return 10 if is_simulated else 1
    return 60 if is_simulated else 5


def _build_row(
    context: DashboardContext,
    spec: FeedbackSessionSpec,
    summary: FeedbackSessionSummary | str,
    is_current: bool,
) -> Node:
    """Build a session's row. `summary` is an error message if the journal cannot be read."""
    if isinstance(summary, str):
        return build_session_row(spec.id, spec.title, summary, {}, is_current, spec.is_online)
    description = " · ".join(filter(None, (summary.env, spec.author)))
    links = _build_agent_links(context, spec, summary.agent)
    return build_session_row(spec.id, spec.title, description, links, is_current, spec.is_online)


def _build_agent_links(
    context: DashboardContext, spec: FeedbackSessionSpec, agent_id: str | None
) -> dict[str, str]:
    """Return the URLs, by label, that show a session's saved agent and compare it with its base agent."""
    catalog = context.workspace_cache.get_catalog()
    recorded_ids = {agent.id for agent in catalog.agents if agent.episodes}
    if agent_id not in recorded_ids:
        return {}
    env = catalog.get_agent_environment(agent_id).key
    links = {"Explore": f"{context.prefix}explore?{urlencode({'env': env, 'focus': f'agent:{agent_id}'})}"}
    if (base_id := spec.options.get("start") or spec.options.get("agent")) in recorded_ids:
        links["Compare"] = f"{context.prefix}compare?{urlencode({'env': env, 'a': base_id, 'b': agent_id})}"
    return links


def _build_returns_panel(
    specs: list[FeedbackSessionSpec], summaries: list[FeedbackSessionSummary], current_id: str
) -> list[Node] | None:
    """Build the learning curves in the environment of the current session, or else of the first with returns.

    A curve's colour follows its session's index among all `specs` of that environment, so that it is stable.
    """
    candidates = [summary for summary in summaries if summary.returns or summary.id == current_id]
    if not candidates:
        return None
    candidates.sort(key=lambda summary: summary.id != current_id)
    env_id = candidates[0].env
    header = html.Header([html.H2("Return per episode"), html.Span(env_id, className="hint")])
    returns_by_title = {summary.title: summary.returns for summary in candidates if summary.env == env_id}
    if not any(returns_by_title.values()):
        return [header, html.P("No episode has ended yet.", className="hint padded")]
    titles = [spec.title for spec in specs if spec.agent.env.id == env_id]
    figure = build_returns_figure(
        dict([*returns_by_title.items()][:MAX_PLOTTED_SESSIONS]),
        {title: index for index, title in enumerate(titles)},
        highlight_first=candidates[0].id == current_id,
    )
    return [header, dcc.Graph(figure=figure, config=GRAPH_CONFIG, responsive=True)]


def _build_empty_state(context: DashboardContext) -> Node:
    explore_link = build_link("Explore", f"{context.prefix}explore", "")
    return build_notice(
        "Train an agent with your feedback",
        html.P("Start a session on the left. The gridworld takes about a minute."),
        html.P(
            [
                "To correct a recorded agent, select steps in ",
                explore_link,
                ", or use a finding or a highlight.",
            ]
        ),
    )
