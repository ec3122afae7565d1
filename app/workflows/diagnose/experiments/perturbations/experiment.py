"""The order of the experiment's measurements: those that can show a cause come first."""

from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.perturbations.curves import (
    BREAKING_LOSS,
    NEGLIGIBLE_LOSS,
    PerturbationCurve,
)
from rlvisitor.analysis.diagnosis.experiments.trial import Sample
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.perturbations.planning import plan_series
from rlvisitor.app.workflows.diagnose.experiments.perturbations.reporting import (
    NAME,
    describe_brittleness,
    list_details,
    summarise_curves,
)
from rlvisitor.app.workflows.diagnose.experiments.perturbations.search import (
    extend_curves,
    find_brittleness,
    measure_checkpoints,
)
from rlvisitor.app.workflows.diagnose.measurements.variant_comparison import VariantComparison
from rlvisitor.app.workflows.diagnose.measurements.variant_search import (
    FIRST_SCREENING_SEEDS,
    MAX_SCREENING_SEEDS,
    screen_variants,
)
from rlvisitor.app.workflows.diagnose.registry import create_result

# Only an agent that succeeds this often can have a cause. A weaker one has a more basic problem.
MIN_SUCCESS_RATE = 0.5
# The part of the budget that the unperturbed sample may take.
BASELINE_BUDGET_FRACTION = 0.1


def run_experiment(context: ExperimentContext) -> None:
    """Find the breaking point of each perturbation that fits, and report a cause if one is exceptional."""
    comparison = VariantComparison(context)
    random_effect = _measure_random_policy(comparison)
    is_competent = _is_competent(_sample_baseline(comparison))
    if random_effect and random_effect.sample.trials and -random_effect.size < BREAKING_LOSS:
        means = (
            format_number(item.returns.mean())
            for item in (random_effect.baseline_sample, random_effect.sample)
        )
        sentence = "The agent has no performance to lose: its return is {}, and that of random actions {}."
        context.report_result(create_result(NAME, "untested", sentence.format(*means)))
        return
    all_series, fit_errors = plan_series(context, random_effect.sample.trials if random_effect else ())
    curves = [*map(PerturbationCurve, all_series)]
    extend_curves(comparison, curves, lambda curve: curve.series.moderate_index)

    def get_milder_index(curve: PerturbationCurve) -> int | None:
        return curve.get_milder_index(NEGLIGIBLE_LOSS if comparison.seconds_left else BREAKING_LOSS)

    while extend_curves(comparison, curves, get_milder_index):
        pass
    checkpoint_effects = {}
    if brittleness := find_brittleness(comparison, curves) if is_competent else None:
        context.report_result(
            describe_brittleness(context, brittleness, {}, list_details(curves, fit_errors))
        )
        checkpoint_effects = measure_checkpoints(comparison, brittleness)
    while comparison.seconds_left and extend_curves(
        comparison, curves, lambda curve: curve.stronger_index, FIRST_SCREENING_SEEDS
    ):
        pass
    details = list_details(curves, fit_errors)
    if not is_competent:
        details += ("The agent fails most episodes unperturbed, so no breaking point counts as a cause.",)
    context.report_result(
        describe_brittleness(context, brittleness, checkpoint_effects, details)
        if brittleness
        else summarise_curves(context, curves, details)
    )


def _measure_random_policy(comparison: VariantComparison) -> VariantEffect | None:
    if comparison.context.agent.spec.uses_action_masks:
        return None
    variant = comparison.baseline.with_random_actions()
    effect = screen_variants(comparison, {variant: "loss"}, BREAKING_LOSS)[variant]
    return None if effect.error else effect


def _sample_baseline(comparison: VariantComparison) -> Sample:
    context = comparison.context
    if comparison.count_episodes_within(BASELINE_BUDGET_FRACTION * comparison.seconds) < MAX_SCREENING_SEEDS:
        return context.read_stored_sample(context.baseline)
    return context.play_variant(context.baseline, range(MAX_SCREENING_SEEDS))


def _is_competent(sample: Sample) -> bool:
    """Return False if the agent is known to fail. By the reward heuristic, every game with lives is lost."""
    is_inferred = any(judgement.source == "reward" for judgement in sample.judgements)
    return sample.successes is None or is_inferred or bool(sample.successes.mean() >= MIN_SUCCESS_RATE)
