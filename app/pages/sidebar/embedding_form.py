"""The sidebar's form for creating embeddings, and its list of the stored ones."""

from typing import Any

from dash import Dash, Input, Output, State, ctx, html, no_update

from rlvisitor.analysis.agents.loaders import NETWORK_KINDS
from rlvisitor.analysis.core.catalog import Environment, build_short_titles
from rlvisitor.analysis.core.errors import VisitorError, wrap_validation_errors
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.embedding.settings import (
    METHOD_LABELS,
    SOURCE_LABELS,
    EmbeddingSettings,
    get_parameter_names,
)
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.requests import EmbeddingRequest
from rlvisitor.app.pages.common.environment_select import get_environment_titles
from rlvisitor.app.url_state import ExploreState
from rlvisitor.app.workflows.embedding.fit import get_embedding_error
from rlvisitor.components.common.controls import Node, build_icon_button
from rlvisitor.components.common.form_fields import (
    build_field,
    build_number_input,
    build_select,
    build_select_options,
)

SETTINGS_FIELDS = (
    "method",
    "source",
    "encoder",
    "neighbours",
    "min_distance",
    "perplexity",
    "seed",
    "x",
    "y",
)
OPTIONAL_SETTINGS_FIELDS = SETTINGS_FIELDS[1:]


def build_layout() -> list[Node]:
    defaults = EmbeddingSettings()
    fields = [
        build_field("Environment", build_select("embed-env", {}), is_wide=True),
        build_field("Method", build_select("embed-method", METHOD_LABELS)),
        build_field(
            "Source",
            build_select("embed-source", SOURCE_LABELS),
            "Observations, one network's activations, or transitions",
        ),
        build_field(
            "Encoder",
            build_select("embed-encoder", {}),
            "One agent encodes every state, so that all share the map",
            is_wide=True,
        ),
        build_field(
            "Neighbours",
            build_number_input("embed-neighbours", defaults.neighbours),
            "Larger values favour global over local structure",
        ),
        build_field(
            "Minimum distance",
            build_number_input("embed-min_distance", defaults.min_distance),
            "Smaller values give tighter clusters",
        ),
        build_field(
            "Perplexity",
            build_number_input("embed-perplexity", defaults.perplexity),
            "The effective number of neighbours of each state",
        ),
        build_field("Seed", build_number_input("embed-seed", defaults.seed)),
        build_field("X axis", build_select("embed-x", {}), is_wide=True),
        build_field("Y axis", build_select("embed-y", {}), is_wide=True),
    ]
    return [
        html.H2("Map"),
        html.Div(fields, className="form"),
        html.Button("Make map", id="embed-submit", className="primary"),
        html.P(id="embed-error", className="error"),
        html.Div(id="map-list"),
    ]


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    _register_form_updates(app, context)
    _register_submit(app, context)


def _register_form_updates(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("embed-env", "options"),
        Output("embed-env", "value"),
        Input("embedding-view", "data"),
        Input("revision", "data"),
        State("embed-env", "value"),
    )
    def update_environment_options(query: str, _revision: str, selected_key: str | None) -> tuple[Any, Any]:
        titles = get_environment_titles(context)
        current_environment = context.workspace_cache.find_environment(ExploreState.parse(query).env)
        keeps_selection = selected_key in titles and "embedding-view.data" not in ctx.triggered_prop_ids
        return build_select_options(
            titles
        ), selected_key if keeps_selection else current_environment and current_environment.key

    @app.callback(
        *(Output(f"embed-{name}-field", "hidden") for name in OPTIONAL_SETTINGS_FIELDS),
        *(Output(f"embed-{name}", "options") for name in ("encoder", "x", "y")),
        Output("map-list", "children"),
        Input("embed-env", "value"),
        Input("embed-method", "value"),
        Input("embed-source", "value"),
    )
    def update_fields(env: str | None, method: Any, source: Any) -> tuple[Any, ...]:
        parameter_names = get_parameter_names(method, source)
        environment = context.workspace_cache.find_environment(env or "")
        agents = environment.agents if environment and "encoder" in parameter_names else ()
        encoders = {"": "Highest mean return"} | {
            agent.id: agent.title for agent in agents if agent.spec.kind in NETWORK_KINDS
        }
        embedded_steps = (
            context.workspace_cache.find_embedded_steps(env or "", "") if "x" in parameter_names else None
        )
        columns = build_select_options(
            {key: column.label for key, column in embedded_steps.table.intrinsic_numeric_columns.items()}
            if embedded_steps
            else {}
        )
        titles = build_short_titles(environment.agents) if environment else {}
        embedding_rows = [
            _build_embedding_row(
                spec.id,
                spec.settings,
                len(spec.episode_lengths),
                titles,
                _get_settings_error(context, environment, spec.settings),
            )
            for spec in context.workspace.maps()
            if environment and spec.environment == env
        ]
        return (
            *(name not in parameter_names for name in OPTIONAL_SETTINGS_FIELDS),
            build_select_options(encoders),
            columns,
            columns,
            embedding_rows,
        )


def _get_settings_error(
    context: DashboardContext, environment: Environment, settings: EmbeddingSettings
) -> str | None:
    return get_embedding_error(
        environment,
        settings,
        lambda: context.workspace_cache.get_embedded_steps(environment, "").table.columns,
    )


def _build_embedding_row(
    embedding_id: str,
    settings: EmbeddingSettings,
    episode_count: int,
    agent_titles: dict[str, str],
    error: str | None,
) -> Node:
    details = [
        f"{name.replace('_', ' ')} {value}"
        for name, value in settings.model_dump(exclude_defaults=True).items()
        if name not in ("method", "source", "encoder", "layer", "x", "y")
    ]
    if settings.method != "columns":
        details.insert(0, f"fitted on {format_count(episode_count, 'episode')}")
    description = html.Div(
        [
            settings.format_full_title(agent_titles),
            html.Small(", ".join(details)),
            html.Small(f"Unavailable. {error}", className="error") if error else None,
        ]
    )
    target = {"ids": [embedding_id], "title": f"the map {settings.title}"}
    return html.Div(
        [
            description,
            build_icon_button("bin", f"Delete {target['title']}", data_send={"delete-request": target}),
        ],
        className="flex-between map-row",
    )


def _register_submit(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("embed-error", "children"),
        Output("poll-request", "data", allow_duplicate=True),
        Input("embed-submit", "n_clicks"),
        State("embed-env", "value"),
        *(State(f"embed-{name}", "value") for name in SETTINGS_FIELDS),
        prevent_initial_call=True,
    )
    def submit_job(_clicks: int, env: str | None, *values: Any) -> tuple[Any, Any]:
        if not env:
            return "There are no episodes to map yet.", no_update
        try:
            with wrap_validation_errors():
                settings = EmbeddingSettings(
                    **{
                        name: value
                        for name, value in zip(SETTINGS_FIELDS, values, strict=True)
                        if value not in (None, "")
                    }
                )
            context.job_queue.submit(EmbeddingRequest(env_key=env, settings=settings), settings.title)
        except VisitorError as error:
            return str(error), no_update
        return None, True
