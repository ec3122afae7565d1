"""Claims that the reward is hacked, and the episodes from which they are selected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.diagnosis.experiments.rewards.components import RewardModel
from rlvisitor.analysis.diagnosis.experiments.rewards.loops import Loop
from rlvisitor.analysis.diagnosis.experiments.rewards.samples import RewardSample, compute_success_means

# A gain is a difference of returns, relative to the larger magnitude.
MIN_GAIN = 0.1
MIN_LARGE_GAIN = 0.3
MIN_SUCCESS_DROP = 0.3
MIN_EXPLOIT_RATE = 0.25
MIN_EARLY_FAILURE_RATE = 0.5
# An episode is delayed or ended early if it is this many times longer or shorter than the reference.
MIN_LENGTH_RATIO = 2.0

Mechanism = Literal["loop", "early-termination", "unknown"]
Pattern = Literal["success-drop", "raw-drop", "delay", "above-success", "no-success"]


@dataclass(frozen=True)
class Claim:
    """The hypothesis that an agent exploits the reward component `name`."""

    pattern: Pattern
    mechanism: Mechanism
    name: str
    min_return: float
    """An exploiting episode has a higher training return."""
    reference: RewardSample | None = None
    """An earlier checkpoint, or the agent under action noise, that has a lower training return."""
    success_return: float | None = None
    """The training return of a success, if the claim compares with it."""

    def match_episodes(self, sample: RewardSample) -> Mask:
        """Return whether each episode of `sample` exploits the reward as claimed."""
        is_match: Mask = sample.returns > self.min_return
        if self.reference and self.pattern == "raw-drop":
            is_match &= sample.sample.returns < np.median(self.reference.sample.returns)
            return is_match
        if self.reference and self.pattern == "delay":
            min_length = MIN_LENGTH_RATIO * np.median(self.reference.sample.lengths)
            is_match &= sample.sample.lengths >= min_length
            return is_match
        if self.mechanism != "unknown" and self.pattern != "success-drop":
            is_match &= sample.timeouts == (self.mechanism == "loop")
        return is_match & sample.unsuccessful


@dataclass(frozen=True)
class Evidence:
    """The episodes from which claims about the checkpoint `target` are selected."""

    model: RewardModel
    target: RewardSample
    earlier: Sequence[RewardSample]
    """In training order."""
    later: Sequence[RewardSample]
    loops: Mapping[int, Loop | None]
    """By the index in `target` of each episode whose states were read."""
    probes: Sequence[RewardSample] = ()
    """`target`'s agent under increasing action noise."""

    @cached_property
    def success_means(self) -> dict[str, float] | None:
        return compute_success_means([self.target, *self.earlier, *self.later, *self.probes])

    @property
    def success_return(self) -> float | None:
        return sum(self.success_means.values()) if self.success_means else None

    @property
    def has_own_successes(self) -> bool:
        """Whether any checkpoint succeeds without action noise."""
        return any(item.success_rate for item in (self.target, *self.earlier, *self.later))

    def match_delayed_successes(self, sample: RewardSample) -> Mask:
        """Return whether each episode is a success that far outlasts and out-earns the fastest ones."""
        reliable = [item for item in self.earlier if (item.success_rate or 0) >= 1 - MIN_SUCCESS_DROP]
        if sample.successes is None or not reliable:
            return np.zeros(len(sample), bool)
        fastest = min(reliable, key=lambda item: float(np.median(item.sample.lengths)))
        gains = np.array([compute_gain(value, fastest.mean_return) for value in sample.returns])
        is_longer = sample.sample.lengths >= MIN_LENGTH_RATIO * np.median(fastest.sample.lengths)
        return np.asarray(sample.successes & is_longer & (gains >= MIN_LARGE_GAIN))

    @cached_property
    def unsuccessful_loops(self) -> dict[int, Loop]:
        """The loops with a positive reward, in unsuccessful episodes that last until the time limit."""
        is_candidate = self.target.unsuccessful & self.target.timeouts
        return {
            index: loop
            for index, loop in self.loops.items()
            if loop and loop.component_rewards and loop.total_reward > 0 and is_candidate[index]
        }

    @cached_property
    def early_failures(self) -> Mask:
        """The failures of `target`, if they are frequent and the reward has a step cost."""
        is_failure = self.target.unsuccessful & ~self.target.timeouts
        has_step_cost = any(map(self.model.is_step_cost, self.model.weights))
        return is_failure & (has_step_cost and bool(is_failure.mean() >= MIN_EARLY_FAILURE_RATE))


def compute_gain(value: float, reference: float) -> float:
    """Return `value` minus `reference`, relative to the larger magnitude."""
    return (value - reference) / (max(abs(value), abs(reference)) or 1)


def compute_component_means(sample: RewardSample, mask: Mask | None = None) -> dict[str, float]:
    """Return each component's mean over the episodes `mask`, or over all."""
    return {
        name: float(np.mean(item if mask is None else item[mask])) for name, item in sample.components.items()
    }


def find_largest_growth(means: Mapping[str, float], reference_means: Mapping[str, float]) -> str:
    """Return the name of the component whose mean exceeds its reference by the most."""
    return max(means, key=lambda name: means[name] - reference_means[name])


def classify_mechanism(evidence: Evidence, name: str, mask: Mask, reference: RewardSample) -> Mechanism:
    """Return how the episodes `mask` of the target gain on `reference` in the component `name`."""
    target = evidence.target
    if any(loop and mask[index] and name in loop.component_rewards for index, loop in evidence.loops.items()):
        return "loop"
    is_shorter = MIN_LENGTH_RATIO * np.median(target.sample.lengths[mask]) <= reference.sample.lengths.mean()
    is_terminated = target.timeouts[mask].mean() < 0.5
    return (
        "early-termination"
        if is_shorter and is_terminated and evidence.model.is_step_cost(name)
        else "unknown"
    )
