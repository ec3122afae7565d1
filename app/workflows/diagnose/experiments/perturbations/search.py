"""The search for breaking points, and the tests of whether one shows exceptional brittleness."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.perturbations.curves import (
    BREAKING_LOSS,
    NEGLIGIBLE_LOSS,
    PerturbationCurve,
    get_cause_loss,
    rank_broken_curves,
    select_cause_metric,
)
from rlvisitor.analysis.diagnosis.experiments.result import CAUSE_SIGNIFICANCE_LEVEL
from rlvisitor.analysis.diagnosis.experiments.trial import Variant
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS
from rlvisitor.app.workflows.diagnose.measurements.variant_comparison import VariantComparison
from rlvisitor.app.workflows.diagnose.measurements.variant_search import (
    MAX_SCREENING_SEEDS,
    confirm_effect,
    screen_variants,
)
from rlvisitor.app.workflows.stress.planning import get_stress_test_error

MAX_CANDIDATES = 3
# The loss that must remain after subtracting its margin: at a mild strength, at one step of delay or repeat,
# which has no milder strength, and where only the comparison with another checkpoint makes it exceptional.
MIN_MILD_LOSS, MIN_ONE_STEP_LOSS, MIN_CHECKPOINT_LOSS = 0.45, 0.6, 0.6


class Brittleness(NamedTuple):
    """A confirmed break at a strength that the agent should tolerate."""

    curve: PerturbationCurve
    strength_index: int
    effect: VariantEffect
    robust_effect: VariantEffect | None = None
    """The gain of another checkpoint at the next strength over the agent. None if the strength is mild."""


def extend_curves(
    comparison: VariantComparison,
    curves: Sequence[PerturbationCurve],
    get_index: Callable[[PerturbationCurve], int | None],
    max_seeds: int = MAX_SCREENING_SEEDS,
) -> bool:
    """Measure each curve at `get_index(curve)`, unless that is None. Return whether any effect was added."""
    points = {
        _get_variant(comparison.baseline, curve, index): (curve, index)
        for curve in curves
        if (index := get_index(curve)) is not None
    }
    effects = screen_variants(comparison, dict.fromkeys(points, "loss"), BREAKING_LOSS, max_seeds)
    measured_effects = [effect for effect in effects.values() if effect.sample.trials or effect.error]
    for effect in measured_effects:
        curve, index = points[effect.variant]
        curve.effects[index] = effect
    return bool(measured_effects)


def find_brittleness(
    comparison: VariantComparison, curves: Sequence[PerturbationCurve]
) -> Brittleness | None:
    """Test the mildest breaking points on fresh seeds, whose results replace the screening estimates."""
    candidates = [
        (curve, index) for curve in rank_broken_curves(curves) if (index := _select_index(curve)) is not None
    ]
    for rank, (curve, index) in enumerate(candidates[:MAX_CANDIDATES]):
        if rank and not comparison.seconds_left:
            break
        robust_effect = None
        min_loss = MIN_ONE_STEP_LOSS if PERTURBATIONS[curve.series.name].is_integer else MIN_MILD_LOSS
        if index >= curve.series.mild_count:
            min_loss = MIN_CHECKPOINT_LOSS
            if not (robust_effect := _find_robust_checkpoint(comparison, curve, index)):
                continue
        effect = curve.effects[index] = _confirm_effect(comparison, curve.effects[index], min_loss)
        if effect.is_confirmed:
            return Brittleness(curve, index, effect, robust_effect)
    return None


def measure_checkpoints(comparison: VariantComparison, brittleness: Brittleness) -> dict[str, VariantEffect]:
    """Return the perturbation's effect by checkpoint, from the last unaffected one to the agent."""
    context, agent_id = comparison.context, comparison.baseline.agent_id
    effects = {agent_id: brittleness.effect}
    for other_id in reversed(_list_checkpoint_ids(comparison, is_earlier=True)):
        other_comparison = VariantComparison(context, comparison.baseline.with_agent(other_id))
        variant = brittleness.effect.variant.with_agent(other_id)
        effect = screen_variants(other_comparison, {variant: "loss"}, BREAKING_LOSS)[variant]
        if effect.error or not effect.sample.trials:
            break
        effects[other_id] = effect
        if not is_affected(effect, brittleness.effect):
            break
    return dict(reversed(effects.items()))


