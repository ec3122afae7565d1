"""The panel that displays what the agent did at the checkpoint that is selected on a curve."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from dash import ClientsideFunction, Dash, Input, Output, dcc, html

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.runs import RunGroup
from rlvisitor.analysis.diagnosis.return_statistics import match_episodes_by_seed
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.pages.runs.selection import select_common_condition, select_conditions, select_environment
from rlvisitor.app.url_state import CurvesState
from rlvisitor.app.workflows.runs.groups import list_run_groups
from rlvisitor.components.common.controls import Node, build_menu, build_notice
from rlvisitor.components.common.episode_player import build_player_data, build_replay_panel
from rlvisitor.components.runs.checkpoint_panel import (
    SelectedCheckpoint,
    build_checkpoint_header,
    build_checkpoint_links,
    build_checkpoint_summary,
)
from rlvisitor.components.runs.colours import assign_run_colours

MAX_SEEDS = 200


def build_layout() -> Node:
    return html.Aside(
        [
            html.Section(id="checkpoint-panel", className="panel"),
            build_replay_panel("checkpoint-replay-header", has_chart=False),
            dcc.Store("checkpoint-tracks"),
        ]
    )


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    @app.callback(
        Output("checkpoint-panel", "children"),
        Output("checkpoint-replay-header", "children"),
        Output("checkpoint-tracks", "data"),
        Input("checkpoint-view", "data"),
        Input("revision", "data"),
    )
    def update_checkpoint(query: str, _revision: str) -> tuple[list[Node], list[Node], dict[str, Any] | None]:
        state = CurvesState.parse(query)
        if state.tab != "curves" or not state.checkpoint:
            return [_build_selection_notice("See what the agent did")], [], None
        if environment := select_environment(context, state):
            groups = list_run_groups(context.store, environment)
            conditions = select_conditions(environment, groups, state)
            condition_name = select_common_condition(conditions)
            if checkpoint := _find_checkpoint(groups, state.checkpoint, conditions):
                baseline_id = "" if state.baseline == state.checkpoint else state.baseline
                baseline = _find_checkpoint(groups, baseline_id, conditions)
                return _build_panels(context.prefix, environment, condition_name, state, checkpoint, baseline)
        return [_build_selection_notice("This checkpoint is not among these runs")], [], None

    app.clientside_callback(
        ClientsideFunction("rlvisitor", "showCheckpointTracks"), Input("checkpoint-tracks", "data")
    )


def _build_selection_notice(title: str) -> Node:
    return build_notice(
        title,
        html.P("Click any point of a curve to replay that run's nearest checkpoint."),
        html.P("Shift-click a second point to see both. Drag across a chart to zoom.", className="hint"),
    )


def _find_checkpoint(
    groups: Sequence[RunGroup], agent_id: str, conditions: Mapping[str, str]
) -> SelectedCheckpoint | None:
    for run in (run for group in groups for run in group.runs):
        for index, agent in enumerate(run.agents):
            if agent.id == agent_id:
                episodes = agent.find_group(conditions[run.id]) or agent.default_group
                return SelectedCheckpoint(run, index, episodes, assign_run_colours(groups)[run.id])
    return None


def _build_panels(
    prefix: str,
    environment: Environment,
    condition_name: str,
    state: CurvesState,
    checkpoint: SelectedCheckpoint,
    baseline: SelectedCheckpoint | None,
) -> tuple[list[Node], list[Node], dict[str, Any] | None]:
    """Return the summary panel's content, the player's header, and the player's data."""
    checkpoints = [checkpoint, baseline] if baseline else [checkpoint]
    replayed = [item for item in checkpoints if item.group.episodes]
    episodes, replay_header = _select_episodes(replayed, state.seed)
    content = [
        build_checkpoint_header(checkpoint),
        *(build_checkpoint_summary(item, condition_name, item is baseline) for item in checkpoints),
        build_checkpoint_links(
            prefix, environment, checkpoint, baseline, episodes[0].seed if episodes else None
        ),
    ]
    if not episodes:
        return content, [], None
    explore_url = f"{prefix}explore?{urlencode({'env': environment.key})}"
    is_one_run = len({item.run.id for item in replayed}) == 1
    tracks = [
        (info, item.agent.spec.name if is_one_run else item.run.name, f"{explore_url}&episode={info.id}")
        for info, item in zip(episodes, replayed, strict=True)
    ]
    player_data = build_player_data(environment.key, checkpoint.agent.spec.has_image_observations, tracks)
    for track, item in zip(player_data["tracks"], replayed, strict=True):
        track["colour"] = item.colour
    return content, [html.H2("Replay"), replay_header], player_data | {"scope": "agent"}


def _select_episodes(
    checkpoints: Sequence[SelectedCheckpoint], seed: int | None
) -> tuple[Sequence[EpisodeInfo], Node]:
    """Return an episode of each checkpoint, and the menu of their common seeds.

    The episodes are those on `seed`. By default, the first checkpoint's has its median return.
    """
    if not checkpoints:
        return [], None
    episodes_by_seed = match_episodes_by_seed([item.group.episodes for item in checkpoints])
    if not episodes_by_seed:
        episodes = [_find_median_episode(item.group.episodes) for item in checkpoints]
        return episodes, html.Span("The episode with the median return", className="hint")
    default_seed = _find_median_episode([episodes[0] for episodes in episodes_by_seed.values()]).seed or 0
    selected_seed = seed if seed is not None and seed in episodes_by_seed else default_seed
    options = {}
    for option in sorted({*[*episodes_by_seed][:MAX_SEEDS], default_seed, selected_seed}):
        returns_text = " · ".join(format_number(info.total_reward) for info in episodes_by_seed[option])
        options[str(option)] = f"{option} (return {returns_text})"
    tooltip = "By default, the episode with the median return"
    return episodes_by_seed[selected_seed], build_menu("on seed", "seed", options, str(default_seed), tooltip)


def _find_median_episode(episodes: Sequence[EpisodeInfo]) -> EpisodeInfo:
    return sorted(episodes, key=lambda info: info.total_reward or 0)[(len(episodes) - 1) // 2]
