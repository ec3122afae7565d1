"""The bar above the charts of the Outcomes page: the filters, and each set's return and outcome rates."""

from contextlib import suppress

import numpy as np
from dash import html

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.conditions import build_condition_titles
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.success.outcome import Outcome
from rlvisitor.analysis.diagnosis.comparability import find_differences, format_differences
from rlvisitor.analysis.diagnosis.return_statistics import ReturnComparison, compare_returns, estimate_mean
from rlvisitor.analysis.outcomes.rollouts import Outcomes, RolloutFilter
from rlvisitor.app.pages.outcomes.sources import OutcomeSource
from rlvisitor.app.url_state import OutcomesState
from rlvisitor.app.workflows.outcomes.rollout_sets import StitchingStatistics
from rlvisitor.components.common.conditions import build_outcome_bar
from rlvisitor.components.common.controls import Node, build_button, build_chip

Filter = RolloutFilter | Outcome


def build_filter_bar(
    source: OutcomeSource, sets: list[Outcomes], state: OutcomesState
) -> tuple[list[Node], list[Outcomes]]:
    """Return the filter bar, and the sets with the longest prefix of the filters that empties none."""
    chips = [
        build_chip(_format_filter(source, rollout_filter), data_drop={"brush": index})
        for index, rollout_filter in enumerate(state.brush)
    ]
    filters: list[Filter] = [*state.brush]
    if state.outcome and source.environment:
        filters.append(state.outcome)
        chips.append(build_chip(_format_filter(source, state.outcome), data_set={"outcome": None}))
    fully_filtered_sets = [_apply_filters(outcomes, filters) for outcomes in sets]
    plotted_sets, applied_count = fully_filtered_sets, len(filters)
    while not all(outcomes.shown.any() for outcomes in plotted_sets):
        applied_count -= 1
        plotted_sets = [_apply_filters(outcomes, filters[:applied_count]) for outcomes in sets]
    counts = " against ".join(
        f"{np.count_nonzero(outcomes.shown):,} of {len(outcomes.shown):,}" for outcomes in fully_filtered_sets
    )
    warning = ""
    if applied_count < len(filters):
        subject = "No rollout" if len(sets) == 1 else "In one set, no rollout"
        omitted_filters = "that filter" if applied_count + 1 == len(filters) else "it and the later filters"
        warning = (
            f"{subject} passes {_format_filter(source, filters[applied_count])}. "
            f"The charts and statistics omit {omitted_filters}."
        )
    hint = "To filter the rollouts, drag over any chart, or Tab to it and press ← or →."
    return [
        html.B(f"{counts} shown", id="shown-count"),
        *chips,
        build_button("Clear", className="link", data_set={"brush": None, "outcome": None})
        if filters
        else html.Span(hint, className="hint"),
        html.P(warning, className="error"),
    ], plotted_sets


def build_return_summary(source: OutcomeSource, sets: list[Outcomes], reward_note: str) -> list[Node]:
    """Build the statistics of one or two sets. `reward_note` says how two reward functions differ."""
    paragraphs: list[Node] = []
    if all(outcomes.weights for outcomes in sets):
        means = " against ".join(estimate_mean(outcomes.returns).to_text() for outcomes in sets)
        comparison = _describe_comparison(source, *sets) if len(sets) > 1 else ""
        paragraphs.append(html.P([html.B("Mean return: "), f"{means}. {comparison}"]))
    if len(sets) > 1 and (notes := [*filter(None, (_describe_settings(source, *sets), reward_note))]):
        paragraphs.append(html.P(" ".join(notes), className="caveat"))
    for outcomes, title in zip(sets, ("First: ", "Second: ") if len(sets) > 1 else ("",), strict=True):
        if (summary := outcomes.outcome_summary) and summary.sources:
            content: list[Node] = [build_outcome_bar(summary), html.B(title), summary.describe()]
            paragraphs.append(html.P(content, className="outcome-rates"))
        if (spec := source.get_spec(outcomes.id)) and spec.method != "simulator":
            statistics = StitchingStatistics.from_rollouts(spec, outcomes.rollouts)
            paragraphs.append(html.P(statistics.summary, className="hint"))
    return paragraphs