def is_affected(effect: VariantEffect, agent_effect: VariantEffect) -> bool:
    """Return whether the checkpoint of `effect` breaks, and had a part of the agent's performance to lose."""
    if select_cause_metric(effect) == "return" and effect.random_return is not None:
        advantage = effect.baseline_sample.returns.mean() - effect.random_return
        if advantage < NEGLIGIBLE_LOSS * agent_effect.return_scale:
            return False
    return get_cause_loss(effect) >= BREAKING_LOSS


def _select_index(curve: PerturbationCurve) -> int | None:
    """Return the mild strength with the largest loss, or else the moderate one, if it may be a cause."""
    series = curve.series
    losses = {index: get_cause_loss(curve.effects[index]) for index in curve.losses}
    indices = [index for index in losses if index < series.mild_count and losses[index] >= BREAKING_LOSS]
    if indices:
        return max(indices, key=losses.__getitem__)
    return series.moderate_index if losses.get(series.moderate_index, 0) >= MIN_CHECKPOINT_LOSS else None


def _find_robust_checkpoint(
    comparison: VariantComparison, curve: PerturbationCurve, index: int
) -> VariantEffect | None:
    """Confirm that an equally good checkpoint tolerates the strength after `index`, and return its gain."""
    baselines = [comparison.baseline.with_agent(agent_id) for agent_id in _list_checkpoint_ids(comparison)]
    effects = screen_variants(comparison, dict.fromkeys(baselines, "both"), NEGLIGIBLE_LOSS)
    variants = [
        _get_variant(baseline, curve, index + 1) for baseline in baselines if _is_unchanged(effects[baseline])
    ]
    effects = screen_variants(comparison, dict.fromkeys(variants, "loss"), NEGLIGIBLE_LOSS)
    if not (robust_effects := [*filter(_is_unchanged, effects.values())]):
        return None
    variant = max(robust_effects, key=lambda effect: effect.size).variant
    broken_comparison = VariantComparison(comparison.context, curve.effects[index].variant)
    gain = screen_variants(broken_comparison, {variant: "gain"}, BREAKING_LOSS)[variant]
    if gain.size <= 0:
        return None
    # A cause needs this test and that of the break, so the two need no correction for each other.
    gain = _confirm_effect(broken_comparison, gain, MIN_CHECKPOINT_LOSS)
    return gain if gain.is_confirmed else None


def _confirm_effect(
    comparison: VariantComparison, effect: VariantEffect, min_size_bound: float
) -> VariantEffect:
    return confirm_effect(
        comparison,
        effect,
        significance_level=CAUSE_SIGNIFICANCE_LEVEL,
        candidate_count=MAX_CANDIDATES,
        min_size=max(BREAKING_LOSS, min_size_bound),
        min_size_bound=min_size_bound,
        size_metric=select_cause_metric(effect),
    )


def _is_unchanged(effect: VariantEffect) -> bool:
    return bool(effect.sample.trials) and not effect.error and abs(effect.size) < NEGLIGIBLE_LOSS


def _list_checkpoint_ids(comparison: VariantComparison, is_earlier: bool = False) -> list[str]:
    """Return the run's other playable checkpoints in training order: all, or those before the agent."""
    agent_id = comparison.baseline.agent_id
    ids = [agent.id for agent in comparison.context.checkpoints if not get_stress_test_error(agent)]
    return (
        ids[: ids.index(agent_id)] if is_earlier else [other_id for other_id in ids if other_id != agent_id]
    )


def _get_variant(baseline: Variant, curve: PerturbationCurve, index: int) -> Variant:
    return baseline.with_perturbation(curve.series.name, curve.series.strengths[index])
