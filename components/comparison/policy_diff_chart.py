"""The chart of each checkpoint's mean action probabilities and value on a set of states."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from textwrap import wrap
from typing import Any

import numpy as np

from rlvisitor.analysis.diagnosis.policy_diff import PolicySummary, group_summaries_by_run
from rlvisitor.components.common.colours import CATEGORICAL_PALETTE, GREY
from rlvisitor.components.common.figures import TEXT_COLOUR, build_axis, build_figure, escape_text

MAX_LEGEND_ENTRIES = 6
MAX_TICKS = 7
# The approximate width of the chart in a narrow panel.
CHART_WIDTH_CHARACTERS = 40


def build_policy_diff_figure(
    summaries: Sequence[PolicySummary], titles: Mapping[str, str], stacked: bool
) -> dict[str, Any]:
    """Plot `summaries` by agent, with the value in a second subplot if any has one.

    `stacked` draws stacked bars, for the probabilities of one discrete action. Otherwise each action
    dimension is a line. `titles` is by agent id. An empty column separates runs, so no line joins them.
    """
    columns = [column for timeline in group_summaries_by_run(summaries) for column in (None, *timeline)][1:]
    action_names, positions = list(summaries[-1].actions), list(range(len(columns)))
    means = np.array(
        [
            [column.actions.get(name, np.nan) if column else np.nan for column in columns]
            for name in action_names
        ]
    )
    rows_by_magnitude = np.argsort(-np.nanmax(np.abs(means), axis=1), kind="stable")
    legend_rows = sorted(rows_by_magnitude[:MAX_LEGEND_ENTRIES].tolist())
    fits_palette = len(action_names) <= len(CATEGORICAL_PALETTE)
    plotted_rows = list(range(len(action_names))) if stacked and fits_palette else legend_rows
    series = [
        (
            action_names[row],
            CATEGORICAL_PALETTE[row % len(CATEGORICAL_PALETTE)],
            means[row],
            row in legend_rows,
        )
        for row in plotted_rows
    ]
    if stacked and len(plotted_rows) < len(action_names):
        series.append(("others", GREY, np.delete(means, plotted_rows, axis=0).sum(axis=0), True))
    agent_titles = [titles[column.agent].removesuffix(" steps") if column else "" for column in columns]
    base_trace = {
        "x": positions,
        "customdata": [escape_text(title) for title in agent_titles],
        "hovertemplate": "%{customdata}: %{y}",
    }
    trace_style = {"type": "bar"} if stacked else {"mode": "lines+markers"}
    traces = [
        base_trace
        | trace_style
        | {"y": values, "name": escape_text(name), "marker": {"color": colour}, "showlegend": is_in_legend}
        for name, colour, values, is_in_legend in series
    ]
    has_values = any(summary.value is not None for summary in summaries)
    if has_values:
        value_trace = {
            "y": [column.value if column else None for column in columns],
            "name": "Value",
            "yaxis": "y2",
            "showlegend": False,
            "mode": "lines+markers",
            "line": {"color": TEXT_COLOUR},
        }
        traces.append(base_trace | value_trace)
    ticks, tick_labels = _choose_ticks(columns, agent_titles)
    return build_figure(
        traces,
        barmode="stack",
        xaxis=build_axis(
            tickvals=ticks,
            ticktext=tick_labels,
            tickangle=0,
            tickfont={"size": 10},
            anchor="y2" if has_values else "y",
            fixedrange=True,
            showgrid=False,
            zeroline=False,
            automargin=True,
        ),
        yaxis=build_axis(
            "Actions",
            domain=[0.36 if has_values else 0, 1],
            fixedrange=True,
            tickformat=".0%" if stacked else ".2~g",
        ),
        yaxis2=build_axis("Value", domain=[0, 0.27], fixedrange=True, nticks=3, hoverformat=".3~g"),
        margin={"l": 50, "r": 0, "t": 4, "b": 20},
        showlegend=True,
        legend={"font": {"size": 9}, "itemclick": False, "itemdoubleclick": False, "itemwidth": 30},
    )


def _choose_ticks(
    columns: Sequence[PolicySummary | None], agent_titles: Sequence[str]
) -> tuple[list[float], list[str]]:
    """Return positions and labels of agents, or of runs if several have more agents than can be labelled."""
    positions_by_run: dict[str, list[int]] = defaultdict(list)
    for position, column in enumerate(columns):
        if column:
            positions_by_run[column.run].append(position)
    ticks = [(float(position), agent_titles[position]) for position, column in enumerate(columns) if column]
    columns_per_agent = len(columns) / len(ticks)
    if len(positions_by_run) > 1 and len(ticks) > MAX_TICKS:
        ticks = [(fmean(positions), run.replace("/", " ")) for run, positions in positions_by_run.items()]
        columns_per_agent = 1
    ticks = ticks[:: -(-len(ticks) // MAX_TICKS)]
    return [position for position, _ in ticks], _format_tick_labels(
        [title for _, title in ticks], columns_per_agent
    )


def _format_tick_labels(titles: Sequence[str], columns_per_agent: float) -> list[str]:
    """Drop the words that all titles share, and wrap to two lines. Rotated labels would shrink the plot."""
    tokenised_titles = [title.split() for title in titles]
    common_tokens = {"·", *set.intersection(*map(set, tokenised_titles))}
    labels = [
        " ".join(token for token in tokens if token not in common_tokens) or " ".join(tokens)
        for tokens in tokenised_titles
    ]
    width = max(6, int(CHART_WIDTH_CHARACTERS / len(titles) / columns_per_agent))
    return [
        "<br>".join(map(escape_text, wrap(label, width, max_lines=2, placeholder="…"))) for label in labels
    ]
