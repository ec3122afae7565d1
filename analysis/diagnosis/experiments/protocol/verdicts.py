"""The rules by which the effect of a changed setting is a cause."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from rlvisitor.analysis.core.log_comparison import GAP_FRACTION, compute_log_tolerance
from rlvisitor.analysis.core.run_log import LoggedReturn
from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.protocol.candidates import (
    ACTION_SELECTION,
    TIME_LIMIT,
    Candidate,
)
from rlvisitor.analysis.diagnosis.experiments.trial import Sample
from rlvisitor.analysis.diagnosis.stress_curve import Metric

# The sizes, as `VariantEffect.size` defines them, from which an effect is listed or can be a cause.
MIN_LISTED_SIZE = 0.25
MIN_LOGGED_GAIN, MIN_GAIN, MIN_SPECULATIVE_GAIN = 0.3, 0.5, 0.75
MIN_CLOSING_GAIN = 0.15
MIN_COLLAPSE, MIN_SAMPLING_COLLAPSE = 0.75, 0.9
# The logs support a gain if they exceed the baseline by this part of it.
MIN_LOGGED_FRACTION = 0.25
# A change makes the task easier if random actions get this part of the agent's gain, or last this
# many times as long.
MAX_RANDOM_GAIN_FRACTION, MAX_RANDOM_LENGTH_RATIO = 0.5, 2
# A policy is competent with this much more success than random actions, or with a return that exceeds theirs
# by either pair of (their standard deviations, a part of the larger magnitude).
MIN_COMPETENT_SUCCESS = 0.3
COMPETENT_RETURN_MARGINS = ((1.5, 2 / 3), (4, 0.25))
# This many of those standard deviations suffice for a change that closes the gap to the logs.
MIN_LOGGED_STDS = 2
MIN_RELIABLE_SUCCESS_RATE = 0.8
# Changes in return within this part of the largest are tied, and the likelier setting is named.
TIE_FRACTION = 0.15


@dataclass(frozen=True)
class TimeLimitEffect(VariantEffect):
    """The effect of another time limit, where a gain in success outweighs any change in return."""

    @classmethod
    def from_effect(cls, effect: VariantEffect) -> Self:
        return cls(**{field.name: getattr(effect, field.name) for field in fields(effect)})

    @property
    def metric(self) -> Metric:
        return "success" if (self.success_change or 0) > 0 else "return"


@dataclass(frozen=True)
class LogReference:
    """The logged return, and the mean return of the baseline's full episodes."""

    logged: LoggedReturn
    baseline_return: float

    @property
    def shortfall(self) -> float:
        return self.logged.low - self.baseline_return

    @property
    def has_gap(self) -> bool:
        return self.shortfall > GAP_FRACTION * abs(self.logged.low)

    def supports_gain(self, effect: VariantEffect) -> bool:
        """Return whether training's return suggests that the agent can do as well as `effect` shows."""
        return self.has_gap and self.shortfall >= MIN_LOGGED_FRACTION * effect.return_change

    def is_reached(self, effect: VariantEffect) -> bool:
        """Return whether the variant's return is that of the logs or more, and nearer to it than before."""
        tolerance = compute_log_tolerance(self.logged, len(effect.sample))
        return float(effect.sample.returns.mean()) >= self.logged.low - min(tolerance, self.shortfall / 2)

    def is_gap_closed(self, effect: VariantEffect) -> bool:
        return self.supports_gain(effect) and self.is_reached(effect)


