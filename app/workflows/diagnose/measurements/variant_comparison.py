"""Paired episodes of variants and a baseline, within a budget of worker time."""

from collections.abc import Sequence
from functools import cached_property
from math import ceil, floor, log2

import numpy as np

from rlvisitor.analysis.core.episode import DEFAULT_STEP_CAP
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.trial import Sample, Variant
from rlvisitor.app.workflows.diagnose.context import ExperimentContext

# The default budget on one worker, as a part of the diagnosis's remaining time.
BUDGET_FRACTION = 0.3
PILOT_SEED_COUNT = 2
RANDOM_SEED_COUNT = 3
# Step caps are multiples of this, so that experiments share their trials.
MIN_STEP_CAP = 250
# A step cap shortens typical episodes only if it saves at least this factor. Otherwise, it only stops those
# that are this much longer than the pilot's.
LENGTH_FACTOR = 2
# An episode that takes under this part of the budget is not shortened, since a failure may come late.
CHEAP_EPISODE_FRACTION = 0.03


class VariantComparison:
    """Measures effects without testing them. `find_effects` and `confirm_effect` test them.

    Args:
        baseline: By default, `context.baseline`.
        seconds: The budget on one worker. It selects step caps and sample sizes, and is no hard limit.
    """

    def __init__(
        self, context: ExperimentContext, baseline: Variant | None = None, seconds: float | None = None
    ) -> None:
        self.context = context
        self.baseline = baseline or context.baseline
        self.seconds = BUDGET_FRACTION * context.seconds_left if seconds is None else seconds
        self._seeds_by_variant: dict[Variant, set[int | None]] = {}

    @property
    def seconds_left(self) -> float:
        """The unused part of `seconds`. The baseline's full episodes are shared, and are not counted."""
        used_seconds = sum(
            len(seeds) * (self.context.get_episode_seconds(variant) or 0)
            for variant, seeds in self._seeds_by_variant.items()
            if variant != self.context.baseline
        )
        return max(0.0, self.seconds - used_seconds) if self.context.seconds_left else 0.0

    @cached_property
    def pilot_sample(self) -> Sample:
        """The baseline's first full episodes, which are usually stored."""
        return self._play_baseline_variant(self.baseline, range(PILOT_SEED_COUNT))

    @cached_property
    def typical_length(self) -> float:
        return float(np.median(self.pilot_sample.lengths)) if self.pilot_sample.trials else MIN_STEP_CAP

    @cached_property
    def step_seconds(self) -> float:
        """The time of one step on one worker, including a part of the time to create the simulator."""
        if self.pilot_sample.trials and (seconds := self.context.get_episode_seconds(self.baseline)):
            return seconds / float(self.pilot_sample.lengths.mean())
        sample = self.play_baseline(range(PILOT_SEED_COUNT), MIN_STEP_CAP)
        seconds = self.context.get_episode_seconds(sample.variant)
        return seconds / float(sample.lengths.mean()) if seconds and sample.trials else 1e-4

    def count_episodes_within(self, seconds: float) -> int:
        """Return how many of the baseline's full episodes take `seconds`."""
        return int(seconds / self.step_seconds / self.typical_length)

    def select_step_cap(self, episode_count: int, seconds: float) -> int | None:
        """Return a cap under which `episode_count` episodes take about `seconds`, or None for no cap."""
        max_step_count = max(MIN_STEP_CAP, seconds / episode_count / self.step_seconds)
        step_cap = _round_step_cap(max_step_count)
        is_cheap = self.count_episodes_within(CHEAP_EPISODE_FRACTION * self.seconds) > 0
        if (
            is_cheap
            or LENGTH_FACTOR * max_step_count > self.typical_length
            or not self._has_early_rewards(step_cap)
        ):
            step_cap = max(step_cap, MIN_STEP_CAP * ceil(LENGTH_FACTOR * self.typical_length / MIN_STEP_CAP))
        step_limit = self.pilot_sample.trials[0].info.step_limit if self.pilot_sample.trials else None
        return step_cap if step_cap < min(step_limit or DEFAULT_STEP_CAP, DEFAULT_STEP_CAP) else None

    def measure_effects(
        self, variants: Sequence[Variant], seeds: Sequence[int], step_cap: int | None
    ) -> list[VariantEffect]:
        """Return the effect of each of `variants` on `seeds`, or on a prefix once the time is up.

        Raises:
            VisitorError: If the baseline's simulator fails.
        """
        random_return = self.measure_random_return(step_cap)
        self.play_baseline(seeds, step_cap)
        # The baseline's cached trials are requested again, so that one judge decides all outcomes.
        capped_variants = [_cap_steps(variant, step_cap) for variant in (self.baseline, *variants)]
        baseline_sample, *samples = self._play_variants(capped_variants, seeds)
        effects = []
        for variant, sample in zip(variants, samples, strict=True):
            indices = range(min(len(sample), len(baseline_sample)))
            before, after = baseline_sample.take(indices), sample.take(indices)
            is_shortened = step_cap is not None and any(trial.info.capped for trial in before.trials)
            effects.append(VariantEffect(variant, before, after, random_return, sample.error, is_shortened))
        return effects

    def play_baseline(self, seeds: Sequence[int], step_cap: int | None) -> Sample:
        return self._play_baseline_variant(_cap_steps(self.baseline, step_cap), seeds)

    def measure_random_return(self, step_cap: int | None) -> float | None:
        """Return the mean return of uniformly random actions, or None if they are illegal or fail."""
        if self.context.agent.spec.uses_action_masks:
            return None
        # The policy has no influence, so all checkpoints share the trials.
        variant = self.baseline.with_agent(self.context.baseline.agent_id).with_random_actions()
        [sample] = self._play_variants([_cap_steps(variant, step_cap)], range(RANDOM_SEED_COUNT))
        return float(sample.returns.mean()) if sample.trials and not sample.error else None

    def _has_early_rewards(self, step_cap: int) -> bool:
        """Return whether the first `step_cap` steps distinguish the baseline from random actions."""
        sample = self.play_baseline(range(PILOT_SEED_COUNT), step_cap)
        return bool((sample.returns != (self.measure_random_return(step_cap) or 0)).any())

    def _play_baseline_variant(self, variant: Variant, seeds: Sequence[int]) -> Sample:
        [sample] = self._play_variants([variant], seeds)
        if sample.error:
            raise VisitorError(sample.error)
        return sample

    def _play_variants(self, variants: Sequence[Variant], seeds: Sequence[int]) -> list[Sample]:
        samples = self.context.play_variants(variants, seeds)
        for sample in samples:
            self._seeds_by_variant.setdefault(sample.variant, set()).update(sample.seeds)
        return samples


def _cap_steps(variant: Variant, step_cap: int | None) -> Variant:
    own_cap = variant.condition.step_cap
    return variant.with_settings(step_cap=min(step_cap, own_cap or step_cap)) if step_cap else variant


def _round_step_cap(step_count: float) -> int:
    return MIN_STEP_CAP << max(0, floor(log2(step_count / MIN_STEP_CAP)))
