"""The diagram of a decision tree, and the charts of training, distillation and the studies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from dash import html

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.trees.agent import TreeAgent
from rlvisitor.analysis.trees.tree import LEAF
from rlvisitor.components.common.colours import CATEGORICAL_PALETTE, DIVERGING, GREY, interpolate_colours
from rlvisitor.components.common.controls import Node, build_attributes, build_link, build_swatch
from rlvisitor.components.common.figures import TEXT_COLOUR, Figure, build_axis, build_chart

Curve = tuple[Sequence[float], Sequence[float]]
"""The x values and the y values of a line."""


def build_tree_diagram(agent: TreeAgent, leaf_frequencies: Array, get_leaf_url: Callable[[int], str]) -> Node:
    """Build a left-to-right diagram of a tree, with each "yes" branch above its "no" branch.

    Args:
        agent: The tree agent.
        leaf_frequencies: The fraction of recorded steps in each leaf.
        get_leaf_url: Returns the link of a leaf from its number, which counts from 1.
    """
    tree, action_spec = agent.tree, agent.spec.action

    def get_action_colour(action: Array) -> str:
        if action_spec.kind == "discrete":
            return CATEGORICAL_PALETTE[(int(action[0]) - action_spec.start) % len(CATEGORICAL_PALETTE)]
        if action_spec.kind != "continuous" or len(action) > 1:
            return GREY
        positions = np.interp(action, (tree.value.min(), tree.value.max()), (0, 1))
        return interpolate_colours(DIVERGING, positions)[0]

    def build_leaf(node: int, branch_label: str) -> Node:
        leaf_number = int(np.searchsorted(tree.leaves, node)) + 1
        frequency, action = leaf_frequencies[leaf_number - 1], tree.value[node]
        label = action_spec.format_action(action)
        if action_spec.kind == "continuous" and len(action) == 1:
            label = f"{action_spec.names[0]} {label}"
        link: Node = build_link(
            [
                build_swatch(get_action_colour(action)),
                html.B(label),
                html.Small(f"{frequency:.1%}" if frequency else "unvisited"),
            ],
            get_leaf_url(leaf_number),
            tooltip=f"Leaf {leaf_number}. Select its states in Explore.",
            className="leaf",
            data_leaf=leaf_number,
        )
        style: Any = {"--share": f"{frequency / (leaf_frequencies.max() or 1):.0%}"}
        return html.Div(link, className="subtree", style=style, **build_attributes(data_answer=branch_label))

    def build_subtree(node: int, branch_label: str) -> Node:
        if tree.feature[node] == LEAF:
            return build_leaf(node, branch_label)
        split = html.Div(
            [html.Span(agent.feature_names[tree.feature[node]]), html.B(f"≤ {tree.threshold[node]:g}")],
            className="split",
        )
        children = html.Div(
            [*map(build_subtree, tree.children[node], ("yes", "no"), strict=True)], className="children"
        )
        return html.Div([split, children], className="subtree", **build_attributes(data_answer=branch_label))

    return html.Div(build_subtree(0, ""), className="tree")


def build_learning_curves_figure(
    curves_by_name: Mapping[str, Sequence[Curve]], x_title: str, log_x: bool = False
) -> Figure:
    """Build a chart of mean return, with one colour and one legend entry for each name."""
    traces = [
        {
            "x": x,
            "y": y,
            "name": name,
            "mode": "lines",
            "line": {"color": colour, "width": 1.6},
            "showlegend": index == 0,
        }
        for (name, curves), colour in zip(curves_by_name.items(), CATEGORICAL_PALETTE, strict=False)
        for index, (x, y) in enumerate(curves)
    ]
    return build_chart(
        traces, build_axis(x_title, type="log" if log_x else "linear"), build_axis("Mean return")
    )


def build_tree_sizes_figure(
    leaf_limits: Sequence[int],
    returns: Sequence[float],
    agreements: Sequence[float],
    teacher_return: float | None,
) -> Figure:
    """Build a chart of the distilled trees' return and agreement with the teacher, by leaf limit."""
    common = {"x": [*map(str, leaf_limits)], "mode": "lines+markers"}
    return_colour, agreement_colour = CATEGORICAL_PALETTE[:2]
    traces: list[Figure] = [
        common | {"y": returns, "name": "Return", "line": {"color": return_colour}},
        common | {"y": agreements, "name": "Agreement", "yaxis": "y2", "line": {"color": agreement_colour}},
    ]
    if teacher_return is not None:
        line = {"color": TEXT_COLOUR, "dash": "dot", "width": 1}
        y = [teacher_return] * len(leaf_limits)
        traces.append(common | {"y": y, "name": "Teacher's return", "mode": "lines", "line": line})
    figure = build_chart(traces, build_axis("Maximum leaves", type="category"), build_axis("Mean return"))
    figure["layout"]["yaxis2"] = build_axis(
        "Agreement",
        overlaying="y",
        side="right",
        tickformat=".0%",
        showgrid=False,
        range=[0, 1.04],
        tickmode="auto",
    )
    figure["layout"]["margin"]["r"] = 56
    return figure


def build_bins_figure(returns_by_bins: Mapping[int, Sequence[float]]) -> Figure:
    """Build a box plot of the runs' returns for each bin count, coloured by whether it is odd or even."""
    traces = [
        {
            "type": "box",
            "x": [
                str(bins) for bins, returns in returns_by_bins.items() if bins % 2 == parity for _ in returns
            ],
            "y": [
                value for bins, returns in returns_by_bins.items() if bins % 2 == parity for value in returns
            ],
            "name": name,
            "boxpoints": "all",
            "pointpos": 0,
            "marker": {"color": CATEGORICAL_PALETTE[parity]},
        }
        for parity, name in enumerate(("Even", "Odd"))
    ]
    categories = [*map(str, sorted(returns_by_bins))]
    return build_chart(
        traces,
        build_axis("Bins", type="category", categoryorder="array", categoryarray=categories),
        build_axis("Return of each run's best tree"),
    )
