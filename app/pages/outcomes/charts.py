"""The charts of the Outcomes page: initial states, variables over time, final states and example rollouts."""

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlencode

import numpy as np
from dash import html

from rlvisitor.analysis.core.arrays import Array, get_evenly_spaced_indices
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.outcomes.domain import Domain
from rlvisitor.analysis.outcomes.rollouts import (
    PERCENTILES,
    RETURN,
    REWARD,
    Outcomes,
    get_value_range,
)
from rlvisitor.analysis.outcomes.simulation import ACTION
from rlvisitor.analysis.outcomes.time_bins import TimeBins
from rlvisitor.app.pages.outcomes.sources import OutcomeSource
from rlvisitor.components.common.controls import Node, build_button, build_panel
from rlvisitor.components.episodes.captions import format_episode_title
from rlvisitor.components.outcome_charts import build_fan_chart, build_histogram, widen_degenerate_range

MAX_VARIABLES = 36
# With at most this many rollouts, each is drawn as a line instead of percentile bands.
MAX_LINES = 30
EXAMPLE_COUNT = 8


def build_panels(source: OutcomeSource, sets: list[Outcomes]) -> list[Node]:
    """Build the chart panels for one set or, for two sets, for their differences."""
    first, is_comparison = sets[0], len(sets) > 1
    exogenous_variables = source.domain.passing if source.domain else ()
    variables = sorted(_select_variables(sets), key=lambda name: name in exogenous_variables)
    final_variables = [name for name in variables if name not in exogenous_variables and name != REWARD]
    final_variables = final_variables[:MAX_VARIABLES]
    initial_variables = [
        name
        for name in final_variables
        if name in first.rollouts.states and np.ptp(get_value_range(first.at(name, 0)))
    ]

    histogram_hint = ""
    if is_comparison:
        histogram_hint = "The first set's fractions minus the second's: blue is positive, and red negative."
        fan_hint = "Each percentile of the first set minus that of the second."
    elif np.count_nonzero(first.shown) <= MAX_LINES:
        fan_hint = "Each line is a rollout."
    else:
        fan_hint = "The median, in bands from 40–60% out to the extremes, among rollouts still running."
    bins = TimeBins.from_sets(sets)
    if bins.stride > 1:
        fan_hint += f" Only one {source.time_unit} in {bins.stride:,} is stored, so extremes can be missed."
    if bins.width > bins.stride:
        fan_hint += f" A bin of {bins.width:,} {source.time_unit}s keeps its minimum and maximum."
    if len(variables) > MAX_VARIABLES:
        fan_hint += f" The first {MAX_VARIABLES} of {len(variables)} variables."

    if not initial_variables:
        initial_panel = None
    elif is_comparison and all(
        np.array_equal(first.at(name, 0)[first.shown], sets[1].at(name, 0)[sets[1].shown])
        for name in initial_variables
    ):
        initial_panel = _build_chart_panel(
            "Initial states", "The two sets have identical initial states.", [], ""
        )
    else:
        initial_charts = [_build_variable_histogram(source, sets, name, 0) for name in initial_variables]
        initial_panel = _build_chart_panel("Initial states", histogram_hint, initial_charts, "narrow")
    fan_charts = [*_build_fan_charts(source, sets, bins, variables[:MAX_VARIABLES])]
    final_charts = [_build_variable_histogram(source, sets, name, None) for name in final_variables]
    return [
        initial_panel,
        _build_chart_panel(f"By {source.time_unit}", fan_hint, fan_charts, "wide"),
        _build_chart_panel(
            "Final states", histogram_hint, final_charts, "narrow", *_build_examples(source, first)
        ),
    ]


def _build_chart_panel(title: str, hint: str, charts: list[Node], size_class: str, *footer: Node) -> Node:
    return build_panel(title, html.Div(charts, className=f"charts {size_class}"), *footer, hint=hint)


def _select_variables(sets: list[Outcomes]) -> list[str]:
    """Return the variables that all sets have, without invariant ones or a duplicate of the action."""
    variables = [name for name in sets[0].variables if all(name in outcomes.variables for outcomes in sets)]
    excluded_variables = {name for name in variables if _is_invariant(sets, name)}
    if ACTION in variables and all(_is_duplicate(outcomes, ACTION) for outcomes in sets):
        excluded_variables.add(ACTION)
    return [name for name in variables if name not in excluded_variables]


def _is_duplicate(outcomes: Outcomes, variable: str) -> bool:
    """Return whether another step output equals `variable` at the first 5 stored times."""
    steps = outcomes.rollouts.steps
    return any(
        np.array_equal(steps[variable][:5], table[:5], equal_nan=True)
        for name, table in steps.items()
        if name != variable
    )


def _is_invariant(sets: list[Outcomes], variable: str) -> bool:
    """Return whether `variable` is equal in all rollouts, like a clock. Small sets may agree by chance."""
    if not all(
        len(outcomes.shown) > MAX_LINES and variable in outcomes.rollouts.invariant_variables
        for outcomes in sets
    ):
        return False
    return np.array_equal(sets[0].series(variable)[:, 0], sets[-1].series(variable)[:, 0], equal_nan=True)


