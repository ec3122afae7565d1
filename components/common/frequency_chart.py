"""The chart of how often a label or a query applies, by checkpoint or by agent."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from rlvisitor.analysis.annotation.label_frequency import Frequency
from rlvisitor.analysis.core.catalog import build_short_titles
from rlvisitor.components.common.figures import Figure, build_axis, build_chart, escape_text

MAX_TITLE_LENGTH = 24
MAX_LEGEND_ENTRIES = 6
# The agent axis has room for at least this many bars, which limits their thickness.
MIN_BAR_SLOTS = 6
HOVER_STYLE = {"hovertemplate": "%{customdata}<extra></extra>"}

Unit = Literal["steps", "episodes"]


def build_frequency_figure(
    frequencies: Sequence[Frequency], colours: Mapping[str, str], unit: Unit
) -> Figure:
    """Plot a line per run over training steps, or a bar per agent if no run has several checkpoints.

    Among lines, an agent without a training step is a dotted horizontal line.

    Args:
        frequencies: One row per agent, all of the same condition.
        colours: The colour of each agent, by id.
        unit: Whether to plot the fraction of steps, or of episodes with at least one selected step.
    """
    rows_by_run: dict[str, list[Frequency]] = defaultdict(list)
    for row in frequencies:
        if row.agent.spec.training_step is not None:
            rows_by_run[row.agent.spec.run].append(row)
    has_selected_steps = any(row.step_count for row in frequencies)
    fraction_axis = build_axis(
        f"Fraction of {unit}",
        tickformat=".3~p",
        rangemode="tozero",
        range=None if has_selected_steps else [0, 1],
        nticks=5,
    )
    if all(len(rows) == 1 for rows in rows_by_run.values()):
        return _build_bar_figure(frequencies, colours, unit, fraction_axis)
    traces = [_build_run_trace(run, rows, colours, unit) for run, rows in rows_by_run.items()]
    training_steps = [step for trace in traces for step in trace["x"]]
    traces += [
        HOVER_STYLE
        | {
            "name": _format_title(row.agent.title),
            "mode": "lines",
            "x": [min(training_steps), max(training_steps)],
            "y": [_get_fraction(row, unit)] * 2,
            "customdata": [_format_tooltip(row)] * 2,
            "line": {"color": colours[row.agent.id], "width": 1.5, "dash": "dot"},
        }
        for row in frequencies
        if row.agent.spec.training_step is None
    ]
    figure = build_chart(traces, build_axis("Training steps", tickformat="~s", nticks=6), fraction_axis)
    if not 1 < len(traces) <= MAX_LEGEND_ENTRIES:
        figure["layout"] |= {"showlegend": False, "margin": figure["layout"]["margin"] | {"t": 8}}
    return figure


def _build_run_trace(run: str, rows: Sequence[Frequency], colours: Mapping[str, str], unit: Unit) -> Figure:
    rows = sorted(rows, key=lambda row: row.agent.spec.training_step or 0)
    marker_colours = [colours[row.agent.id] for row in rows]
    return HOVER_STYLE | {
        "name": _format_title(run),
        "mode": "lines+markers",
        "x": [row.agent.spec.training_step for row in rows],
        "y": [_get_fraction(row, unit) for row in rows],
        "customdata": [_format_tooltip(row) for row in rows],
        "line": {"color": marker_colours[len(rows) // 2], "width": 2},
        "marker": {"color": marker_colours, "size": 7},
        "cliponaxis": False,
    }


def _build_bar_figure(
    rows: Sequence[Frequency], colours: Mapping[str, str], unit: Unit, fraction_axis: Figure
) -> Figure:
    titles, positions = build_short_titles([row.agent for row in rows]), list(range(len(rows)))
    trace = HOVER_STYLE | {
        "type": "bar",
        "orientation": "h",
        "x": [_get_fraction(row, unit) for row in rows],
        "y": positions,
        "texttemplate": "%{x:.3~p}",
        "cliponaxis": False,
        "customdata": [_format_tooltip(row) for row in rows],
        "marker": {"color": [colours[row.agent.id] for row in rows]},
    }
    agent_axis = build_axis(
        tickvals=positions,
        ticktext=[_format_title(titles[row.agent.id]) for row in rows],
        range=[max(len(rows), MIN_BAR_SLOTS) - 0.5, -0.5],
        automargin=True,
        showgrid=False,
        zeroline=False,
        ticklabelstandoff=4,
    )
    figure = build_chart([trace], fraction_axis, agent_axis)
    figure["layout"] |= {"showlegend": False, "margin": figure["layout"]["margin"] | {"t": 8}}
    return figure


def _get_fraction(row: Frequency, unit: Unit) -> float:
    return row.step_fraction if unit == "steps" else row.episode_fraction


def _format_title(title: str) -> str:
    """Escape `title`, and elide its middle if it is long. Similar titles usually differ at either end."""
    half_length = MAX_TITLE_LENGTH // 2
    is_long = len(title) > MAX_TITLE_LENGTH
    return escape_text(f"{title[:half_length]}…{title[-half_length:]}" if is_long else title)


def _format_tooltip(row: Frequency) -> str:
    return (
        f"{escape_text(row.agent.title)}<br>"
        f"{row.step_count:,} of {row.total_step_count:,} steps<br>"
        f"{row.episode_count:,} of {row.total_episode_count:,} episodes"
    )
