"""The player that replays several episodes side by side, for the Runs, Compare and Trees pages."""

from collections.abc import Sequence
from typing import Any

from dash import dcc, html

from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.components.common.controls import build_placeholder
from rlvisitor.components.common.figures import GRAPH_CONFIG, build_blank_figure
from rlvisitor.components.common.player_controls import build_player_controls


def build_replay_panel(header_id: str, has_chart: bool = True) -> html.Section:
    """Build the player's empty panel, which the browser fills from `build_player_data`."""
    graph = dcc.Graph(
        "return-chart", figure=build_blank_figure(), config=GRAPH_CONFIG, responsive=True, className="plot"
    )
    return html.Section(
        [
            html.Header(id=header_id),
            build_placeholder("tracks", "Fetching the frames"),
            html.Div([graph, html.Div(id="return-cursor")], id="return-stage") if has_chart else None,
            html.Div(id="time-slider"),
            html.Div(
                [*build_player_controls(), html.Span(id="tracks-step", className="hint grow")],
                id="player-controls",
            ),
        ],
        id="replay",
        className="panel",
    )


def build_player_data(
    env: str,
    has_image_observations: bool,
    tracks: Sequence[tuple[EpisodeInfo, str, str]],
    figure: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Build the JSON that the browser's player reads. Each track is (episode, title, Explore URL)."""
    return {
        "figure": figure,
        "env": env,
        "starts": [0, max(info.length for info, _, _ in tracks)],
        "episodes": [tracks[0][0].id],
        "initialTick": 0,
        "hasImageObservations": has_image_observations,
        "tracks": [
            {
                "episode": info.id,
                "length": info.length,
                "hasFrames": not info.no_frames_reason,
                "title": title,
                "link": link,
            }
            for info, title, link in tracks
        ],
    }
