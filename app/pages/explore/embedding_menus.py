"""The menus above the embedding panes, which depend on the layer."""

import json
from contextlib import suppress
from typing import Any

from dash import Dash, Input, Output, State, html
from dash.exceptions import PreventUpdate
from plotly.utils import PlotlyJSONEncoder

from rlvisitor.analysis.agents.loaders import NETWORK_KINDS
from rlvisitor.analysis.core.columns import CONDITION, OUTCOME
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.common.environment_select import build_environment_menu
from rlvisitor.app.presenters.embedding import get_default_colour_column
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.common.policy_loading import list_network_layers
from rlvisitor.app.workflows.embedding.fit import select_encoder
from rlvisitor.app.workflows.embedding.lookup import find_embedding
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.components.common.controls import Node, build_button, build_icon_button, build_menu
from rlvisitor.components.embedding.legend import format_category

MAX_FILTERS = 300


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("map-menus", "children"),
        Output("map-bar", "children"),
        Output("map2-bar", "children"),
        Output("map-menus-shown", "data"),
        Input("layer-view", "data"),
        Input("revision", "data"),
        State("map-menus-shown", "data"),
    )
    def render_menus(query: str, _revision: str, previous_contents: str | None) -> tuple[Any, ...]:
        state = ExploreState.parse(query)
        if (embedded_steps := context.workspace_cache.find_embedded_steps(state.env, state.map)) is None:
            raise PreventUpdate
        header = [build_environment_menu(context, embedded_steps.environment)]
        pane_bars: list[list[Node]] = [[], []]
        if state.layer == "split":
            secondary_steps = context.workspace_cache.get_embedded_steps(
                embedded_steps.environment, state.panes[1].embedding_key
            )
            pane_bars = [
                _build_split_menus(state, 0, embedded_steps),
                _build_split_menus(state, 1, secondary_steps),
            ]
        elif state.layer == "activations":
            header.append(_build_colour_menu(state, 0, embedded_steps, "Colour"))
            pane_bars = [
                [html.H3("Observations"), _build_embedding_menu(embedded_steps, "map", "")],
                _build_network_menus(context, state, embedded_steps),
            ]
        else:
            header.append(_build_embedding_menu(embedded_steps, "map", "Map"))
            # Decision graph nodes are coloured by degree balance, not by a column.
            if state.layer != "decisions" or state.under:
                header.append(_build_colour_menu(state, 0, embedded_steps, "Colour"))
        # Skip unchanged menus: re-rendering would close an open one whenever an episode is added.
        if (contents := json.dumps([header, pane_bars], cls=PlotlyJSONEncoder)) == previous_contents:
            raise PreventUpdate
        return header, *pane_bars, contents

    @app.callback(
        Output("poll-request", "data", allow_duplicate=True),
        Input("map-all", "data"),
        prevent_initial_call=True,
    )
    def embed_all_checkpoints(request: dict[str, str] | None) -> bool:
        embedded_steps = context.workspace_cache.find_embedded_steps(request["env"], "") if request else None
        if (
            request
            and embedded_steps
            and (
                missing_settings := _find_missing_embeddings(
                    embedded_steps, request["encoder"], request["depth"]
                )
            )
        ):
            context.embedding_updates.schedule_auxiliary_embeddings(
                embedded_steps.environment.key, missing_settings
            )
        return True


def _build_embedding_menu(embedded_steps: EmbeddedSteps, key: str, label: str) -> html.Label:
    titles: dict[str, str] = {}
    for spec in reversed(embedded_steps.usable_embeddings):
        settings = spec.settings
        if spec.is_auxiliary and settings.encoder and spec is not embedded_steps.embedding and key == "map":
            continue
        title = (
            "PCA, until UMAP is ready"
            if spec.is_preview
            else settings.format_full_title(embedded_steps.table.short_titles)
        )
        titles[spec.id] = make_unique_name(title, titles.values())
    placeholder = {} if embedded_steps.embedding else {"": "none"}
    return build_menu(
        label,
        key,
        placeholder | dict(reversed(titles.items())),
        embedded_steps.embedding.id if embedded_steps.embedding else "",
        "Map",
    )


