"""The reward chart: curves over all episodes, concatenated, above a strip of agents and episodes."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np
from tsdownsample import MinMaxDownsampler

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import VALUE
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.labels import find_spans
from rlvisitor.analysis.core.selection import Selection
from rlvisitor.analysis.core.steps import COMPLETED_RETURN, EpisodeSteps, StepTable
from rlvisitor.analysis.core.timeline import Timeline
from rlvisitor.components.common.colours import GREY, build_category_palette, get_contrast_colour
from rlvisitor.components.common.figures import TIME_AXIS_ANNOTATION, build_axis, build_figure, escape_text
from rlvisitor.components.episodes.captions import (
    build_displayed_conditions,
    format_condition_suffix,
    format_episode_title,
)

BUCKET_COUNT = 800
MAX_SEGMENTS = 300
MAX_MARKERS = 300
MAX_EPISODE_CELLS = 150
# No agent has this colour. explore.css lightens it in the dark theme.
SECONDARY_COLOUR = "#3c4352"
# explore.css aligns the time slider with these margins.
MARGIN = {"l": 60, "r": 52, "t": 6, "b": 18}

Trace = dict[str, Any]


class _Cell(NamedTuple):
    """A bar of the strip. It spans the timeline's episodes `first_position` to `last_position`."""

    first_position: int
    last_position: int
    colour: str
    labels: tuple[str, ...]
    """Alternatives, of which the first that fits is displayed."""
    tooltip: str


def build_reward_figure(
    timeline: Timeline,
    selection: Selection,
    colours: dict[str, str],
    primary_column: str,
    secondary_column: str,
    label_names: Sequence[str] = (),
) -> dict[str, Any]:
    """Build the reward chart.

    Args:
        timeline: The episodes and the window to show.
        selection: The visible, selected and marked steps.
        colours: The colour of each agent, by id.
        primary_column: The column on the left axis. "true_return" is plotted with the value on that axis,
            and `secondary_column` is then ignored.
        secondary_column: The column on the right axis, or "" for none.
        label_names: The labels to show as bands under the curve.
    """
    table = timeline.table
    visible_mask = timeline.slice_window(selection.visible)

    def get_masked_values(key: str, mask: Array = visible_mask) -> Array:
        column_values = timeline.slice_window(table.get_values(key)).astype(np.float64, copy=False)
        return np.where(mask & np.isfinite(column_values), column_values, np.nan)

    traces: list[Trace] = []
    if primary_column == "true_return":
        secondary_column = VALUE
    if secondary_column:
        axis = "y" if primary_column == "true_return" else "y2"
        traces.append(
            _build_curve(timeline, get_masked_values(secondary_column), SECONDARY_COLOUR, width=1)
            | {"yaxis": axis, "opacity": 0.45, "name": escape_text(secondary_column)}
        )
    coloured_mask = visible_mask if selection.selected is None else timeline.slice_window(selection.selected)
    if selection.selected is not None:
        traces.append(
            _build_curve(timeline, get_masked_values(primary_column), GREY, width=1) | {"opacity": 0.4}
        )
    traces += _build_agent_curves(
        timeline,
        get_masked_values(primary_column, coloured_mask),
        colours,
        show_isolated_points=selection.selected is not None,
    )
    if primary_column == "true_return":
        bootstrapped_traces = _build_agent_curves(
            timeline, get_masked_values(COMPLETED_RETURN, coloured_mask), colours, show_isolated_points=False
        )
        traces += [trace | {"line": trace["line"] | {"dash": "1px,3px"}} for trace in bootstrapped_traces]
    if selection.marked is not None:
        traces.append(
            _build_marker_trace(
                timeline, get_masked_values(primary_column, timeline.slice_window(selection.marked)), colours
            )
        )
    traces += _build_label_bands(timeline, label_names)
    secondary_title = (
        table.columns[secondary_column].label if secondary_column and primary_column != "true_return" else ""
    )
    axis_options = {
        "domain": [0.29 if label_names else 0.24, 1],
        "tickmode": "auto",
        "nticks": 5,
        "minexponent": 2,
        "ticklabelstandoff": 4,
    }
    return build_figure(
        traces + _build_strip(timeline, colours),
        xaxis=build_axis(
            range=[timeline.first_tick - 0.5, timeline.last_tick + 0.5],
            anchor="y3",
            showgrid=False,
            zeroline=False,
            **_compute_ticks(timeline),
        ),
        yaxis=build_axis(
            {"true_return": "Return", "t": "Step"}.get(primary_column, "Reward"), **axis_options
        ),
        yaxis2=build_axis(
            shorten(secondary_title, 20, placeholder="…"),
            overlaying="y",
            side="right",
            showgrid=False,
            zeroline=False,
            **axis_options,
        ),
        yaxis3=build_axis(
            domain=[0, 0.26 if label_names else 0.21],
            range=[0, 2.6 if label_names else 2],
            fixedrange=True,
            showgrid=False,
            zeroline=False,
            tickvals=[0.5, 1.5],
            ticktext=["episode", "agent"],
            tickfont={"size": 10},
            ticklabelstandoff=4,
        ),
        annotations=[TIME_AXIS_ANNOTATION],
        margin=MARGIN,
        barmode="overlay",
        hovermode="closest",
        hoverdistance=1,
        clickanywhere=True,
        selectdirection="any",
    )


