"""Evidence that an agent was loaded correctly: its pipeline, and its return beside the logged return."""

import numpy as np
from dash import html

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.formatting import format_compact, format_number
from rlvisitor.analysis.core.run_log import TrainingCurve
from rlvisitor.components.common.colours import GREY
from rlvisitor.components.common.controls import Node, build_icon
from rlvisitor.components.common.images import encode_svg_uri

WIDTH, HEIGHT, PADDING = 300, 64, 5


def build_warning_icon(agent: AgentEntry) -> Node:
    """Build an icon whose tooltip lists the agent's warnings, or return None if it has none."""
    if not agent.warnings:
        return None
    return html.Span(build_icon("warning"), className="warning", title=" ".join(agent.warnings))


def build_load_check(agent: AgentEntry, colour: str) -> list[Node]:
    """Build the agent's warnings, log comparison, training curve and pipeline."""
    comparison, curve = agent.log_comparison, agent.spec.curve
    stages = [html.Li(stage) for stage in agent.spec.pipeline]
    return [
        *(html.P(warning, className="error") for warning in agent.warnings),
        html.P(comparison.message, className="result-text")
        if comparison and not comparison.has_gap
        else None,
        _build_training_curve(curve, agent, colour) if curve else None,
        html.Div(["Pipeline", html.Ol(stages, className="pipeline")], className="hint") if stages else None,
    ]


def _build_training_curve(curve: TrainingCurve, agent: AgentEntry, colour: str) -> Node:
    """Plot the logged returns as a line, and the compared return as a dot with ± 1 standard deviation."""
    group = (agent.log_comparison.group if agent.log_comparison else None) or agent.default_group
    training_step, mean, std = agent.spec.training_step or 0, group.mean_return, group.return_std or 0
    values = [*curve.returns, *([] if mean is None else [mean - std, mean + std])]
    low, high, last_step = min(values), max(values), max(*curve.steps, training_step, 1)

    def to_svg_x(step: float) -> float:
        return round(PADDING + step / last_step * (WIDTH - 2 * PADDING), 1)

    def to_svg_y(value: float) -> float:
        fraction = (value - low) / (high - low) if high > low else 0.5
        return round(float(np.interp(fraction, (0, 1), (HEIGHT - PADDING, PADDING))), 1)

    vertices = "L".join(
        f"{to_svg_x(step)},{to_svg_y(value)}" for step, value in zip(curve.steps, curve.returns, strict=True)
    )
    shapes = f'<path d="M{vertices}h0" stroke="{GREY}" stroke-width="1.5"/>'
    if mean is not None:
        x = to_svg_x(training_step)
        shapes += f'<path d="M{x},{to_svg_y(mean + std)}V{to_svg_y(mean - std)}" stroke="{colour}"/>'
        shapes += f'<circle cx="{x}" cy="{to_svg_y(mean)}" r="3.5" fill="{colour}"/>'
    condition_text = f" ({group.name})" if len(agent.conditions) > 1 else ""
    caption = f"Line: return in {curve.source}. Dot: recorded here{condition_text}."
    return html.Figure(
        [
            html.Div([html.Small(format_number(high)), html.Small(format_number(low))], className="ticks"),
            html.Img(src=encode_svg_uri(shapes, WIDTH, HEIGHT), alt="The training curve"),
            html.Figcaption(
                [html.Small(caption), html.Small(f"{format_compact(last_step)} steps")],
                className="flex-between",
            ),
        ],
        className="training-curve",
    )
