"""The layout and callbacks of the Outcomes page."""

from typing import Any
from urllib.parse import urlencode

from dash import ClientsideFunction, Dash, Input, Output, State, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.core.catalog import AgentEntry, list_conditions
from rlvisitor.analysis.core.conditions import Condition, build_condition_titles
from rlvisitor.analysis.core.errors import VisitorError, wrap_validation_errors
from rlvisitor.analysis.core.success.outcome import OUTCOMES
from rlvisitor.analysis.outcomes.rollouts import Outcomes
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.job_queue import Job
from rlvisitor.app.pages.common.environment_select import get_environment_titles
from rlvisitor.app.pages.common.job_status import build_job_status
from rlvisitor.app.pages.outcomes import charts, summary
from rlvisitor.app.pages.outcomes.forms import build_policy_form, build_search_panel, build_weights_form
from rlvisitor.app.pages.outcomes.sources import OutcomeSource, apply_weights, resolve_source
from rlvisitor.app.url_state import OutcomesState
from rlvisitor.app.workflows.outcomes.domain_agents import record_rollouts
from rlvisitor.app.workflows.outcomes.rollout_sets import (
    RolloutSetOptions,
    build_set_spec,
    has_rollout_set,
    register_rollout_set,
)
from rlvisitor.components.common.conditions import build_condition_menu, build_missing_condition_chip
from rlvisitor.components.common.controls import Node, build_icon_button, build_menu, build_placeholder


def build_layout(context: DashboardContext) -> Node:
    header = [html.H1("Outcomes"), html.Div(id="outcome-menus", className="menus grow")]
    forms = [html.Div(id=form_id) for form_id in ("weights-form", "search", "policy-form")]
    results = [
        html.Div(
            [build_placeholder("outcome-filters", "Simulating"), html.Div(id="outcome-summary")],
            id="outcome-bar",
            className="panel",
        ),
        html.Div(id="outcome-charts"),
    ]
    stores = [dcc.Store(store_id) for store_id in ("new-rollouts", "open-rollout", "outcome-response")]
    return html.Div(
        [html.Header(header), html.Aside(forms), html.Div(results, id="outcome-results"), *stores],
        id="outcomes",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(Output("outcome-menus", "children"), Input("sets-view", "data"), Input("revision", "data"))
    def render_menus(query: str, _revision: str) -> list[Node]:
        state = OutcomesState.parse(query)
        return _build_menus(resolve_source(context, state), state)

    @app.callback(
        Output("weights-form", "children"),
        Output("policy-form", "children"),
        Input("forms-view", "data"),
    )
    def render_forms(query: str) -> tuple[Node, Node]:
        source = resolve_source(context, state := OutcomesState.parse(query))
        spec = source.get_spec(source.get_selected_ids(state)[0])
        policy_form = build_policy_form(source.domain, spec) if source.domain and spec else None
        return build_weights_form(source, state), policy_form

    @app.callback(
        Output("outcome-filters", "children"),
        Output("outcome-summary", "children"),
        Output("outcome-charts", "children"),
        Output("outcome-charts", "data-drawn"),
        Input("outcome-view", "data"),
        Input("revision", "data"),
    )
    def render_charts(query: str, _revision: str) -> tuple[Any, ...]:
        """Render the selected sets. After an error, or while a job runs, the previous charts remain."""
        source = resolve_source(context, state := OutcomesState.parse(query))
        sets: list[Outcomes] = []
        try:
            for set_id, condition in zip(
                source.get_selected_ids(state), source.get_conditions(state), strict=True
            ):
                if set_id is None:
                    continue
                if isinstance(result := source.load_outcomes(set_id, condition), Job):
                    return build_job_status(result, "Generating the rollouts"), None, no_update, no_update
                sets.append(result)
            sets, reward_note = apply_weights(sets, state.weights)
        except VisitorError as error:
            return html.P(str(error), className="error"), None, no_update, no_update
        filter_bar, filtered_sets = summary.build_filter_bar(source, sets, state)
        return (
            filter_bar,
            summary.build_return_summary(source, filtered_sets, reward_note),
            charts.build_panels(source, filtered_sets),
            query,
        )

    @app.callback(
        Output("search", "children"),
        Input("search-view", "data"),
        Input("poll", "data"),
        Input("revision", "data"),
    )
    def render_search(query: str, _poll: object, _revision: str) -> Node:
        source = resolve_source(context, state := OutcomesState.parse(query))
        return build_search_panel(source, *state.search) if state.search else None

    @app.callback(
        Output("outcome-response", "data"),
        Input("new-rollouts", "data"),
        Input("open-rollout", "data"),
        State("outcome-view", "data"),
        running=[(Output("outcome-results", "className"), "opening", "")],
        prevent_initial_call=True,
    )
    def handle_request(new_set_request: Any, open_request: Any, query: str) -> dict[str, Any]:
        """Return a change of URL state ("view"), a URL to navigate to ("url"), or an error ("error")."""
        if not (request := ctx.triggered[0]["value"]):
            raise PreventUpdate
        source = resolve_source(context, state := OutcomesState.parse(query))
        try:
            if ctx.triggered_id == "open-rollout":
                response: dict[str, Any] = {"url": _open_rollout(source, state, open_request["index"])}
            else:
                response = {"view": _add_rollout_set(source, state, new_set_request["options"])}
        except VisitorError as error:
            response = {"error": str(error), "triggerId": ctx.triggered_id}
        return response | {"at": request["at"]}

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "applyOutcomeResponse"), Input("outcome-response", "data")
    )