def _build_colour_menu(
    state: ExploreState, pane_index: int, embedded_steps: EmbeddedSteps, label: str
) -> html.Label:
    column_labels = {key: column.label for key, column in embedded_steps.table.columns.items()}
    return build_menu(
        label,
        ("colour", "colour2")[pane_index],
        column_labels,
        get_default_colour_column(state, pane_index, embedded_steps),
        "Colour",
    )


def _build_split_menus(state: ExploreState, pane_index: int, embedded_steps: EmbeddedSteps) -> list[Node]:
    filters = {"": "All steps"}
    for column in ("run", "agent", CONDITION, OUTCOME, "label", "action"):
        if column in embedded_steps.table.columns:
            categories = embedded_steps.table.get_categories(column)
            entries = (
                (key, format_category(column, categories.labels[code]))
                for code, key in enumerate(categories.keys[:MAX_FILTERS])
                if column != OUTCOME or code in categories.codes
            )
            used_labels = set(filters.values())
            filters |= {
                f"{column}:{key}": label for key, label in entries if key and label not in used_labels
            }
    suffix = "2" if pane_index else ""
    return [
        build_menu("", f"show{suffix}", filters, "", "Filter for this pane"),
        _build_colour_menu(state, pane_index, embedded_steps, ""),
        _build_embedding_menu(embedded_steps, f"map{suffix}", ""),
    ]


def _build_network_menus(
    context: DashboardContext, state: ExploreState, embedded_steps: EmbeddedSteps
) -> list[Node]:
    network_agents = [
        agent for agent in embedded_steps.environment.agents if agent.spec.kind in NETWORK_KINDS
    ]
    if not network_agents:
        return []
    titles = {
        agent.id: embedded_steps.table.short_titles.get(agent.id, agent.title) for agent in network_agents
    }
    encoder_id = (
        state.encoder if state.encoder in titles else select_encoder(embedded_steps.environment, None)
    )
    agent_ids, layers = list(titles), {"": "Last hidden layer"}
    # A network with custom classes requires trust, which browser requests do not have.
    with suppress(VisitorError):
        layers |= context.worker(list_network_layers, context.store, encoder_id)
    if state.depth not in layers:
        layers[state.depth] = "Unknown layer"

    def build_step_button(offset: int, icon: str, tooltip: str) -> Node:
        return build_icon_button(
            icon,
            tooltip,
            data_set={"encoder": agent_ids[(agent_ids.index(encoder_id) + offset) % len(agent_ids)]},
        )

    missing_settings = [
        settings
        for settings in _find_missing_embeddings(embedded_steps, encoder_id, state.depth)
        if settings.encoder != encoder_id
    ]
    request = {"env": embedded_steps.environment.key, "encoder": encoder_id, "depth": state.depth}
    return [
        build_step_button(-1, "left", "Previous checkpoint") if len(agent_ids) > 1 else None,
        build_menu("", "encoder", titles, encoder_id, "Encoder agent"),
        build_step_button(1, "right", "Next checkpoint") if len(agent_ids) > 1 else None,
        build_menu("", "depth", layers, "", "Network layer"),
        build_button(
            "Map all", "Map every checkpoint of this run now", "link", data_send={"map-all": request}
        )
        if missing_settings
        else None,
    ]


def _find_missing_embeddings(
    embedded_steps: EmbeddedSteps, encoder: str, layer: str
) -> list[EmbeddingSettings]:
    """Return the settings of each activation embedding of `layer` that the run of `encoder` lacks."""
    agents = embedded_steps.environment.agents
    runs = {agent.spec.run for agent in agents if agent.id == encoder}
    results = (
        find_embedding(
            f"activations:{agent.id}:{layer}", embedded_steps.environment, embedded_steps.usable_embeddings
        )
        for agent in agents
        if agent.spec.run in runs and agent.spec.kind in NETWORK_KINDS
    )
    return [result for result in results if isinstance(result, EmbeddingSettings)]