def get_required_size(candidate: Candidate, effect: VariantEffect, logs: LogReference | None) -> float | None:
    """Return the magnitude from which `effect` can be a cause, or None if no magnitude makes it one."""
    if effect.error or not effect.sample.trials or not effect.size:
        return None
    if effect.size < 0:
        return _get_required_loss(candidate, effect, logs)
    if candidate.changes_time_limit:
        return _get_required_time_limit_gain(candidate, effect, logs)
    # Under a step cap, a larger action repeat plays more of the episode.
    if effect.is_shortened and candidate.changes_action_repeat and _is_increase(candidate):
        return None
    # The gap to the logs is itself the measure of what matters.
    is_plausible = not candidate.is_speculative and effect.return_size >= MIN_CLOSING_GAIN
    if is_plausible and logs and logs.is_gap_closed(effect):
        return MIN_CLOSING_GAIN
    if effect.return_size < MIN_LISTED_SIZE and effect.size < MIN_SPECULATIVE_GAIN:
        return None
    if candidate.name == ACTION_SELECTION:
        return MIN_GAIN
    if logs is None:
        return MIN_SPECULATIVE_GAIN if candidate.is_speculative else MIN_GAIN
    if not logs.supports_gain(effect):
        return None
    if candidate.is_speculative:
        if logs.is_reached(effect):
            return MIN_GAIN
        # Estimated statistics are approximate, but an easier task helps any agent a little.
        return None if candidate.changes_task else MIN_SPECULATIVE_GAIN
    return MIN_LOGGED_GAIN


def find_rejection_reason(
    candidate: Candidate,
    effect: VariantEffect,
    logs: LogReference | None,
    random_samples: tuple[Sample, Sample] | None,
) -> str | None:
    """Return why an effect of the required size is no cause, as a clause. None if it is one.

    Args:
        random_samples: Random actions in the baseline's condition and in the candidate's, if they are legal.
    """
    if effect.size < 0:
        if random_samples and not is_competent(effect.baseline_sample, random_samples[0]):
            return "the agent is little better than random actions without the change"
        return None
    explains_gap = logs is not None and logs.is_gap_closed(effect)
    if random_samples is None:
        return None if explains_gap or effect.metric == "success" else "there is no reference for its return"
    random_before, random_after = random_samples
    # A wrapper changes only what the agent observes and executes, and not the task or its raw reward.
    if candidate.changes_task and not (candidate.changes_time_limit or candidate.changes_wrapper):
        random_gain = float(random_after.returns.mean() - random_before.returns.mean())
        if (
            random_gain
            and _has_same_trajectories(effect)
            and is_competent(effect.baseline_sample, random_before)
        ):
            return "it changes only the reward, and not the agent's behaviour"
        if random_gain >= MAX_RANDOM_GAIN_FRACTION * abs(effect.return_change) > 0 and not explains_gap:
            return "it makes the task easier for random actions too"
        length_ratio = random_after.lengths.mean() / random_before.lengths.mean()
        if candidate.is_speculative and length_ratio >= MAX_RANDOM_LENGTH_RATIO:
            return "it lengthens the episodes of random actions too"
    if is_competent(effect.sample, random_after) or _restores_success(effect):
        return None
    # The logs of an undertrained agent are reached by any change that makes its actions more random.
    margin = effect.sample.returns.mean() - random_after.returns.mean()
    if (
        explains_gap
        and candidate.name != ACTION_SELECTION
        and margin > MIN_LOGGED_STDS * random_after.returns.std()
    ):
        return None
    return "the agent is then still little better than random actions"


def is_competent(sample: Sample, random_sample: Sample) -> bool:
    """Return whether `sample` is far better than `random_sample`, which has random actions."""
    if (
        sample.successes is not None
        and random_sample.successes is not None
        and sample.successes.mean() - random_sample.successes.mean() >= MIN_COMPETENT_SUCCESS
    ):
        return True
    means = float(sample.returns.mean()), float(random_sample.returns.mean())
    margin, magnitude = means[0] - means[1], max(map(abs, means))
    return any(
        margin > max(std_count * float(random_sample.returns.std()), fraction * magnitude)
        for std_count, fraction in COMPETENT_RETURN_MARGINS
    )