def _apply_filters(outcomes: Outcomes, filters: list[Filter]) -> Outcomes:
    """Apply `filters`, skipping those on a variable or step that `outcomes` does not have."""
    for item in filters:
        with suppress(VisitorError):
            outcomes = (
                outcomes.where(*item) if isinstance(item, RolloutFilter) else outcomes.where_outcome(item)
            )
    return outcomes


def _format_filter(source: OutcomeSource, rollout_filter: Filter) -> str:
    if not isinstance(rollout_filter, RolloutFilter):
        return f"outcome = {rollout_filter}"
    variable, t, low, high, step_count = rollout_filter
    if low <= -1e30:
        bounds = f"≤ {format_number(high)}"
    elif high >= 1e30:
        bounds = f"≥ {format_number(low)}"
    else:
        bounds = f"{format_number(low)} to {format_number(high)}"
    if t is None:
        time = "the end"
    elif step_count > 1:
        time = f"any {source.time_unit} from {t:,} to {t + step_count - 1:,}"
    else:
        time = f"{source.time_unit} {t:,}"
    return f"{source.get_variable_title(variable)} {bounds} at {time}"


def _describe_settings(source: OutcomeSource, first: Outcomes, second: Outcomes) -> str:
    """State how the conditions, reward settings or simulators of two sets differ, or return ""."""
    texts = []
    if first.agent and second.agent:
        titles = build_condition_titles(
            agent.default_group.condition for agent in (first.agent, second.agent)
        )
        if len(titles) > 1:
            texts.append(f"Their conditions differ: “{'” against “'.join(titles.values())}”.")
        if reward_differences := find_differences(first.agent, second.agent).reward:
            texts.append(f"Their reward functions differ: {format_differences(reward_differences)}.")
    first_spec, second_spec = source.get_spec(first.id), source.get_spec(second.id)
    if first_spec and second_spec and first_spec.horizon != second_spec.horizon:
        texts.append(f"Their horizons differ: {first_spec.horizon:,} against {second_spec.horizon:,}.")
    if first_spec and second_spec and first_spec.version != second_spec.version:
        texts.append("They were simulated with different versions of the domain.")
    return " ".join(texts)


def _describe_comparison(source: OutcomeSource, first: Outcomes, second: Outcomes) -> str:
    comparison = _compare_sets(source, first, second)
    pairing = ", paired by seed" if comparison.paired else ""
    if comparison.paired and comparison.episodes < max(len(first.returns), len(second.returns)):
        pairing += f" on the {comparison.episodes:,} that they share"
    # Without an interval, the estimate's text already says that there are too few episodes.
    is_explained = comparison.is_significant or comparison.difference.more_episodes_needed
    significance = "" if is_explained else ", which is not significant"
    return f"The difference is {comparison.difference.to_text()}{pairing}{significance}."


def _compare_sets(source: OutcomeSource, first: Outcomes, second: Outcomes) -> ReturnComparison:
    """Compare returns paired by seed, unless few seeds are shared or the filters select different seeds."""
    _, first_indices, second_indices = np.intersect1d(
        _get_seeds(source, first), _get_seeds(source, second), return_indices=True
    )
    sizes = len(first.returns), len(second.returns)
    if len(first_indices) >= (max(sizes) if first.filters or first.outcome_filter else min(sizes) / 2):
        return compare_returns(first.returns[first_indices], second.returns[second_indices], paired=True)
    return compare_returns(first.returns, second.returns, paired=False)


def _get_seeds(source: OutcomeSource, outcomes: Outcomes) -> Array:
    """Return the seeds of the filtered rollouts, or an empty array unless all seeds are distinct."""
    seeds: list[int | None]
    if spec := source.get_spec(outcomes.id):
        seeds = [] if spec.records else [*range(spec.seed, spec.seed + spec.rollouts)]
    else:
        seeds = [info.seed for info in outcomes.episodes]
    if not seeds or None in seeds or len({*seeds}) < len(seeds):
        return np.empty(0)
    return np.asarray(np.array(seeds)[outcomes.shown])
