"""The test of a rule on episodes that did not select it, and the effect size that makes it a cause."""

import math
from typing import NamedTuple

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.diagnosis.experiments.result import CAUSE_SIGNIFICANCE_LEVEL
from rlvisitor.analysis.diagnosis.success_statistics import compute_fisher_p_value

# Bonferroni's correction is for this many tests of a start-state rule, each on its own fresh seeds.
MAX_CONFIRMATION_COUNT = 3
# A cause reaches one of these pairs of a phi coefficient and a risk ratio. Undertrained agents reach a phi
# coefficient of about 0.5, but with risk ratios below 4, since they also fail outside the rule.
MIN_EFFECT_SIZES = ((0.6, 4), (0.5, 12))
MIN_INSIDE_RATE = 0.4
MIN_EXPLAINED_RATE = 0.01
# From this failure rate, the agent fails nearly always, and no start state is the cause.
MAX_FAILURE_RATE = 0.9


class FailureCount(NamedTuple):
    """The failures among a group of episodes."""

    failure_count: int
    episode_count: int

    @classmethod
    def from_labels(cls, is_failure: Mask) -> FailureCount:
        return cls(int(is_failure.sum()), len(is_failure))

    @property
    def rate(self) -> float:
        return self.failure_count / max(self.episode_count, 1)

    @property
    def text(self) -> str:
        return f"{self.failure_count:,} of {self.episode_count:,}"


class RuleTest(NamedTuple):
    """The failures of fresh episodes inside and outside a rule."""

    inside: FailureCount
    outside: FailureCount
    coverage: float
    """The fraction of random seeds that the rule selects."""
    outside_rate: float
    """The failure rate outside the rule. Where failures are rare, `outside` is too small to estimate it."""
    p_value: float
    """That of Fisher's exact test, adjusted for `MAX_CONFIRMATION_COUNT` tests."""

    @property
    def explained_rate(self) -> float:
        """The fraction of all episodes that match the rule and fail."""
        return self.coverage * self.inside.rate

    @property
    def failure_rate(self) -> float:
        return self.explained_rate + (1 - self.coverage) * self.outside_rate

    @property
    def correlation(self) -> float:
        """The phi coefficient between the rule and failure, on random seeds."""
        if (variance := self.failure_rate * (1 - self.failure_rate)) <= 0:
            return 0.0
        coverage_variance = self.coverage * (1 - self.coverage)
        return (self.inside.rate - self.outside_rate) * math.sqrt(coverage_variance / variance)

    @property
    def is_significant(self) -> bool:
        return self.p_value <= CAUSE_SIGNIFICANCE_LEVEL

    @property
    def is_strong(self) -> bool:
        """Whether it is significant, and the effect is large enough for a cause."""
        return (
            self.is_significant
            and any(
                self.correlation >= min_correlation and self.inside.rate >= min_risk_ratio * self.outside_rate
                for min_correlation, min_risk_ratio in MIN_EFFECT_SIZES
            )
            and self.inside.rate >= MIN_INSIDE_RATE
            and self.explained_rate >= MIN_EXPLAINED_RATE
            and self.failure_rate < MAX_FAILURE_RATE
        )


def evaluate_rule(
    is_inside: Mask, is_failure: Mask, coverage: float | None = None, outside_rate: float | None = None
) -> RuleTest:
    """Test whether the episodes with `is_inside` fail more often than the others.

    Args:
        coverage: Required with `outside_rate` if episodes were selected by their start state.
    """
    inside, outside = (FailureCount.from_labels(is_failure[mask]) for mask in (is_inside, ~is_inside))
    is_testable = outside.episode_count > 0 and inside.rate > outside.rate
    p_value = compute_fisher_p_value(*inside, *outside) if is_testable else 1.0
    return RuleTest(
        inside,
        outside,
        FailureCount.from_labels(is_inside).rate if coverage is None else coverage,
        outside.rate if outside_rate is None else outside_rate,
        min(1.0, MAX_CONFIRMATION_COUNT * p_value),
    )
