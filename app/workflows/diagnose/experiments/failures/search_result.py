"""The result of a failure search."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.diagnosis.experiments.failures.confirmation import (
    MAX_FAILURE_RATE,
    FailureCount,
    RuleTest,
)
from rlvisitor.analysis.diagnosis.experiments.failures.criterion import (
    FailureCriterion,
)
from rlvisitor.analysis.diagnosis.experiments.failures.features import FeatureSpace
from rlvisitor.analysis.diagnosis.experiments.failures.rules import (
    Rule,
)
from rlvisitor.analysis.diagnosis.experiments.trial import Sample, Trial
from rlvisitor.app.workflows.diagnose.experiments.failures.sampling import (
    Reproducibility,
)


class TestedRule(NamedTuple):
    """A rule and its test on episodes that did not select it."""

    rule: Rule
    test: RuleTest


@dataclass(frozen=True)
class SearchResult:
    """The episodes of a search, and the rules that were tested on them."""

    space: FeatureSpace
    sample: Sample
    """The trials on random seeds, followed by those that were selected by their start state."""
    random_count: int
    criterion: FailureCriterion | None
    reproducibility: Reproducibility = "untested"
    start_rule: TestedRule | None = None
    early_rule: TestedRule | None = None
    screened_count: int = 0
    error: str | None = None

    @property
    def is_failure(self) -> Mask:
        if self.criterion is None:
            return np.zeros(len(self.sample), np.bool_)
        return self.criterion.label_failures(self.sample)

    @property
    def random_failures(self) -> FailureCount:
        return FailureCount.from_labels(self.is_failure[: self.random_count])

    @property
    def cause(self) -> TestedRule | None:
        """`start_rule`, if it is strong enough to be a cause."""
        is_cause = self.criterion and self.start_rule and self.start_rule.test.is_strong
        return self.start_rule if is_cause and self.random_failures.rate < MAX_FAILURE_RATE else None

    def list_failed_trials(self) -> list[Trial]:
        """Return the failures, or only those that match the rule of `cause`."""
        is_listed = self.is_failure
        if cause := self.cause:
            is_listed &= cause.rule.select_trials(self.space, self.sample.trials)
        return [self.sample.trials[index] for index in np.flatnonzero(is_listed)]
