"""The Objective tab of Highlights: the demonstrations that best reveal an agent's reward function."""

from typing import Any
from urllib.parse import urlencode

from dash import Dash, Input, Output, State, dcc, html

from rlvisitor.analysis.core.catalog import list_conditions
from rlvisitor.analysis.core.errors import VisitorError, wrap_validation_errors
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.envs import terrain
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.url_state import DemonstrationsState
from rlvisitor.app.workflows.summaries.demonstrations import (
    DEFAULT_WEIGHTS,
    Demonstration,
    DemonstrationOptions,
    find_demonstrations,
    record_rover_demonstrations,
)
from rlvisitor.components.common.conditions import build_condition_menu
from rlvisitor.components.common.controls import (
    Node,
    build_button,
    build_menu,
    build_placeholder,
    build_swatch,
    build_switch,
)
from rlvisitor.components.common.images import encode_data_uri, encode_png
from rlvisitor.components.summaries.demonstrations import build_belief_chart, build_demonstration_card
from rlvisitor.components.summaries.highlights import build_summary_tabs

WEIGHT_OPTIONS = {str(quarters / 4): format_number(quarters / 4) for quarters in range(4, -5, -1)}
EFFECT_OPTIONS = {"deterministic": "deterministic", "probabilistic": "probabilistic", "exact": "exact"}
DISTANCE_OPTIONS = {"euclidean": "Euclidean", "reward": "reward", "strategy": "strategy"}


def build_layout(context: DashboardContext) -> Node:
    agent_options = {
        agent.id: agent.title
        for environment in context.workspace_cache.get_catalog().environments
        for agent in environment.agents
        if len(environment.agents) > 1 and agent.episodes
    }
    header = [
        build_summary_tabs(context.prefix, "Objective"),
        build_menu("of", "teacher", {"": "the built-in rover", **agent_options}, "", "Whose objective"),
        build_menu(
            "Learner",
            "effect",
            EFFECT_OPTIONS,
            "deterministic",
            "Deterministic tolerates small distances, probabilistic weights by distance, exact allows none",
        ),
        build_menu(
            "Distance",
            "distance",
            DISTANCE_OPTIONS,
            "euclidean",
            "How the learner compares trajectories. The exact learner always compares rewards.",
        ),
        build_switch("Show every strategy", "coverage", "Add a demonstration of each strategy not yet shown"),
    ]
    return html.Div(
        [
            html.Header(header),
            build_placeholder("demonstrations", "Selecting the demonstrations", "summary"),
            dcc.Store("rover-request"),
        ],
        id="objective",
        className="scroll",
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("demonstrations", "children"), Input("demonstrations-view", "data"), Input("revision", "data")
    )
    def update_demonstrations(query: str, _revision: str) -> Node:
        state = DemonstrationsState.parse(query)
        header, condition_name = None if state.teacher else _build_rover_header(), None
        try:
            if state.teacher:
                teacher = context.workspace_cache.get_catalog().get_agent(state.teacher)
                group = teacher.find_group(state.condition) or teacher.default_group
                if menu := build_condition_menu(list_conditions([teacher]), group.condition):
                    header, condition_name = html.Header(menu), group.name
            content = _build_demonstrations(context, state, condition_name)
        except VisitorError as error:
            content = [html.P(str(error), className="hint padded")]
        return html.Section([header, *content], className="panel")

    @app.callback(
        Input("rover-request", "data"), State("demonstrations-view", "data"), prevent_initial_call=True
    )
    def record_demonstrations(request: Any, query: str) -> None:
        if request:
            context.permissions.check_writable()
            context.worker(
                record_rover_demonstrations,
                context.store,
                context.workspace_cache.get_catalog(),
                _build_options(DemonstrationsState.parse(query)),
            )


def _build_options(state: DemonstrationsState) -> DemonstrationOptions:
    fields = state.model_dump(exclude_none=True, exclude={"teacher", "condition"})
    weights = [
        fields.pop(name, default)
        for name, default in zip(terrain.TERRAIN_TYPES, DEFAULT_WEIGHTS, strict=True)
    ]
    with wrap_validation_errors():
        return DemonstrationOptions.model_validate({**fields, "weights": weights})


def _build_rover_header() -> html.Header:
    menus: list[Node] = []
    for name, default, colour in zip(
        terrain.TERRAIN_TYPES, DEFAULT_WEIGHTS, terrain.COLOURS[1:], strict=True
    ):
        menus.append(build_swatch(f"#{bytes(colour).hex()}"))
        menus.append(build_menu(name, name, WEIGHT_OPTIONS, str(default)))
    tooltip = "Add these demonstrations to the workspace, so that each opens in Explore"
    return html.Header(
        [
            html.H2("The rover's reward per step on"),
            html.Div(menus, className="menus grow"),
            build_button("Record them", tooltip, "outline", data_send={"rover-request": {}}),
        ]
    )


def _build_demonstrations(
    context: DashboardContext, state: DemonstrationsState, condition_name: str | None
) -> list[Node]:
    catalog = context.workspace_cache.get_catalog()
    options = _build_options(state).model_copy(update={"condition": condition_name})
    arguments = (context.store, catalog, state.teacher or None, options)
    # Recorded agents need scikit-learn to cluster their strategies, so they are handled by the worker.
    result = (
        context.worker(find_demonstrations, *arguments) if state.teacher else find_demonstrations(*arguments)
    )
    if not (demonstrations := result.demonstrations):
        raise VisitorError("No demonstration would help this learner distinguish the objectives.")
    episodes_by_id = {
        info.id: (environment.key, info)
        for environment in catalog.environments
        for agent in environment.agents
        for info in agent.episodes
    }

    def build_card(rank: int, demonstration: Demonstration) -> Node:
        explore_url = image_url = None
        if demonstration.episode:
            env_key, info = episodes_by_id[demonstration.episode]
            explore_url = f"{context.prefix}explore?{urlencode({'env': env_key, 'episode': info.id})}"
            image_url = context.get_frame_url(info, info.length)
        if demonstration.route:
            image = terrain.render_grid(terrain.generate_grid(demonstration.seed), demonstration.route)
            image_url = encode_data_uri(encode_png(image), "png")
        caption = f"Seed {demonstration.seed}, {demonstration.strategy}"
        return build_demonstration_card(rank, caption, image_url, demonstration.beliefs, explore_url)

    candidate_count = len(result.candidates)
    description = (
        f"The learner starts with a uniform prior over {candidate_count} objectives. The bars under each "
        "demonstration are its posterior belief in every objective, the true one first."
    )
    cards = [build_card(rank, demonstration) for rank, demonstration in enumerate(demonstrations, start=1)]
    return [
        html.P(f"{description} {result.caveat}", className="hint measure"),
        html.Div(cards, className="clips"),
        build_belief_chart(
            1 / candidate_count,
            [demonstration.belief for demonstration in demonstrations],
            [demonstration.by_chance for demonstration in demonstrations],
        ),
    ]