def rank_effects(pairs: Sequence[tuple[Candidate, VariantEffect]]) -> list[tuple[Candidate, VariantEffect]]:
    """Order gains before losses, by the change in return. Ties are ordered by likelihood."""
    remaining_pairs = sorted(pairs, key=lambda pair: (pair[0].is_speculative, pair[0].priority))
    ranked_pairs = []
    while remaining_pairs:
        has_gain = any(effect.size > 0 for _, effect in remaining_pairs)
        changes = {
            index: max(0.0, effect.return_change) if has_gain else -effect.return_change
            for index, (_, effect) in enumerate(remaining_pairs)
            if effect.size > 0 or not has_gain
        }
        largest_change = max(changes.values())
        min_change = largest_change - TIE_FRACTION * abs(largest_change)
        index = next((index for index, change in changes.items() if change >= min_change), min(changes))
        ranked_pairs.append(remaining_pairs.pop(index))
    return ranked_pairs


def _get_required_loss(
    candidate: Candidate, effect: VariantEffect, logs: LogReference | None
) -> float | None:
    outcomes = effect.baseline_sample.outcomes
    # The reward heuristic takes the end of a game, or of a fixed horizon, for a failure.
    success_rate = None if "reward" in outcomes.sources else outcomes.success_rate
    is_unreliable = success_rate is not None and success_rate < MIN_RELIABLE_SUCCESS_RATE
    # A success rate can collapse while the return barely changes.
    if not candidate.is_harmless or is_unreliable or effect.return_size > -MIN_GAIN:
        return None
    if candidate.name != ACTION_SELECTION or candidate.value:
        return MIN_COLLAPSE
    # Early in training, a policy's mode is much better than its samples, as its training episodes show.
    if logs and logs.logged.is_from_training and logs.shortfall < effect.return_change / 2:
        return None
    return MIN_SAMPLING_COLLAPSE if effect.return_size <= -MIN_SAMPLING_COLLAPSE else None


def _get_required_time_limit_gain(
    candidate: Candidate, effect: VariantEffect, logs: LogReference | None
) -> float | None:
    """The return changes trivially, so it counts only if it then agrees with the logs."""
    if effect.metric == "return":
        # Some multiple of the limit reaches any logged return, so a guessed limit proves nothing.
        if candidate.is_speculative or not (logs and logs.is_gap_closed(effect)):
            return None
        tolerance = compute_log_tolerance(logs.logged, len(effect.sample))
        is_above_logs = effect.sample.returns.mean() > logs.logged.high + tolerance
        return None if is_above_logs and not logs.logged.may_be_beaten else MIN_LOGGED_GAIN
    # A shorter limit is easier to survive.
    if effect.sample.lengths.mean() <= effect.baseline_sample.lengths.mean():
        return None
    if logs and logs.has_gap:
        return MIN_GAIN
    # With a cost per step, the logs of a longer limit are below the baseline.
    if logs and abs(logs.shortfall) <= abs(logs.shortfall - effect.return_change):
        return None
    return MIN_GAIN if candidate.name == TIME_LIMIT and not candidate.is_speculative else MIN_SPECULATIVE_GAIN


def _restores_success(effect: VariantEffect) -> bool:
    """Return whether the change makes the agent succeed reliably, which random actions may do as well."""
    outcomes = effect.sample.outcomes
    is_reliable = (
        "reward" not in outcomes.sources and (outcomes.success_rate or 0) >= MIN_RELIABLE_SUCCESS_RATE
    )
    return is_reliable and (effect.success_change or 0) >= MIN_GAIN


def _is_increase(candidate: Candidate) -> bool:
    values = candidate.old_value, candidate.value
    return all(isinstance(value, int | float) for value in values) and values[1] > values[0]


def _has_same_trajectories(effect: VariantEffect) -> bool:
    return all(
        before.info.length == after.info.length and np.array_equal(before.final_state, after.final_state)
        for before, after in zip(effect.baseline_sample.trials, effect.sample.trials, strict=True)
    )
