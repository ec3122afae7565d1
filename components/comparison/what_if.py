"""The What if form, and the chart and table of its rollouts."""

from collections.abc import Mapping, Sequence
from typing import Any

import dash_bootstrap_components as dbc
from dash import html

from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.diagnosis.rollout_statistics import RolloutStatistics
from rlvisitor.components.common.colours import GREY, hex_to_rgb
from rlvisitor.components.common.controls import Node, build_attributes, build_button, build_swatch
from rlvisitor.components.common.figures import build_axis, build_figure

CHANGED_COLOUR, UNCHANGED_COLOUR, RECORDED_COLOUR = "#d6336c", GREY, "#3c4352"
ACTION_REPEAT_OPTIONS = (1, 2, 3, 5, 10, 20, 50)
ROLLOUT_COUNT_OPTIONS = (5, 20, 50, 200)
HORIZON_OPTIONS = (20, 50, 200, 1000, 5000)

RolloutSeries = tuple[str, str, RolloutStatistics]
"""A title, a colour and the statistics of a set of rollouts."""


def build_what_if_form(spec: ActionSpec, agents: Mapping[str, str]) -> list[Node]:
    """Build the fields that assets/js/explore/what_if.mjs reads by name. `agents` maps ids to titles."""

    def build_select(name: str, tooltip: str, options: Mapping[Any, str], default: object = "") -> Node:
        return html.Select(
            [html.Option(text, value=str(value)) for value, text in options.items()],
            name=name,
            title=tooltip,
            **build_attributes(aria_label=tooltip, data_default=str(default)),
        )

    if spec.kind == "discrete":
        action_options = {"": "Force nothing", **{name: f"Force {name}" for name in spec.names}}
        action_field = build_select("action", "The action to force", action_options)
    else:
        example = ", ".join(["0"] * min(len(spec.names), 8))
        action_field = dbc.Input(name="action", size="sm", placeholder=f"Force: {example}")
    repeat_options = {count: f"for {format_count(count, 'step')}" for count in ACTION_REPEAT_OPTIONS}
    agent_options = {"": "then as before", **{key: f"then {title}" for key, title in agents.items()}}
    rollout_options = {count: f"{count} rollouts" for count in ROLLOUT_COUNT_OPTIONS}
    horizon_options = {count: f"≤ {count:,} steps" for count in HORIZON_OPTIONS}
    return [
        action_field,
        build_select("hold", "Action repeat", repeat_options, 1),
        build_select("agent", "The agent that acts afterwards", agent_options),
        build_select("rollouts", "Number of rollouts", rollout_options, 20),
        build_select("horizon", "Horizon", horizon_options, 200),
        build_button("Roll out", "Roll out from the cursor's step", className="primary", data_branch=""),
    ]


def build_rollout_figure(series: Sequence[RolloutSeries]) -> dict[str, Any]:
    """Plot the median cumulative reward of each series, in a band from the 10th to the 90th percentile."""
    bands, medians = [], []
    for _, colour, statistics in series:
        low, median, high = statistics.bands
        base_trace = {"x": statistics.steps, "mode": "lines", "hoverinfo": "skip"}
        fill_colour = "rgba({},{},{},0.2)".format(*hex_to_rgb([colour])[0])
        band_edge = base_trace | {"line": {"width": 0}}
        bands.append(band_edge | {"y": low})
        bands.append(band_edge | {"y": high, "fill": "tonexty", "fillcolor": fill_colour})
        line_style = {"color": colour, "dash": "dot" if colour == RECORDED_COLOUR else "solid"}
        medians.append(base_trace | {"y": median, "line": line_style})
    return build_figure(
        bands + medians,
        xaxis=build_axis("Steps after the branch", fixedrange=True, showgrid=False),
        yaxis=build_axis("Return", fixedrange=True),
        margin={"l": 50, "r": 8, "t": 4, "b": 36},
    )


def build_rollout_table(series: Sequence[RolloutSeries], failure_label: str) -> Node:
    """Tabulate the mean return and the failure count of each series."""
    rows = [
        html.Tr(
            [
                html.Td([build_swatch("var(--text)" if colour == RECORDED_COLOUR else colour), " ", title]),
                html.Td(statistics.mean.to_text(noun="rollout")),
                html.Td(f"{statistics.setbacks} of {len(statistics.returns)}"),
            ]
        )
        for title, colour, statistics in series
    ]
    header = html.Tr([html.Th(), html.Th("mean return (95%)"), html.Th(failure_label)])
    return html.Table([html.Thead(header), html.Tbody(rows)], className="outcomes")
