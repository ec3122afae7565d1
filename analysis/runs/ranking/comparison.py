"""The order of several groups by IQM, and the differences between them that their runs establish."""

import zlib
from collections.abc import Mapping
from itertools import combinations

from rlvisitor.analysis.core.estimates import TAIL_PROBABILITY, Estimate
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.return_statistics import adjust_p_values
from rlvisitor.analysis.runs.ranking.bootstrap import (
    REPLICATE_COUNT,
    PerformanceProfile,
    Resamples,
    Strata,
    compute_profile,
    estimate_improvement,
    estimate_iqm,
    widen_interval,
)
from rlvisitor.analysis.runs.ranking.rank_test import compute_rank_p_value, estimate_required_runs

SIGNIFICANCE_LEVEL = 2 * TAIL_PROBABILITY


class GroupStatistics(FrozenModel):
    """The aggregate of one group's scores."""

    name: str
    run_counts: tuple[int, ...]
    """The number of runs in each environment."""
    iqm: Estimate
    """With the interval that is widened for few runs. A single run or equal scores give no bounds."""
    percentile_iqm: Estimate
    """With the percentile interval of Agarwal et al., which is too narrow for few runs."""
    profile: PerformanceProfile


class PairComparison(FrozenModel):
    """The comparison of two groups. `first` has the better IQM."""

    first: str
    second: str
    probability_of_improvement: Estimate
    """The probability that a run of `first` is better than a run of `second`."""
    p_value: float
    adjusted_p_value: float
    """With Holm's correction for all pairs."""
    is_established: bool
    """Whether the runs show that `first` is better."""
    required_runs: int | None
    """About how many runs per group and environment would decide this pair, if it were the only one. None if
    it is established, or if the groups are too close or the ranks contradict the IQMs."""


class GroupComparison(FrozenModel):
    """The statistics of all groups and pairs."""

    groups: tuple[GroupStatistics, ...]
    """The best IQM first."""
    pairs: tuple[PairComparison, ...]
    winner: str | None
    """The group that the runs show to be better than each of the others."""


def compare_groups(
    scores_by_group: Mapping[str, Strata],
    *,
    lower_is_better: bool = False,
    is_comparable: bool = True,
    is_fraction: bool = False,
    replicate_count: int = REPLICATE_COUNT,
) -> GroupComparison:
    """Order the groups by IQM, and test every pair.

    The first group wins if its test against every other is significant. That is an intersection-union test,
    which needs no correction. Any other pair is established by its adjusted p-value.

    Args:
        scores_by_group: The scores by group name. All groups have the same strata.
        lower_is_better: Whether the scores are costs.
        is_comparable: If False, nothing is established, because the scores measure different things.
        is_fraction: Whether the scores, and so the intervals, are limited to [0, 1].
        replicate_count: The number of bootstrap replicates.
    """
    # Seeding by name makes a group's interval independent of which others are compared.
    resamples = {
        name: Resamples.draw_replicates(strata, zlib.crc32(name.encode(errors="replace")), replicate_count)
        for name, strata in scores_by_group.items()
    }
    groups = sorted(
        (_summarise_group(name, item, is_fraction) for name, item in resamples.items()),
        key=lambda group: group.iqm.value if lower_is_better else -group.iqm.value,
    )
    name_pairs = [*combinations((group.name for group in groups), 2)]
    probabilities = [
        estimate_improvement(resamples[first], resamples[second]) for first, second in name_pairs
    ]
    if lower_is_better:
        probabilities = [probability.subtract_from(1) for probability in probabilities]
    p_values = [compute_rank_p_value(*(scores_by_group[name] for name in pair)) for pair in name_pairs]
    adjusted_p_values = adjust_p_values(p_values) if p_values else []
    is_ahead = [is_comparable and probability.value > 0.5 for probability in probabilities]
    leader_indices = range(len(groups) - 1)
    has_winner = len(groups) > 1 and all(
        is_ahead[index] and p_values[index] < SIGNIFICANCE_LEVEL for index in leader_indices
    )
    pairs = []
    for index, (first, second) in enumerate(name_pairs):
        is_established = is_ahead[index] and (
            adjusted_p_values[index] < SIGNIFICANCE_LEVEL or (has_winner and index in leader_indices)
        )
        is_open = is_ahead[index] and not is_established
        pairs.append(
            PairComparison(
                first=first,
                second=second,
                probability_of_improvement=probabilities[index],
                p_value=p_values[index],
                adjusted_p_value=adjusted_p_values[index],
                is_established=is_established,
                required_runs=_count_required_runs(
                    probabilities[index].value, scores_by_group[first], scores_by_group[second]
                )
                if is_open
                else None,
            )
        )
    return GroupComparison(
        groups=tuple(groups), pairs=tuple(pairs), winner=groups[0].name if has_winner else None
    )


def _summarise_group(name: str, resamples: Resamples, is_fraction: bool) -> GroupStatistics:
    run_counts, percentile_iqm = tuple(map(len, resamples.strata)), estimate_iqm(resamples)
    iqm = widen_interval(percentile_iqm, run_counts)
    if is_fraction and iqm.low is not None and iqm.high is not None:
        iqm = Estimate(value=iqm.value, low=max(iqm.low, 0), high=min(iqm.high, 1))
    return GroupStatistics(
        name=name,
        run_counts=run_counts,
        iqm=iqm,
        percentile_iqm=percentile_iqm,
        profile=compute_profile(resamples),
    )


def _count_required_runs(probability: float, first: Strata, second: Strata) -> int | None:
    size = estimate_required_runs(probability, SIGNIFICANCE_LEVEL, len(first))
    return size and max(size, 1 + min(map(len, (*first, *second))))