def format_return_caption(table: StepTable) -> str:
    """Describe how the Monte Carlo return of the agents in `table` is computed."""
    units = {agent.spec.critic for agent in table.agents if agent.spec.critic}
    discounts = ", ".join(sorted({f"{unit.discount:g}" for unit in units}))
    caption = f"Grey: value. Colour: Monte Carlo return, discounted by {discounts}"
    caption += ", of clipped rewards" if any(unit.reward_transform == "sign" for unit in units) else ""
    caption += ", up to the next lost life" if any(unit.terminal_on_life_loss for unit in units) else ""
    caption += ", with the entropy bonus" if any(unit.entropy_coefficient for unit in units) else ""
    has_truncation = np.isfinite(table.get_values(COMPLETED_RETURN)).any()
    return caption + (". Dotted: truncated, and bootstrapped from the critic." if has_truncation else ".")


def _compute_ticks(timeline: Timeline) -> dict[str, Any]:
    """Return the x-axis ticks. Within one episode they count that episode's steps, as step detail does."""
    first, last = timeline.get_episode_positions(np.array([timeline.first_tick, timeline.last_tick]))
    start = int(timeline.starts[first]) if first == last else 0
    min_spacing = max(1, (timeline.last_tick - timeline.first_tick) / 8)
    spacing = next(
        round(size)
        for size in 10 ** np.floor(np.log10(min_spacing)) * np.array([1, 2, 5, 10])
        if size >= min_spacing
    )
    steps = range(
        -(-(timeline.first_tick - start) // spacing) * spacing, timeline.last_tick - start + 1, spacing
    )
    return {"tickvals": [start + step for step in steps], "ticktext": [f"{step:,}" for step in steps]}


def _downsample_indices(values: Array) -> Array:
    """Return the indices of each bucket's minimum and maximum, so that downsampling loses no spike."""
    valid_indices = np.flatnonzero(~np.isnan(values))
    if len(valid_indices) <= 2 * BUCKET_COUNT:
        return valid_indices
    extremes: Array = MinMaxDownsampler().downsample(
        valid_indices, values[valid_indices], n_out=2 * BUCKET_COUNT
    )
    return valid_indices[extremes.astype(np.intp)]


def _downsample_curve(timeline: Timeline, values: Array) -> tuple[Array, Array, Array]:
    """Downsample a curve, and return its ticks, its values and whether the line breaks after each point."""
    ends = timeline.starts[1:] - timeline.first_tick
    ends = ends[(ends > 0) & (ends <= len(values))] if len(ends) <= MAX_EPISODE_CELLS else ends[:0]
    boundaries = np.concatenate([ends - 1, ends[ends < len(values)]])
    indices = np.union1d(_downsample_indices(values), boundaries[~np.isnan(values[boundaries])])
    nan_counts = np.searchsorted(np.flatnonzero(np.isnan(values)), indices)
    episode_positions = timeline.get_episode_positions(indices + timeline.first_tick)
    # Plotly creates an SVG element per line segment, so gaps too narrow to see are not broken.
    breaks = (np.diff(nan_counts) > 0) & (np.diff(indices) > len(values) / MAX_SEGMENTS) | (
        (np.diff(episode_positions) > 0) & (len(ends) > 0)
    )
    return indices + timeline.first_tick, values[indices], np.append(breaks, True)[: len(indices)]


def _build_line_trace(ticks: Array, values: Array, breaks: Array, colour: str, **line: Any) -> Trace:
    break_indices = np.flatnonzero(breaks) + 1
    return {
        "type": "scatter",
        "mode": "lines",
        "x": np.insert(ticks.astype(np.float64), break_indices, np.nan),
        "y": np.insert(values, break_indices, np.nan),
        "line": {"color": colour, **line},
        "hoverinfo": "skip",
    }


def _build_curve(timeline: Timeline, values: Array, colour: str, **line: Any) -> Trace:
    return _build_line_trace(*_downsample_curve(timeline, values), colour, **line)


def _get_tick_colours(timeline: Timeline, ticks: Array, colours: dict[str, str]) -> Array:
    episode_colours = np.array(
        [colours[timeline.table.episodes[index].agent.id] for index in timeline.episode_indices]
    )
    tick_colours: Array = episode_colours[timeline.get_episode_positions(ticks)]
    return tick_colours


def _build_agent_curves(
    timeline: Timeline, values: Array, colours: dict[str, str], show_isolated_points: bool
) -> list[Trace]:
    ticks, y_values, breaks = _downsample_curve(timeline, values)
    point_colours = _get_tick_colours(timeline, ticks, colours)
    breaks[:-1] |= point_colours[1:] != point_colours[:-1]
    traces = []
    for colour in dict.fromkeys(point_colours.tolist()):
        mask = point_colours == colour
        traces.append(_build_line_trace(ticks[mask], y_values[mask], breaks[mask], colour, width=1.6))
        if show_isolated_points:
            # Draw isolated points as very short lines with round caps, which is much faster than markers.
            is_isolated = mask & breaks & np.append(True, breaks[:-1])
            dot_ticks = np.repeat(ticks[is_isolated], 2) + np.tile(
                [-0.25, 0.25], np.count_nonzero(is_isolated)
            )
            dot_breaks = np.tile([False, True], np.count_nonzero(is_isolated))
            traces.append(
                _build_line_trace(
                    dot_ticks,
                    np.repeat(y_values[is_isolated], 2),
                    dot_breaks,
                    colour,
                    width=3.5,
                    simplify=False,
                )
            )
    return traces


def _build_marker_trace(timeline: Timeline, values: Array, colours: dict[str, str]) -> Trace:
    indices = _downsample_indices(values)
    indices = indices[:: 1 + len(indices) // MAX_MARKERS]
    marker = {
        "symbol": "square",
        "size": 5,
        "color": _get_tick_colours(timeline, indices + timeline.first_tick, colours).tolist(),
    }
    return {
        "type": "scatter",
        "mode": "markers",
        "x": indices + timeline.first_tick,
        "y": values[indices],
        "marker": marker,
        "hoverinfo": "skip",
    }


def _build_label_bands(timeline: Timeline, names: Sequence[str]) -> list[Trace]:
    """Return a band under the curve for each label, at a resolution of `MAX_SEGMENTS` buckets."""
    if not names:
        return []
    categories = timeline.table.get_categories("label")
    palette, traces = build_category_palette(categories), []
    edges = np.unique(
        np.linspace(0, timeline.last_tick + 1 - timeline.first_tick, MAX_SEGMENTS + 1).astype(int)
    )
    for name in names:
        is_labelled = np.logical_or.reduceat(
            timeline.slice_window((categories.masks or {})[name]), edges[:-1]
        )
        ticks = edges[np.array(find_spans(is_labelled), int).ravel()] + timeline.first_tick - 0.5
        breaks = np.arange(len(ticks)) % 2 == 1
        line = _build_line_trace(
            ticks, np.full(len(ticks), 2.3), breaks, palette[categories.keys.index(name)], width=5
        )
        traces.append(line | {"yaxis": "y3", "name": escape_text(name), "hoverinfo": "name"})
    return traces


def _build_strip(timeline: Timeline, colours: dict[str, str]) -> list[Trace]:
    table = timeline.table
    first, last = timeline.get_episode_positions(np.array([timeline.first_tick, timeline.last_tick]))
    positions = range(first, last + 1)
    episodes = {position: table.episodes[timeline.episode_indices[position]] for position in positions}
    shows_each_episode = len(positions) <= MAX_EPISODE_CELLS
    condition_titles = build_displayed_conditions(table)
    agent_cells, episode_cells = [], []
    for _, group in groupby(positions, key=lambda position: episodes[position].agent.id):
        agent_positions = list(group)
        start, end = agent_positions[0], agent_positions[-1]
        agent = episodes[start].agent
        colour = colours[agent.id]
        tooltip = _describe_agent([episodes[position] for position in agent_positions], condition_titles)
        agent_cells.append(_Cell(start, end, colour, (table.short_titles[agent.id],), tooltip))
        if shows_each_episode:
            for position in agent_positions:
                episode = episodes[position]
                info, suffix = episode.info, format_condition_suffix(episode.condition, condition_titles)
                label = format_episode_title(info.title, episode.judgement.outcome)
                summary = f"return {format_number(info.total_reward)} in {info.length:,} steps"
                tooltip = f"{agent.title}, {label}{suffix}: {summary}"
                episode_cells.append(
                    _Cell(position, position, colour, (label + suffix, label, info.title), tooltip)
                )
        else:
            label = format_count(len(agent_positions), "episode")
            episode_cells.append(_Cell(start, end, colour, (label,), "Zoom in to see each episode"))
    return [_build_strip_row(timeline, 1, agent_cells), _build_strip_row(timeline, 0, episode_cells)]


def _describe_agent(episodes: Sequence[EpisodeSteps], condition_titles: Mapping[str, str]) -> str:
    """State an agent's return and success rate in its first condition that one of its `episodes` has."""
    agent, conditions = episodes[0].agent, {episode.condition for episode in episodes}
    group = next(group for group in agent.conditions if group.condition in conditions)
    text = f"{agent.title}, return {group.return_text}"
    if group.outcomes.is_known:
        text += f", success {group.outcomes.format_rate('success')}"
    return text + format_condition_suffix(group.condition, condition_titles)


def _build_strip_row(timeline: Timeline, level: int, cells: list[_Cell]) -> Trace:
    """Return one row of the strip as a bar trace: agents at `level` 1, and episodes at `level` 0."""
    first_positions, last_positions, colours, labels, tooltips = zip(*cells, strict=True)
    starts, ends = timeline.starts[list(first_positions)], timeline.starts[np.add(last_positions, 1)]
    left, right = np.maximum(starts, timeline.first_tick), np.minimum(ends, timeline.last_tick + 1)
    fractions = (right - left) / (timeline.last_tick + 1 - timeline.first_tick)
    return {
        "type": "bar",
        "name": "agents" if level else "episodes",
        "orientation": "h",
        "yaxis": "y3",
        "y": [level + 0.5] * len(cells),
        "width": 0.92,
        "base": (left - 0.5).tolist(),
        "x": (right - left).tolist(),
        "customdata": np.column_stack([starts, ends - 1]).tolist(),
        "marker": {
            "color": colours,
            "opacity": 0.95 if level else 0.45,
            "line": {"width": 1 if len(cells) < 100 else 0},
        },
        "text": [
            escape_text(next((label for label in options if fraction > 0.007 * len(label) + 0.005), ""))
            for options, fraction in zip(labels, fractions, strict=True)
        ],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "constraintext": "none",
        "textangle": 0,
        "textfont": {
            "size": 10,
            "color": [*map(get_contrast_colour, colours)] if level else SECONDARY_COLOUR,
        },
        "hovertext": [escape_text(tooltip) for tooltip in tooltips],
        "hoverinfo": "text",
    }
