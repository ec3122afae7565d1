"""The page that corrects an agent with feedback on a selection, a finding or a highlight."""

from typing import Any
from urllib.parse import urlencode

import numpy as np
from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.catalog import AgentEntry, select_common_condition
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import CorrectionRequest
from rlvisitor.app.pages.common.job_status import build_job_status
from rlvisitor.app.url_state import CorrectionState, ExploreState, FeedbackState
from rlvisitor.app.workflows.comparison.returns import compare_agents
from rlvisitor.app.workflows.feedback.correction import (
    CorrectionOptions,
    CorrectionResult,
    count_steps_by_agent,
    get_agent_steps,
    get_selected_spans,
    load_correction_result,
    subsample_steps,
)
from rlvisitor.app.workflows.feedback.session_setup import get_feedback_error
from rlvisitor.components.common.conditions import get_condition_titles
from rlvisitor.components.common.controls import (
    Node,
    build_button,
    build_link,
    build_menu,
    build_notice,
    build_panel,
    build_placeholder,
    build_segmented_control,
)
from rlvisitor.components.feedback_session import build_step_card

MAX_STEP_CARDS = 12
# The value, label and tooltip of each option.
FEEDBACK_OPTIONS = (
    ("bad", "Bad", "The agent should take another action here"),
    ("good", "Good", "The agent should take these actions here"),
)


def build_layout(context: DashboardContext) -> Node:
    return html.Div(
        [
            build_placeholder("correction", "Loading the steps"),
            html.Div(id="corrected"),
            dcc.Store("correction-request"),
            dcc.Store("correction-navigation"),
        ],
        id="correct",
        className="scroll",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(Output("correction", "children"), Input("correction-view", "data"))
    def render_form(query: str) -> Node:
        agents, options = _parse_request(context, query)
        if options is None:
            return build_notice(
                "No steps are selected", html.P("Select some in Explore, and choose Correct there.")
            )
        return _build_form(context, agents, options, query)

    @app.callback(
        Output("correction-navigation", "data"),
        Output("poll-request", "data", allow_duplicate=True),
        Input("correction-request", "data"),
        State("correction-view", "data"),
        prevent_initial_call=True,
    )
    def submit_correction(request: object, query: str) -> tuple[dict[str, Any], bool]:
        if not request or (options := _parse_request(context, query)[1]) is None:
            raise PreventUpdate
        context.job_queue.submit(CorrectionRequest(options=options), "Correction", job_id=options.lesson)
        return {"view": {"lesson": options.lesson}}, True

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "applyStateChange"), Input("correction-navigation", "data")
    )

    @app.callback(Output("corrected", "children"), Input("session-view", "data"), Input("revision", "data"))
    def render_result(query: str, _revision: str) -> Node:
        session_id, catalog = FeedbackState.parse(query).lesson, context.workspace_cache.get_catalog()
        result = load_correction_result(context.store, session_id)
        if result is None or not {result.agent, result.original} <= {agent.id for agent in catalog.agents}:
            job = context.job_queue.get(session_id)
            return build_job_status(job, "Correcting and recording a copy") if job and job.is_active else None
        return _build_result(context, result)


def _build_result(context: DashboardContext, result: CorrectionResult) -> Node:
    """Build the comparison of the copy with the original, in the condition that the copy was recorded in."""
    catalog = context.workspace_cache.get_catalog()
    agents = [catalog.get_agent(result.agent), catalog.get_agent(result.original)]
    titles = get_condition_titles(agents)
    corrected_agent, original_agent = select_common_condition(agents)
    before, after = original_agent.default_group, corrected_agent.default_group
    sentences = [f"The return was {before.return_text}, and is now {after.return_text}."]
    if before.outcomes.is_known and after.outcomes.is_known:
        old_rate, new_rate = (group.outcomes.format_rate("success") for group in (before, after))
        sentences.append(f"The success rate was {old_rate}, and is now {new_rate}.")
    params = {"env": catalog.get_agent_environment(result.agent).key, "a": result.original, "b": result.agent}
    if titles and before.name == after.name:
        sentences.insert(0, f"Condition: {titles[after.name]}.")
        params["condition"] = after.name
    content = [
        html.P(result.summary),
        html.P(" ".join(sentences)),
        html.P(compare_agents([corrected_agent, original_agent]).pairs[0].sentence, className="hint"),
        build_link("Before and after in Compare", f"{context.prefix}compare?{urlencode(params)}", "primary"),
    ]
    return build_panel(corrected_agent.title, html.Div(content, className="outcome"))


