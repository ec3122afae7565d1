"""The episode list of an expanded agent card: a sparkline per episode, grouped by condition."""

from collections.abc import Mapping, Sequence

import numpy as np
from dash import html

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.selection import Selection
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.core.success.outcome import SOURCE_DESCRIPTIONS, Judgement
from rlvisitor.components.common.colours import GREY, OUTCOME_COLOURS
from rlvisitor.components.common.controls import Node, build_attributes, build_button, build_swatch
from rlvisitor.components.common.images import encode_svg_uri

SPARKLINE_WIDTH, SPARKLINE_HEIGHT = 100, 36


def build_small_multiples(
    table: StepTable,
    episode_indices: Sequence[int],
    agent_episode_indices: Sequence[int],
    selection: Selection,
    colour: str,
    condition_titles: Mapping[str, str],
) -> html.Div:
    """Build a sparkline of each episode's cumulative reward, with the selected steps in `colour`.

    Args:
        table: The step table. If it has no rewards, the step index is plotted.
        episode_indices: The episodes to draw, with those of a condition adjacent.
        agent_episode_indices: All of the agent's episodes, which are consecutive and set the shared axes.
        selection: The current step selection.
        colour: The agent's colour.
        condition_titles: The heading for each condition name. It is empty to omit the headings.
    """
    values = table.get_values("cumulative_reward" if "reward" in table.columns else "t")
    agent_values = values[
        table.starts[agent_episode_indices[0]] : table.starts[agent_episode_indices[-1] + 1]
    ]
    agent_values = agent_values[np.isfinite(agent_values)]
    low, high = agent_values.min(initial=0), agent_values.max(initial=0)
    max_length = int(table.lengths[list(agent_episode_indices)].max())
    selected_mask = selection.highlighted_or_visible
    tiles: list[Node] = []
    previous_condition = None
    for index in episode_indices:
        episode, rows = table.episodes[index], table.get_episode_rows(index)
        info = episode.info
        if condition_titles and episode.condition != previous_condition:
            previous_condition = episode.condition
            tiles.append(html.Small(condition_titles[episode.condition.name], title=episode.condition.name))
        heights = np.nan_to_num((values[rows] - low) / (high - low or 1), posinf=1, neginf=0)
        sparkline = html.Img(src=_render_sparkline(heights, selected_mask[rows], max_length, colour), alt="")
        tiles.append(
            html.Div(
                [
                    build_button(
                        [sparkline, _build_outcome_label(episode.judgement)],
                        f"Go to {info.title}: {info.length:,} steps, {info.end_reason}",
                        "spark",
                        data_jump=info.id,
                    ),
                    build_button(
                        [html.Span(info.title), html.B(format_number(info.total_reward))],
                        "Select this episode",
                        "spark-label",
                        data_toggle={"focus": f"episode:{info.id}"},
                    ),
                ],
                className="episode-tile",
                **build_attributes(data_episode=info.id),
            )
        )
    return html.Div(tiles, className="episode-tiles")


def _build_outcome_label(judgement: Judgement) -> Node:
    if judgement.outcome == "unknown":
        return None
    return html.Small(
        [build_swatch(OUTCOME_COLOURS[judgement.outcome]), judgement.outcome],
        title=f"From {SOURCE_DESCRIPTIONS[judgement.source]}",
        className="outcome-label",
    )


def _render_sparkline(heights: Array, selected_mask: Mask, max_length: int, colour: str) -> str:
    """Render `heights`, in [0, 1], as an SVG data URI. A segment with a selected step is coloured."""
    steps = np.unique(np.linspace(0, len(heights) - 1, SPARKLINE_WIDTH // 2).astype(int))
    xs = 2 + steps / max(max_length - 1, 1) * (SPARKLINE_WIDTH - 4)
    ys = SPARKLINE_HEIGHT - 2 - heights[steps] * (SPARKLINE_HEIGHT - 4)
    vertices = [f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True)]
    segments = zip(
        vertices, [*vertices[1:], vertices[-1]], np.logical_or.reduceat(selected_mask, steps), strict=True
    )
    selected_path = "".join(f"M{start}L{end}" for start, end, is_selected in segments if is_selected)
    shapes = (
        f'<path d="M{"L".join(vertices)}" stroke="{GREY}" opacity=".6"/>'
        f'<path d="{selected_path}" stroke="{colour}" stroke-width="2"/>'
    )
    return encode_svg_uri(shapes, SPARKLINE_WIDTH, SPARKLINE_HEIGHT)
