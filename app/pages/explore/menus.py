"""The menus of the reward view and of step detail, whose options depend on the data."""

import json
from typing import Any

import dash_bootstrap_components as dbc
from dash import Dash, Input, Output, State, html
from dash.exceptions import PreventUpdate

from rlvisitor.analysis.agents.loaders import NETWORK_KINDS
from rlvisitor.analysis.explanations.methods import METHODS, VALUE_TARGET
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.components.common.bar_charts import MAX_BARS
from rlvisitor.components.common.controls import (
    Node,
    build_attributes,
    build_button,
    build_menu,
    build_popover,
    build_segmented_control,
)

REWARD_MODES = (
    ("reward", "Step", "The reward of each step"),
    ("cumulative_reward", "Cumulative", "The sum of rewards so far"),
    ("future_reward", "Return-to-go", "The undiscounted return-to-go"),
    ("true_return", "Value vs. return", "The value estimate against the Monte Carlo return"),
)


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("reward-menus", "children"),
        Output("range-form", "children"),
        Output("explain-menus", "children"),
        Output("menus-shown", "data"),
        Input("embedding-view", "data"),
        Input("revision", "data"),
        State("menus-shown", "data"),
    )
    def render_menus(query: str, _revision: str, previous_contents: str | None) -> tuple[Any, ...]:
        state = ExploreState.parse(query)
        embedded_steps = context.workspace_cache.find_embedded_steps(state.env, state.map)
        if embedded_steps is None:
            raise PreventUpdate
        column_labels = {key: column.label for key, column in embedded_steps.table.numeric_columns.items()}
        # Skip unchanged menus: re-rendering would close an open one whenever an episode is added.
        if (contents := json.dumps([embedded_steps.environment.key, column_labels])) == previous_contents:
            raise PreventUpdate
        reward_menus = [
            build_segmented_control(
                "reward", [mode for mode in REWARD_MODES if mode[0] in column_labels], "cumulative_reward"
            ),
            build_menu(
                "Secondary axis",
                "curve",
                {"": "none", **column_labels},
                "",
                "A column to plot on the secondary axis",
            ),
        ]
        return (
            reward_menus,
            _build_range_form(column_labels),
            _build_attribution_menus(embedded_steps),
            contents,
        )


def _build_attribution_menus(embedded_steps: EmbeddedSteps) -> list[Node]:
    specs = [agent.spec for agent in embedded_steps.environment.agents if agent.spec.kind in NETWORK_KINDS]
    if not specs:
        return []
    has_images = specs[0].has_image_observations
    methods = {key: method.label for key, method in METHODS.items() if has_images or not method.needs_image}
    # Clicking an action uses the first method. Grad-CAM is often blank, and SARFA is action-specific.
    if has_images and specs[0].action.kind == "discrete":
        methods = {"sarfa": methods["sarfa"], **methods}
    actions = dict.fromkeys(name for spec in specs for name in spec.action.output_names[:MAX_BARS])
    targets = {"": "the chosen action", VALUE_TARGET: "the value", **{name: name for name in actions}}
    return [
        build_menu(
            "Explain",
            "explain",
            {"": "nothing", **methods},
            "",
            "The method that attributes the output to parts of the observation",
        ),
        build_menu(
            "for", "target", targets, "", "The output to explain. Clicking an action above also sets it."
        ),
    ]


def _build_range_form(column_labels: dict[str, str]) -> Node:
    column_select = html.Select(
        [html.Option(label, value=key) for key, label in column_labels.items()],
        name="column",
        **build_attributes(aria_label="Column"),
    )
    bound_inputs = [
        dbc.Input(name=name, type="number", step="any", placeholder=hint, size="sm")
        for name, hint in (("low", "from"), ("high", "to"))
    ]
    buttons = [
        build_button(label, className="outline", data_range=key)
        for key, label in (("mark", "Highlight"), ("hide", "Hide"))
    ]
    hint = html.P(
        "Highlight states as squares on the map, or hide them, by the value of any column.", className="hint"
    )
    return build_popover(
        "Range",
        [hint, column_select, html.Div(bound_inputs, className="pair"), html.Div(buttons, className="pair")],
        "upward",
    )
