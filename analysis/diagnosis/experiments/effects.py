"""The effect of a variant on an agent's performance, on a scale that is comparable across tasks.

A size is from -1 to 1. It is the larger in magnitude of the change in the success rate, and the change in the
mean return divided by the range of three means: the baseline's, the variant's and a random policy's. So -1
means that the variant is no better than random actions, and 1 that only the variant is better. The size does
not depend on the sign of the returns. The divisor is at least the standard deviation of the baseline's
returns and a tenth of the means' magnitude, so that noise around the random policy's return is no effect.
"""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import Literal

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.formatting import format_number, format_percent
from rlvisitor.analysis.diagnosis.experiments.permutation_tests import compute_increase_p_value
from rlvisitor.analysis.diagnosis.experiments.trial import Sample, Variant
from rlvisitor.analysis.diagnosis.stress_curve import Metric

MIN_SCALE_FRACTION = 0.1
MARGIN_STANDARD_ERRORS = 2

Direction = Literal["loss", "gain", "both"]


@dataclass(frozen=True)
class VariantEffect:
    """A variant against a baseline on the same seeds. Without any pair, all changes are 0."""

    variant: Variant
    """As requested. `sample.variant` has the step cap with which it was played."""
    baseline_sample: Sample
    sample: Sample
    """On the fresh seeds if the variant was selected for confirmation, else on the screening seeds."""
    random_return: float | None = None
    """The mean return of random actions under the same step cap. If None, 0 stands for it."""
    error: str | None = None
    """How the simulator crashed or hung. The samples are then biased, and the effect is not confirmed."""
    is_shortened: bool = False
    """Whether the step cap cut off the baseline's episodes, so that returns are those of the first steps."""
    p_value: float | None = None
    """Adjusted for all candidates and looks. None unless the samples are on fresh seeds."""
    is_confirmed: bool = False
    """Whether the change is significant, and at least the minimum size, on fresh seeds."""

    @property
    def return_change(self) -> float:
        """The variant's mean return minus the baseline's."""
        return float(self._get_differences("return").mean()) if self.sample.trials else 0.0

    @property
    def success_change(self) -> float | None:
        """The variant's success rate minus the baseline's. None if any outcome is unknown."""
        if self.sample.successes is None or self.baseline_sample.successes is None:
            return None
        return float(self._get_differences("success").mean())

    @cached_property
    def return_scale(self) -> float:
        """The change in return that has the size 1."""
        if not self.sample.trials:
            return 1.0
        means = np.array([self.baseline_sample.returns.mean(), self.sample.returns.mean()])
        mean_range = np.ptp(np.append(means, self.random_return or 0))
        min_scale = max(self.baseline_sample.returns.std(), MIN_SCALE_FRACTION * np.abs(means).max())
        return float(max(mean_range, min_scale)) or 1.0

    @property
    def return_size(self) -> float:
        return self.return_change / self.return_scale

    @property
    def metric(self) -> Metric:
        """The metric that determines `size`."""
        return "success" if abs(self.success_change or 0) > abs(self.return_size) else "return"

    @property
    def size(self) -> float:
        """From -1 to 1, and negative for a loss."""
        return self.get_size(self.metric)

    @property
    def size_margin(self) -> float:
        """Two standard errors of `size`, and at least the change that one more seed of size 1 would make."""
        return self.get_size_margin(self.metric)

    @property
    def is_identical(self) -> bool:
        """Whether each seed has the same return and length in both samples."""
        return bool(self.sample.trials) and all(
            np.array_equal(getattr(self.sample, key), getattr(self.baseline_sample, key))
            for key in ("returns", "lengths")
        )

    @property
    def example_seed(self) -> int | None:
        """The seed with the median change among those that changed at least as much as the mean."""
        if not self.sample.trials:
            return None
        changes = self._get_differences(self.metric) * (-1 if self.size < 0 else 1)
        indices = [
            int(index) for index in np.argsort(changes) if changes[index] >= min(changes.mean(), max(changes))
        ]
        return self.sample.seeds[indices[len(indices) // 2]]

    def get_size(self, metric: Metric) -> float:
        return self.return_size if metric == "return" else self.success_change or 0.0

    def get_size_margin(self, metric: Metric) -> float:
        if (count := len(self.sample)) < 2 or (metric == "success" and self.success_change is None):
            return 1.0
        scale = self.return_scale if metric == "return" else 1
        standard_error = float(self._get_differences(metric).std(ddof=1)) / scale / sqrt(count)
        return max(MARGIN_STANDARD_ERRORS * standard_error, 1 / (count + 1))

    def get_directed_size(self, direction: Direction) -> float:
        """Return `size`, with a positive sign if it is in `direction`."""
        return {"loss": -self.size, "gain": self.size, "both": abs(self.size)}[direction]

    def compute_p_value(self, metric: Metric, is_gain: bool) -> float:
        """Return the unadjusted one-sided p-value of a gain or a loss in `metric`."""
        if not self.sample.trials or (metric == "success" and self.success_change is None):
            return 1.0
        before, after = self._get_values(metric)
        return compute_increase_p_value(before, after) if is_gain else compute_increase_p_value(after, before)

    def describe_change(self) -> str:
        """Return a clause such as "success falls from 100% to 20% and return falls from 500 to 130"."""
        if not self.sample.trials:
            return "no episode has finished"
        clauses = []
        metrics: tuple[Metric, ...] = ("success", "return") if self.success_change else ("return",)
        for metric in metrics:
            before, after = (float(values.mean()) for values in self._get_values(metric))
            before_text, after_text = map(
                format_percent if metric == "success" else format_number, (before, after)
            )
            name = (
                f"return in the first {self.sample.variant.condition.step_cap:,} steps"
                if (metric == "return" and self.is_shortened)
                else metric
            )
            clauses.append(
                f"{name} stays at {before_text}"
                if before_text == after_text
                else f"{name} {'falls' if after < before else 'rises'} from {before_text} to {after_text}"
            )
        return " and ".join(clauses)

    def _get_values(self, metric: Metric) -> tuple[Array, Array]:
        before, after = (
            np.asarray(sample.returns if metric == "return" else sample.successes, np.float64)
            for sample in (self.baseline_sample, self.sample)
        )
        return before, after

    def _get_differences(self, metric: Metric) -> Array:
        before, after = self._get_values(metric)
        return np.asarray(after - before)
