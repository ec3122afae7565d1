"""The forms of the Outcomes page: reward weights, policy search and policy parameters."""

import json
from collections.abc import Sequence
from urllib.parse import urlencode

import dash_bootstrap_components as dbc
from dash import html

from rlvisitor.analysis.outcomes.domain import Domain
from rlvisitor.analysis.outcomes.rollouts import Outcomes
from rlvisitor.app.jobs.requests import PolicySearchRequest
from rlvisitor.app.pages.common.job_status import build_job_status
from rlvisitor.app.pages.outcomes.sources import OutcomeSource
from rlvisitor.app.url_state import OutcomesState
from rlvisitor.app.workflows.outcomes.policy_search import (
    ITERATION_COUNT,
    PolicySearchResult,
    load_search_progress,
)
from rlvisitor.app.workflows.outcomes.rollout_sets import RolloutSetSpec
from rlvisitor.components.common.controls import (
    Node,
    build_attributes,
    build_button,
    build_icon_button,
    build_link,
)
from rlvisitor.components.outcome_charts import build_search_curve

METHOD_LABELS = {"simulator": "by the simulator", "mfmci": "stitched, MFMCi", "mfmc": "stitched, MFMC"}


def build_weights_form(source: OutcomeSource, state: OutcomesState) -> Node:
    set_id = source.get_selected_ids(state)[0]
    if source.domain:
        defaults = {reward.name: reward.default for reward in source.domain.rewards}
        labels = {reward.name: reward.label for reward in source.domain.rewards}
    else:
        outcomes = source.load_outcomes(set_id, source.get_conditions(state)[0])
        defaults = dict(outcomes.weights) if isinstance(outcomes, Outcomes) else {}
        labels = {}
    fields = [
        _build_input(name, float(state.weights.get(name, default)), labels.get(name, ""))
        for name, default in defaults.items()
    ]
    hint = "For more weights, log the reward's terms in info as reward_NAME." if len(defaults) < 2 else ""
    buttons = [
        build_button("Update (R)", "Score the same rollouts with these weights", "primary", data_reweight=""),
        build_button(
            "Optimise a policy",
            "Search for the best policy under these weights",
            "outline",
            data_reweight=set_id,
        )
        if source.domain
        else None,
    ]
    is_modified = any(state.weights.get(name, default) != default for name, default in defaults.items())
    reset_button = (
        build_button("Reset", className="link", data_set={"weights": None}) if is_modified else None
    )
    body = [
        *fields,
        html.P(className="error"),
        html.P(hint, className="hint"),
        html.Div(buttons if fields else [], className="flex-between"),
    ]
    return _build_form("Rewards", reset_button, body, json.dumps([defaults, state.weights]))


def build_policy_form(domain: Domain, spec: RolloutSetSpec) -> Node:
    """Build the form for a new rollout set, filled in from `spec`."""
    names = [parameter.name for parameter in domain.parameters]
    preset_buttons = [
        build_button(
            name, "Fill in its parameters", "chip", data_preset=dict(zip(names, values, strict=True))
        )
        for name, values in domain.policies.items()
    ]
    parameter_inputs = [
        _build_input(parameter.name, spec.parameters.get(parameter.name, parameter.default), parameter.label)
        for parameter in domain.parameters
    ]
    policy_hint = ""
    if type(domain).scores is Domain.scores:
        condition = "with probability sigmoid(this sum)" if domain.samples else "when this sum is above zero"
        policy_hint = f"{domain.actions[1]} {condition}."
    size_inputs = [
        _build_input("rollouts", spec.rollouts, ""),
        _build_input("horizon", spec.horizon, f"{domain.time_unit}s"),
        _build_input("seed", spec.seed, ""),
    ]
    method_select = html.Select(
        [
            html.Option(label, value=method)
            for method, label in METHOD_LABELS.items()
            if domain.lasting or method == "simulator"
        ],
        name="method",
        **build_attributes(aria_label="Rollout method", data_default=spec.method),
    )
    records_input = dbc.Input(name="records", size="sm", placeholder="records: automatic", autocomplete="off")
    body = [
        html.Div(preset_buttons, className="chips"),
        html.Div(parameter_inputs, className="parameters"),
        html.P(policy_hint, className="hint"),
        html.Div(size_inputs, className="sizes"),
        html.Div([method_select, records_input], className="method"),
        html.P(className="error"),
        build_button("New rollouts (G)", className="primary", data_generate=""),
    ]
    return _build_form("Policy", None, body, spec.id)


def build_search_panel(
    source: OutcomeSource, initial_set_id: str, weight_overrides: dict[str, float]
) -> Node:
    """Build the progress or result of a policy search. If it has no result, ensure that its job is queued."""
    context, domain, initial_spec = source.context, source.domain, source.get_spec(initial_set_id)
    if not (domain and initial_spec):
        return None
    weights = {reward.name: weight_overrides.get(reward.name, reward.default) for reward in domain.rewards}
    search = load_search_progress(context.store, initial_spec, weights)
    body: list[Node] = [build_search_curve(search.curve, ITERATION_COUNT) if search else None]
    if search and search.result:
        body += _build_search_result(source, search.result)
    else:
        request = PolicySearchRequest(
            domain_reference=context.domain_references[source.key],
            initial_spec=initial_spec.model_copy(update={"created_at": 0}),
            weights=weights,
        )
        job = context.on_demand_jobs.ensure(request, f"Optimise {domain.name}")
        body.append(build_job_status(job, "Searching"))
    return _build_form("Search", build_icon_button("close", "Close", data_set={"search": None}), body, "")


def _build_search_result(source: OutcomeSource, result: PolicySearchResult) -> list[Node]:
    buttons = []
    if {result.set, result.start_set} <= source.titles.keys():
        buttons = [
            build_button("Show rollouts", className="outline", data_set={"set": result.set, "against": None}),
            build_button(
                "Against initial",
                className="outline",
                data_set={"set": result.set, "against": result.start_set},
            ),
        ]
    environments = source.context.workspace_cache.get_catalog().environments
    env_key = next(
        (env.key for env in environments for agent in env.agents if agent.id == result.agent), None
    )
    url = f"{source.context.prefix}explore?{urlencode({'env': env_key, 'focus': f'agent:{result.agent}'})}"
    agent_link = build_link("Open the agent", url) if env_key else None
    return [html.P(result.summary), html.Div(buttons, className="flex-between"), agent_link]


def _build_input(name: str, value: float, label: str) -> Node:
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    text_input = dbc.Input(name=name, value=text, size="sm", inputmode="numeric", autocomplete="off")
    return html.Label([text_input, html.Span(label or name)], className="number-field")


def _build_form(title: str, header_control: Node, body: Sequence[Node], key: str) -> Node:
    """Build a panel that React remounts when `key` changes. Otherwise, its inputs would keep typed text."""
    header = html.Header([html.H2(title, className="grow"), header_control])
    return html.Section([header, html.Div(body, className="parameter-form")], className="panel", key=key)
