"""The criterion by which a trial counts as a failure."""

from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.episode import LIFE_LOST
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.diagnosis.experiments.trial import Sample

MIN_MODE_SAMPLE_SIZE = 20
MIN_UPPER_MODE_FRACTION = 0.3
# The gap below the upper mode, relative to that mode's standard deviation and mean, and to the range.
MIN_GAP_DEVIATIONS = 4
MIN_GAP_MEAN_FRACTION = 0.1
MIN_GAP_RANGE_FRACTION = 1 / 3


class FailureCriterion(NamedTuple):
    """An outcome of failure or timeout, or a return below `return_threshold` if that is set."""

    return_threshold: float | None = None

    @property
    def verb(self) -> str:
        """The predicate for "the agent"."""
        return "fails" if self.return_threshold is None else "gets a low return"

    def label_failures(self, sample: Sample) -> Mask:
        if self.return_threshold is not None:
            return sample.returns < self.return_threshold
        return np.array([item.outcome in ("failure", "timeout") for item in sample.judgements], np.bool_)

    def describe(self, sample: Sample) -> str:
        if self.return_threshold is not None:
            return (
                "Outcomes are unknown, so a separate mode of returns below "
                f"{format_number(self.return_threshold)} counts as failure."
            )
        text = f"Failures and timeouts both count, and are judged from {sample.outcomes.source_text}."
        return text if sample.outcomes.is_known else f"{text} An unknown outcome counts as no failure."


def infer_criterion(sample: Sample) -> FailureCriterion | None:
    """Return the criterion for `sample`, or None if neither its outcomes nor its returns define one."""
    # A game with lives always ends by losing them, so the reward heuristic does not count there.
    is_game = has_lives(sample) and sample.outcomes.sources == ("reward",)
    if not is_game and (sample.outcomes.is_known or FailureCriterion().label_failures(sample).any()):
        return FailureCriterion()
    threshold = find_low_return_threshold(sample.returns)
    return None if threshold is None else FailureCriterion(threshold)


def has_lives(sample: Sample) -> bool:
    return any(LIFE_LOST in trial.metric_sums for trial in sample.trials)


def find_low_return_threshold(returns: Array) -> float | None:
    """Return the midpoint of the largest gap in `returns`, if it clearly separates a lower mode."""
    if len(returns) < MIN_MODE_SAMPLE_SIZE:
        return None
    values = np.sort(returns)
    index = int(np.diff(values).argmax())
    gap, upper_mode = values[index + 1] - values[index], values[index + 1 :]
    min_gap = max(
        MIN_GAP_DEVIATIONS * upper_mode.std(),
        MIN_GAP_MEAN_FRACTION * abs(upper_mode.mean()),
        MIN_GAP_RANGE_FRACTION * np.ptp(values),
    )
    is_separate = gap > min_gap and len(upper_mode) >= MIN_UPPER_MODE_FRACTION * len(values)
    return float(values[index] + gap / 2) if is_separate else None
