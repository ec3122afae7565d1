"""The outcomes, failures, states and actions whose rates differ between two groups of runs.

The run is the unit: each has the same weight, and the p-values come from reassigning whole runs to the
groups. They are adjusted for all indicators by the maximum statistic (Westfall and Young).
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, combinations, zip_longest
from math import comb

import numpy as np

from rlvisitor.analysis.annotation.effect_sizes import MIN_EFFECT_SIZE
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import CONDITION
from rlvisitor.analysis.core.formatting import format_count, format_percent
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.query.syntax import MAX_QUERY_LENGTH
from rlvisitor.analysis.core.query.tokens import format_string
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.analysis.runs.behaviour.episode_indicators import (
    has_known_outcomes,
    list_finding_indicators,
    list_outcome_indicators,
)
from rlvisitor.analysis.runs.behaviour.indicators import Indicator, IndicatorKind, RunEpisodes
from rlvisitor.analysis.runs.behaviour.step_indicators import compute_horizon, list_step_indicators
from rlvisitor.analysis.runs.ranking.bootstrap import compute_win_matrix
from rlvisitor.analysis.runs.ranking.comparison import SIGNIFICANCE_LEVEL

MAX_PERMUTATIONS = 4000
MAX_LISTED_PER_KIND = 5
# A state or an action is listed if this fraction of the pairs of runs differs in its direction,
MIN_CONSISTENCY = 0.9
# or this fraction, if its p-value is significant.
MIN_CONFIRMED_CONSISTENCY = 0.75
STEP_KINDS = ("state", "action")


class GroupRate(FrozenModel):
    """How often one group shows a behaviour."""

    rate: float
    """The mean of `run_rates`."""
    run_rates: tuple[float, ...]
    query: str | None
    """Selects the steps, from as many agents or episodes as fit in a query. None if there are none."""


class BehaviourDifference(FrozenModel):
    """The rates of one behaviour in two groups: of steps for a state or an action, else of episodes."""

    kind: IndicatorKind
    key: str
    """The outcome, kind of finding, column or action. For an ending, its index."""
    title: str
    first: GroupRate
    second: GroupRate
    effect_size: float
    """Cohen's h. It is positive if the rate of `first` is higher."""
    consistency: float
    """The fraction of pairs of runs that differ in that direction. A tie counts as a half."""
    adjusted_p_value: float
    is_confirmed: bool


class BehaviourComparison(FrozenModel):
    """How the behaviour of two groups differs."""

    first: str
    second: str
    sentence: str
    mean_lengths: tuple[float, float]
    """Each group's episode length, as the mean over its runs."""
    horizon: int
    """States and actions are compared at the steps `t < horizon`."""
    differences: tuple[BehaviourDifference, ...]
    """Every outcome, the most different failures and findings, and the consistent states and actions."""
    notes: tuple[str, ...]


def compare_behaviour(
    names: tuple[str, str], groups: tuple[RunEpisodes, RunEpisodes], findings: Iterable[Finding] = ()
) -> BehaviourComparison:
    """Compare the episodes of two `groups`, with the `findings` of those episodes."""
    runs, horizon, notes = [*groups[0], *groups[1]], compute_horizon(groups), []
    indicators = list_finding_indicators(runs, findings) + list_step_indicators(runs, horizon)
    if has_known_outcomes(runs):
        indicators = list_outcome_indicators(runs) + indicators
    else:
        notes.append("Outcomes are unknown, so failures are not compared. `rlvisitor success` defines them.")
    if not any(indicator.kind == "state" for indicator in indicators):
        notes.append("States are not compared: images and long vectors have no columns, and no other varies.")
    differences = _select_differences(indicators, groups) if indicators else []
    first_length, second_length = (
        float(np.mean([np.mean([episode.info.length for episode in run]) for run in group]))
        for group in groups
    )
    return BehaviourComparison(
        first=names[0],
        second=names[1],
        sentence=_state_main_difference(names, differences, horizon),
        mean_lengths=(first_length, second_length),
        horizon=horizon,
        differences=tuple(differences),
        notes=tuple(notes),
    )


def compute_adjusted_p_values(rates: Array, first_count: int) -> Array:
    """Return a two-sided p-value for each row of `rates`, whose first `first_count` columns are one group."""
    run_count = rates.shape[1]
    if comb(run_count, first_count) <= MAX_PERMUTATIONS:
        members = np.array([*combinations(range(run_count), first_count)])
    else:
        members = np.random.default_rng(0).random((MAX_PERMUTATIONS, run_count)).argsort()[:, :first_count]
        members[0] = np.arange(first_count)
    assignments = np.zeros((len(members), run_count))
    np.put_along_axis(assignments, members, 1, axis=1)
    deviations = rates.std(axis=1, keepdims=True)
    standardised = (rates - rates.mean(axis=1, keepdims=True)) / np.where(
        deviations > 1e-9, deviations, np.inf
    )
    # Row 0 is the observed assignment. The statistic increases with the magnitude of Student's t.
    statistics = np.abs(assignments @ standardised.T)
    return np.asarray((statistics.max(axis=1)[:, None] >= statistics[0] - 1e-9).mean(axis=0))