def _build_variable_histogram(
    source: OutcomeSource, sets: list[Outcomes], variable: str, t: int | None
) -> Node:
    first = sets[0]
    values = np.concatenate([outcomes.at(variable, t) for outcomes in sets])
    value_range = widen_degenerate_range(get_value_range(values))
    fractions = [outcomes.compute_histogram(variable, t, value_range) for outcomes in sets]
    brushes = [
        (brush.low, brush.high) for brush in first.filters if (brush.variable, brush.t) == (variable, t)
    ]
    title = source.get_variable_title(variable)
    if t is None:
        title += first.get_aggregation_suffix(variable)
    if len(sets) > 1:
        return build_histogram(title, variable, t, value_range, fractions[0] - fractions[1], None, brushes)
    unfiltered_histogram = replace(first, filters=(), outcome_filter=None).compute_histogram(
        variable, t, value_range
    )
    return build_histogram(
        title, variable, t, value_range, fractions[0] * first.shown.mean(), unfiltered_histogram, brushes
    )


def _build_fan_charts(
    source: OutcomeSource, sets: list[Outcomes], bins: TimeBins, variables: list[str]
) -> Iterator[Node]:
    first, is_comparison = sets[0], len(sets) > 1
    for name in variables:
        title = "cumulative reward" if name == RETURN else source.get_variable_title(name)
        brushes = [brush for brush in first.filters if brush.variable == name]
        if all(name in outcomes.rollouts.binary_variables for outcomes in sets):
            bands = [_build_fraction_band(bins, outcomes, name) for outcomes in sets]
            y_range = None if is_comparison else (0, 1)
            band = bands[0] - sum(bands[1:])
            yield build_fan_chart(f"{title}, fraction", name, bins, band, y_range, None, brushes)
        elif is_comparison:
            differences = bins.compute_fan(first, name) - bins.compute_fan(sets[1], name)
            yield build_fan_chart(title, name, bins, differences, None)
        else:
            value_range = first.rollouts.ranges.get(name) or get_value_range(first.series(name))
            lines = bins.compute_lines(first, name) if np.count_nonzero(first.shown) <= MAX_LINES else None
            yield build_fan_chart(
                title, name, bins, bins.compute_fan(first, name), value_range, lines, brushes
            )
    if any(np.ptp(outcomes.rollouts.lengths) for outcomes in sets):
        for outcomes, title in zip(sets, ("rollouts still running", "… in the second set"), strict=False):
            lengths = np.sort(outcomes.rollouts.lengths[outcomes.shown])
            running_counts = len(lengths) - np.searchsorted(lengths, bins.starts)
            yield build_fan_chart(
                title, None, bins, np.tile(running_counts, (len(PERCENTILES), 1)), (0, len(lengths))
            )


def _build_fraction_band(bins: TimeBins, outcomes: Outcomes, variable: str) -> Array:
    """Arrange the fractions of a binary variable as a fan with one band. Its percentiles are only 0 or 1."""
    always_fractions, means, ever_fractions = bins.compute_fractions(outcomes, variable)
    return np.vstack([always_fractions, *[means] * (len(PERCENTILES) - 2), ever_fractions])


def _build_examples(source: OutcomeSource, outcomes: Outcomes) -> list[Node]:
    """Build the heading and tiles of filtered rollouts at evenly spaced ranks of return."""
    indices, spec = np.flatnonzero(outcomes.shown), source.get_spec(outcomes.id)
    returns = outcomes.returns if outcomes.weights else np.full(len(indices), np.nan)
    examples = np.argsort(returns, kind="stable")[get_evenly_spaced_indices(len(indices), EXAMPLE_COUNT)]
    # Opening a domain's rollout records it, which requires write access.
    can_open = not (spec and source.context.settings.read_only)
    tiles: list[Node] = []
    for index, rollout_return in zip(indices[examples].tolist(), returns[examples].tolist(), strict=True):
        image_url, caption = _describe_rollout(source, outcomes, index)
        content: list[Node] = [
            html.Img(src=image_url, alt="") if image_url else None,
            html.B(format_number(rollout_return)),
            html.Small(caption),
        ]
        tiles.append(
            build_button(
                content, "Open it in Explore", "example", data_send={"open-rollout": {"index": index}}
            )
            if can_open
            else html.Div(content, className="example")
        )
    hints = []
    if outcomes.weights:
        hints.append("From the lowest return to the highest.")
    if can_open:
        hints.append("Each opens in Explore.")
    heading: list[Node] = [html.Span(" ".join(hints), className="grow")]
    if source.domain and (legend := source.domain.picture_key) and spec and spec.method == "simulator":
        gradient = f"linear-gradient(to right, {', '.join(legend.colours)})"
        heading += [
            legend.meaning,
            html.Small(legend.low),
            html.Span(className="ramp", style={"background": gradient}),
            html.Small(legend.high),
        ]
    return [
        html.Div(heading, className="flex-between hint examples-head"),
        html.Div(tiles, className="examples"),
    ]


def _describe_rollout(source: OutcomeSource, outcomes: Outcomes, index: int) -> tuple[str | None, str]:
    """Return the URL of the image of a rollout's final state, if it has one, and its caption."""
    if outcomes.agent:
        info = outcomes.episodes[index]
        outcome = outcomes.agent.judgement_by_episode[info.id].outcome
        return source.context.get_frame_url(info, info.length), format_episode_title(info.title, outcome)
    if (spec := source.get_spec(outcomes.id)) is None or spec.method != "simulator":
        return None, f"rollout {index}"
    image_url = None
    if source.domain and type(source.domain).picture is not Domain.picture:
        query = urlencode({"domain": source.key, "set": spec.id})
        image_url = f"{source.context.prefix}media/outcome/{index}.png?{query}"
    return image_url, f"seed {spec.seed + index}"
