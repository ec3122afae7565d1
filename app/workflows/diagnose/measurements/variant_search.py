"""The search for the variants that change an agent's performance: screening, then tests on fresh seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rlvisitor.analysis.diagnosis.experiments.effects import Direction, VariantEffect
from rlvisitor.analysis.diagnosis.experiments.permutation_tests import count_required_pairs
from rlvisitor.analysis.diagnosis.experiments.trial import Variant
from rlvisitor.analysis.diagnosis.stress_curve import Metric
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.measurements.variant_comparison import VariantComparison

DEFAULT_MIN_SIZE = 0.25
DEFAULT_MAX_SEEDS = 40
SCREENING_BUDGET_FRACTION = 0.4
MIN_SCREENING_SEEDS, FIRST_SCREENING_SEEDS, MAX_SCREENING_SEEDS = 2, 4, 10
# A variant is selected for confirmation from this part of `min_size`, since screening is noisy.
SELECTION_FRACTION = 0.6
LOOK_COUNT = 4


def find_effects(
    context: ExperimentContext,
    variants: Sequence[Variant],
    *,
    significance_level: float,
    min_size: float = DEFAULT_MIN_SIZE,
    direction: Direction | Mapping[Variant, Direction] = "both",
    max_seeds: int = DEFAULT_MAX_SEEDS,
    max_confirmed: int = 3,
    baseline: Variant | None = None,
    seconds: float | None = None,
) -> list[VariantEffect]:
    """Return the effect of each of `variants`, in their order. The module `effects` defines sizes.

    All variants are screened on 2 to 10 seeds from 0. The largest effects are then tested in turn on fresh
    seeds, while the budget lasts. An effect without a `p_value` is a screening estimate, for which
    `size_margin` tells what the sample rules out. If episodes are expensive or get stuck, they get a step
    cap: pass `effect.sample.variant` and `effect.example_seed` to `context.store_example`.

    Args:
        significance_level: The maximum probability of confirming any variant that changes nothing.
        min_size: The magnitude of `VariantEffect.size` that confirmation requires.
        direction: The changes to confirm. A variant that a mapping lacks has "both".
        max_seeds: The maximum number of fresh seeds of one variant. About 7 confirm a clear effect.
        max_confirmed: The maximum number of variants that are tested. With 0, they are only screened.
        baseline: By default, `context.baseline`. Another checkpoint's variants need that checkpoint's.
        seconds: The budget on one worker. By default, 30% of `context.seconds_left`.

    Raises:
        VisitorError: If no episode can be played, or the baseline's simulator fails.
    """
    comparison = VariantComparison(context, baseline, seconds)
    directions: dict[Variant, Direction] = {
        variant: direction if isinstance(direction, str) else direction.get(variant, "both")
        for variant in variants
    }
    effects = screen_variants(comparison, directions, min_size)
    sizes = {
        variant: effect.get_directed_size(directions[variant])
        for variant, effect in effects.items()
        if not effect.error
    }
    candidates = [variant for variant, size in sizes.items() if size >= SELECTION_FRACTION * min_size]
    candidates = sorted(candidates, key=lambda variant: -sizes[variant])[:max_confirmed]
    for variant in candidates:
        if variant == candidates[0] or comparison.seconds_left:
            effects[variant] = confirm_effect(
                comparison,
                effects[variant],
                significance_level=significance_level,
                candidate_count=len(candidates),
                min_size=min_size,
                max_seeds=max_seeds,
            )
    return [effects[variant] for variant in variants]


def screen_variants(
    comparison: VariantComparison,
    directions: Mapping[Variant, Direction],
    min_size: float,
    max_seeds: int = MAX_SCREENING_SEEDS,
) -> dict[Variant, VariantEffect]:
    """Measure each variant on a few seeds, and on more unless it is clearly under or over `min_size`."""
    if not (variants := [*directions]):
        return {}
    seconds, variant_count = SCREENING_BUDGET_FRACTION * comparison.seconds_left, len(variants) + 1
    max_episode_count = comparison.count_episodes_within(seconds) // variant_count
    first_count = min(max(max_episode_count, MIN_SCREENING_SEEDS), FIRST_SCREENING_SEEDS)
    step_cap = comparison.select_step_cap(first_count * variant_count, seconds)
    effects = comparison.measure_effects(variants, range(first_count), step_cap)
    unclear_variants = [
        effect.variant
        for effect in effects
        if not effect.error
        and abs(effect.get_directed_size(directions[effect.variant]) - min_size) <= effect.size_margin
    ]
    seed_count = min(max_episode_count * variant_count // (len(unclear_variants) + 1), max_seeds)
    if unclear_variants and seed_count > first_count:
        effects += comparison.measure_effects(unclear_variants, range(seed_count), step_cap)
    return {effect.variant: effect for effect in effects}


def confirm_effect(
    comparison: VariantComparison,
    screened_effect: VariantEffect,
    *,
    significance_level: float,
    candidate_count: int = 1,
    min_size: float = DEFAULT_MIN_SIZE,
    max_seeds: int = DEFAULT_MAX_SEEDS,
    min_size_bound: float = -1,
    size_metric: Metric | None = None,
    keeps_step_cap: bool = False,
) -> VariantEffect:
    """Test the metric and the sign of `screened_effect` on seeds from `MAX_SCREENING_SEEDS`.

    It stops at the first of `LOOK_COUNT` looks that confirms the effect, rules out `min_size`, or exhausts
    the budget. Bonferroni's correction covers the looks and the `candidate_count` variants that are tested.

    Args:
        min_size_bound: The size that must remain after subtracting its margin. It keeps a real but smaller
            effect from passing `min_size` by chance.
        size_metric: The metric in which sizes are measured. By default, the one that changes more.
        keeps_step_cap: Whether to use the screening's step cap, even if the budget suggests a smaller one.

    Returns:
        The effect on the fresh seeds, or `screened_effect` if there was no time for enough of them.
    """
    metric, sign = screened_effect.metric, np.sign(screened_effect.size)
    test_count = candidate_count * LOOK_COUNT
    first_count = count_required_pairs(significance_level / test_count)
    seed_counts = np.geomspace(first_count, max(first_count, max_seeds), LOOK_COUNT).round().astype(int)
    step_cap = comparison.select_step_cap(
        2 * first_count, max(comparison.seconds_left, comparison.seconds / 2)
    )
    if keeps_step_cap:
        step_cap = screened_effect.sample.variant.condition.step_cap
    effect = screened_effect
    for seed_count in sorted({*seed_counts.tolist()}):
        seeds = range(MAX_SCREENING_SEEDS, MAX_SCREENING_SEEDS + seed_count)
        [fresh_effect] = comparison.measure_effects([effect.variant], seeds, step_cap)
        if fresh_effect.error or len(fresh_effect.sample) < first_count:
            return replace(effect, error=fresh_effect.error)
        # A step cap may leave the outcome of a fresh seed unknown.
        metric = "return" if fresh_effect.success_change is None else metric
        p_value = min(1.0, test_count * fresh_effect.compute_p_value(metric, sign > 0))
        size = sign * fresh_effect.get_size(size_metric or fresh_effect.metric)
        margin = fresh_effect.get_size_margin(size_metric or fresh_effect.metric)
        is_confirmed = bool(p_value <= significance_level and size >= max(min_size, min_size_bound + margin))
        effect = replace(fresh_effect, p_value=p_value, is_confirmed=is_confirmed)
        if is_confirmed or size + margin < min_size or not comparison.seconds_left:
            break
    return effect
