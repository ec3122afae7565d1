"""The comparison of two agents' success rates."""

from math import hypot

import numpy as np

from rlvisitor.analysis.core.estimates import Estimate, estimate_proportion
from rlvisitor.analysis.core.formatting import format_percent
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.success.outcome import OutcomeSummary
from rlvisitor.analysis.diagnosis.return_statistics import SIGNIFICANCE_LEVEL


class SuccessComparison(FrozenModel):
    """A two-sample comparison of the success rates of a first and a second agent."""

    rates: tuple[float, float]
    difference: Estimate
    """The first rate minus the second, with Newcombe's interval."""
    p_value: float
    """The p-value of Fisher's exact test, two-sided."""
    adjusted_p_value: float
    """`p_value` adjusted for several pairs."""

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p_value < SIGNIFICANCE_LEVEL

    def describe(self, first: str, second: str) -> str:
        """State the result in a sentence, with `first` and `second` as the agents' titles."""
        if self.is_significant:
            high, low = map(format_percent, sorted(self.rates, reverse=True))
            return (
                f"{first if self.difference.value > 0 else second} succeeds more often: {high} against {low}."
            )
        first_rate, second_rate = map(format_percent, self.rates)
        if not self.difference.value:
            return f"Both succeed in {first_rate} of their episodes."
        return f"Their success rates, {first_rate} and {second_rate}, do not differ significantly."


def compare_success_rates(first: OutcomeSummary, second: OutcomeSummary) -> SuccessComparison | None:
    """Compare two groups of episodes as independent samples. None unless all their outcomes are known."""
    if not (first.is_known and second.is_known):
        return None
    counts = [(outcomes.counts["success"], outcomes.episode_count) for outcomes in (first, second)]
    first_rate, second_rate = (estimate_proportion(*count) for count in counts)
    (first_below, first_above), (second_below, second_above) = map(_get_margins, (first_rate, second_rate))
    difference = first_rate.value - second_rate.value
    p_value = compute_fisher_p_value(*counts[0], *counts[1])
    return SuccessComparison(
        rates=(first_rate.value, second_rate.value),
        difference=Estimate(
            value=difference,
            low=difference - hypot(first_below, second_above),
            high=difference + hypot(first_above, second_below),
        ),
        p_value=p_value,
        adjusted_p_value=p_value,
    )


def _get_margins(rate: Estimate) -> tuple[float, float]:
    assert rate.low is not None
    assert rate.high is not None
    return rate.value - rate.low, rate.high - rate.value


def compute_fisher_p_value(first_count: int, first_size: int, second_count: int, second_size: int) -> float:
    """Sum the probabilities of the tables with these margins that are at most as likely as this one."""
    # `scipy.stats` takes several times longer to import.
    from scipy.special import gammaln, softmax

    total = first_count + second_count
    counts = np.arange(max(0, total - second_size), min(total, first_size) + 1)
    cells = np.array([counts, first_size - counts, total - counts, second_size - total + counts])
    probabilities = softmax(-gammaln(cells + 1).sum(axis=0))
    observed_probability = probabilities[first_count - counts[0]]
    return min(1.0, float(probabilities[probabilities <= observed_probability * (1 + 1e-7)].sum()))