def _parse_request(
    context: DashboardContext, query: str
) -> tuple[dict[str, AgentEntry], CorrectionOptions | None]:
    """Return the agents with selected steps (most steps first), and the options to correct the chosen one."""
    explore_state, state = ExploreState.parse(query), CorrectionState.parse(query)
    embedded_steps = context.workspace_cache.find_embedded_steps(explore_state.env, explore_state.map)
    spans = get_selected_spans(embedded_steps, explore_state.query) if embedded_steps else {}
    agents = {
        agent_id: context.workspace_cache.get_catalog().get_agent(agent_id)
        for agent_id, _ in count_steps_by_agent(spans).most_common()
    }
    if not agents:
        return {}, None
    agent = agents.get(state.agent) or next(iter(agents.values()))
    has_preferred_action = state.verdict == "bad" and state.instead in agent.spec.action.names
    return agents, CorrectionOptions(
        agent=agent.id,
        steps={info.id: spans[info.id] for info in agent.episodes if info.id in spans},
        feedback=state.verdict,
        instead=state.instead if has_preferred_action else None,
        author=context.get_author(),
    )


def _build_form(
    context: DashboardContext, agents: dict[str, AgentEntry], options: CorrectionOptions, query: str
) -> Node:
    agent = agents[options.agent]
    agent_titles = {agent_id: entry.title for agent_id, entry in agents.items()}
    header = [
        html.H2(f"Correct {format_count(count_steps_by_agent(options.steps)[agent.id], 'step')} of"),
        build_menu("", "agent", agent_titles, next(iter(agents)), "Agent"),
        html.Span(f"in {format_count(len(options.steps), 'episode')}", className="hint grow"),
        build_link("See them in Explore", f"{context.prefix}explore?{query}"),
    ]
    action_labels = {"": "any other"} | {name: name for name in agent.spec.action.names}
    controls: list[Node] = [
        html.Span("Feedback on these actions"),
        build_segmented_control("verdict", FEEDBACK_OPTIONS, "bad"),
        build_menu("Preferred action", "instead", action_labels, "") if options.feedback == "bad" else None,
        build_button("Correct a copy", className="primary", data_send={"correction-request": {}}),
        html.Span("The original is not changed.", className="hint"),
    ]
    error = get_feedback_error(agent)
    return html.Section(
        [
            html.Header(header),
            html.Div(_build_step_cards(context, agent, options), className="step-cards"),
            html.P(error, className="hint padded")
            if error
            else html.Div(controls, className="feedback-form"),
        ],
        className="panel",
    )


def _build_step_cards(context: DashboardContext, agent: AgentEntry, options: CorrectionOptions) -> list[Any]:
    cards, action_spec = [], agent.spec.action
    for episode_id, steps in subsample_steps(get_agent_steps(agent, options.steps), MAX_STEP_CARDS).items():
        episode = context.store.open_episode(episode_id)
        for t in steps.tolist():
            action_name = ""
            if action_spec.kind != "none":
                action_name = action_spec.format_action(episode.read_actions(np.array([t])))
            caption = f"{episode.info.title}, step {t:,}"
            cards.append(build_step_card(context.get_frame_url(episode.info, t), action_name, caption))
    return cards