def _select_differences(
    indicators: Sequence[Indicator], groups: tuple[RunEpisodes, RunEpisodes]
) -> list[BehaviourDifference]:
    rates = np.array([indicator.rates for indicator in indicators])
    first_rates, second_rates = np.hsplit(rates, [len(groups[0])])
    first_angles, second_angles = (
        np.arcsin(np.sqrt(part.mean(axis=1))) for part in (first_rates, second_rates)
    )
    effects = 2 * (first_angles - second_angles)
    wins = np.array(
        [compute_win_matrix(*pair).mean() for pair in zip(first_rates, second_rates, strict=True)]
    )
    consistencies = np.where(effects >= 0, wins, 1 - wins).round(12)
    p_values = compute_adjusted_p_values(rates, len(groups[0]))
    is_confirmed = (p_values < SIGNIFICANCE_LEVEL) & (consistencies >= MIN_CONFIRMED_CONSISTENCY)
    is_separating = (np.abs(effects) >= MIN_EFFECT_SIZE) & (is_confirmed | (consistencies >= MIN_CONSISTENCY))
    differences: dict[tuple[str, str], BehaviourDifference] = {}
    counts = Counter[str]()
    for index in np.lexsort((-np.abs(effects).round(9), ~is_confirmed)):
        indicator = indicators[index]
        kind, key = indicator.kind, indicator.key
        is_full = (kind, key) in differences or counts[kind] == MAX_LISTED_PER_KIND
        if is_full or (kind in STEP_KINDS and not is_separating[index]):
            continue
        counts[kind] += 1
        differences[kind, key] = BehaviourDifference(
            kind=kind,
            key=key,
            title=indicator.title,
            first=_build_group_rate(indicator, first_rates[index], groups[0]),
            second=_build_group_rate(indicator, second_rates[index], groups[1]),
            effect_size=effects[index],
            consistency=consistencies[index],
            adjusted_p_value=p_values[index],
            is_confirmed=bool(is_confirmed[index]),
        )
    kinds = ("outcome", "ending", "finding", *STEP_KINDS)
    return sorted(differences.values(), key=lambda difference: kinds.index(difference.kind))


def _build_group_rate(indicator: Indicator, rates: Array, runs: RunEpisodes) -> GroupRate:
    clauses = [indicator.predicate] if indicator.predicate else []
    if indicator.episode_ids is None:
        column, ids = "agent", [run[0].agent.id for run in runs]
        clauses.append(f"{CONDITION} == {format_string(runs[0][0].condition.name)}")
    else:
        # Interleaved, so that a truncated list has episodes of every run.
        ids_by_run = ([item.info.id for item in run if item.info.id in indicator.episode_ids] for run in runs)
        column, ids = "episode", [*filter(None, chain(*zip_longest(*ids_by_run)))]
    prefix, literals = " and ".join([*clauses, f"{column} in ["]), [*map(format_string, ids)]
    is_within_limit = np.cumsum([len(literal) + 2 for literal in literals]) <= MAX_QUERY_LENGTH - len(prefix)
    query = f"{prefix}{', '.join(literals[: is_within_limit.sum()])}]"
    return GroupRate(rate=rates.mean(), run_rates=tuple(rates.tolist()), query=query if rates.any() else None)


def _state_main_difference(
    names: tuple[str, str], differences: Sequence[BehaviourDifference], horizon: int
) -> str:
    candidates = [
        difference
        for difference in differences
        if difference.is_confirmed
        or (difference.consistency >= MIN_CONSISTENCY and abs(difference.effect_size) >= MIN_EFFECT_SIZE)
    ]
    if not candidates:
        return f"No difference in behaviour between {names[0]} and {names[1]} holds across seeds."
    # An outcome repeats the score, so it leads only if nothing else differs.
    main = max(
        candidates, key=lambda item: (item.is_confirmed, item.kind != "outcome", abs(item.effect_size))
    )
    unit = f"first {format_count(horizon, 'step')}" if main.kind in STEP_KINDS else "episodes"
    text = (
        f"{main.title}, in {format_percent(main.first.rate)} of the "
        f"{unit} of {names[0]} and "
        f"{format_percent(main.second.rate)} of those of {names[1]}"
    )
    if main.is_confirmed:
        return f"The clearest difference that holds across seeds is {text}."
    return f"The clearest difference is {text}, but with so few runs it could be chance."