def _build_menus(source: OutcomeSource, state: OutcomesState) -> list[Node]:
    context, (set_id, second_set_id) = source.context, source.get_selected_ids(state)
    agent, second_agent = source.get_agent(set_id), source.get_agent(second_set_id)
    condition, second_condition = source.get_conditions(state)
    source_labels = {key: key for key in context.domains}
    source_labels |= {key: f"{title}, as recorded" for key, title in get_environment_titles(context).items()}
    delete_request = {
        "ids": [set_id],
        "title": f"the rollout set {source.titles[set_id]}",
        # `set` must change even if it was unset, so that the forms are redrawn.
        "view": {"set": None if state.set else source.default_set_id, "against": None},
    }
    return [
        build_menu("", "domain", source_labels, source.key, "Domain"),
        build_menu("", "set", source.titles, source.default_set_id, "Rollout set"),
        build_condition_menu(list_conditions([agent]), condition) if agent and condition else None,
        build_icon_button("bin", "Delete this set", data_send={"delete-request": delete_request})
        if has_rollout_set(context.store, set_id)
        else None,
        build_menu("against", "against", {"": "no other", **source.titles}, "", "A second rollout set")
        if len(source.titles) > 1 or (agent and len(agent.conditions) > 1)
        else None,
        _build_second_condition_menu(second_agent, second_condition),
        _build_outcome_menu(agent, state),
        build_missing_condition_chip(state.condition, [agent]) if agent else None,
    ]


def _build_second_condition_menu(agent: AgentEntry | None, current: Condition | None) -> Node:
    if not (agent and current and len(agent.conditions) > 1):
        return None
    titles = build_condition_titles(list_conditions([agent]))
    return build_menu("in", "against_condition", titles, current.name, "The second agent's condition")


def _build_outcome_menu(agent: AgentEntry | None, state: OutcomesState) -> Node:
    """Build the filter of outcomes, or return None if no outcome of `agent` is known."""
    if not (agent and any(group.outcomes.sources for group in agent.conditions)):
        return None
    outcomes = {state.outcome, *(judgement.outcome for judgement in agent.judgement_by_episode.values())}
    options = {"": "any"} | {outcome: outcome for outcome in OUTCOMES if outcome in outcomes}
    return build_menu("Outcome", "outcome", options, "", "Show only the episodes with this outcome")


def _add_rollout_set(
    source: OutcomeSource, state: OutcomesState, raw_options: dict[str, Any]
) -> dict[str, Any]:
    """Register a new set, and return the URL state that selects it and any reference set."""
    if source.domain is None:
        raise PreventUpdate
    source.context.permissions.check_writable()
    with wrap_validation_errors():
        spec = build_set_spec(source.domain, RolloutSetOptions(**raw_options))
    reference_spec = register_rollout_set(source.context.store, spec)
    return {"set": spec.id, "against": reference_spec.id if reference_spec else state.against or None}


def _open_rollout(source: OutcomeSource, state: OutcomesState, index: int) -> str:
    """Return the Explore URL of the rollout at `index`, first recording it if it belongs to a domain."""
    context, set_id = source.context, source.get_selected_ids(state)[0]
    if source.domain and (spec := source.get_spec(set_id)):
        context.permissions.check_writable()
        weights = {
            reward.name: state.weights.get(reward.name, reward.default) for reward in source.domain.rewards
        }
        [info] = context.worker(record_rollouts, context.store, source.domain, spec, weights, [index])
    else:
        condition = source.get_conditions(state)[0]
        agent = context.workspace_cache.get_catalog().get_agent(set_id)
        episodes = agent.select_condition(condition.name if condition else None).episodes
        if not 0 <= index < len(episodes):
            raise VisitorError("This episode is no longer in the workspace.")
        info = episodes[index]
    env = context.workspace_cache.get_catalog().get_agent_environment(info.agent).key
    return f"explore?{urlencode({'env': env, 'episode': info.id, 't': 0, 'focus': f'episode:{info.id}'})}"
