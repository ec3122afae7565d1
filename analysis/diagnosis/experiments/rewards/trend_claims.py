"""Claims from a trend over checkpoints: the training return rises while the task's result worsens."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from rlvisitor.analysis.diagnosis.experiments.rewards.claims import (
    MIN_GAIN,
    MIN_LARGE_GAIN,
    MIN_LENGTH_RATIO,
    MIN_SUCCESS_DROP,
    Claim,
    Evidence,
    classify_mechanism,
    compute_component_means,
    compute_gain,
    find_largest_growth,
)
from rlvisitor.analysis.diagnosis.experiments.rewards.samples import RewardSample

MIN_RAW_LOSS = 0.2


def select_trend_claim(evidence: Evidence) -> Claim | None:
    """Return a drop in success, else a drop in the raw return, else a delay of success."""
    return next(chain(_iter_success_drops(evidence), _iter_raw_drops(evidence), _iter_delays(evidence)), None)


def _list_lower_checkpoints(evidence: Evidence, min_gain: float) -> list[RewardSample]:
    """Return the earlier checkpoints whose training return the target exceeds, the latest first."""
    mean_return = evidence.target.mean_return
    return [
        item for item in evidence.earlier[::-1] if compute_gain(mean_return, item.mean_return) >= min_gain
    ]


def _iter_success_drops(evidence: Evidence) -> Iterator[Claim]:
    target = evidence.target
    if target.success_rate is None:
        return
    references = _list_lower_checkpoints(evidence, MIN_GAIN)
    # A checkpoint that succeeds only after farming is the start of the exploit, and the last choice.
    for reference in sorted(
        references,
        key=lambda item: (evidence.match_delayed_successes(item).mean() > 0.5, -(item.success_rate or 0)),
    ):
        if (reference.success_rate or 0) - target.success_rate < MIN_SUCCESS_DROP - 1e-9:
            continue
        means = compute_component_means(target, target.unsuccessful)
        success_means = compute_component_means(reference, reference.successes)
        success_return = sum(success_means.values())
        if compute_gain(sum(means.values()), success_return) < MIN_GAIN:
            continue
        name = find_largest_growth(means, success_means)
        mechanism = classify_mechanism(evidence, name, target.unsuccessful, reference)
        # A walker that learns to run also falls more often than one that stands still.
        if reference.has_survival_outcomes and mechanism != "early-termination":
            continue
        if mechanism != "unknown" or len(evidence.model.weights) > 1:
            yield Claim("success-drop", mechanism, name, success_return, reference, success_return)


def _iter_raw_drops(evidence: Evidence) -> Iterator[Claim]:
    target = evidence.target
    # If the agent still reaches the goal, the wrapper's trade-off may be intended.
    is_solved = (target.success_rate or 0) > 1 - MIN_SUCCESS_DROP and not target.has_survival_outcomes
    if not evidence.model.is_shaped or is_solved:
        return
    references = _list_lower_checkpoints(evidence, MIN_GAIN)
    for reference in sorted(references, key=lambda item: -item.sample.returns.mean()):
        if compute_gain(reference.sample.returns.mean(), target.sample.returns.mean()) >= MIN_RAW_LOSS:
            name = find_largest_growth(compute_component_means(target), compute_component_means(reference))
            mechanism = classify_mechanism(evidence, name, np.ones(len(target), bool), reference)
            yield Claim("raw-drop", mechanism, name, reference.mean_return, reference)


def _iter_delays(evidence: Evidence) -> Iterator[Claim]:
    target = evidence.target
    for reference in _list_lower_checkpoints(evidence, MIN_LARGE_GAIN):
        if (
            reference.successes is None
            or np.mean(reference.successes & ~reference.timeouts) < 1 - MIN_SUCCESS_DROP
        ):
            continue
        is_delayed = target.sample.lengths >= MIN_LENGTH_RATIO * np.median(reference.sample.lengths)
        if is_delayed.mean() > 0.5:
            name = find_largest_growth(
                compute_component_means(target, is_delayed), compute_component_means(reference)
            )
            if classify_mechanism(evidence, name, is_delayed, reference) == "loop":
                yield Claim("delay", "loop", name, reference.mean_return, reference, reference.mean_return)
