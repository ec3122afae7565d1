"""The results of the experiment `perturbations`."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Marker, Series
from rlvisitor.analysis.diagnosis.experiments.commands import list_condition_options
from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.perturbations.curves import (
    BREAKING_LOSS,
    NEGLIGIBLE_LOSS,
    PerturbationCurve,
    build_summary_chart,
    get_cause_loss,
    rank_broken_curves,
)
from rlvisitor.analysis.diagnosis.experiments.result import ExperimentResult, Status
from rlvisitor.analysis.diagnosis.finding import Cause, Finding, StepRange
from rlvisitor.analysis.diagnosis.return_statistics import estimate_mean
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS, get_unit
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.perturbations.search import Brittleness, is_affected
from rlvisitor.app.workflows.diagnose.registry import create_result

NAME = "perturbations"
MAX_LISTED_BREAKS = 3
_DELAY_REMEDY = "Train with random delays, and give the policy its latest actions."
_PHYSICS_REMEDY = "Randomise this parameter in training."
REMEDIES = {
    "observation-noise": "Train with observation noise, and look for a feature that the policy or its "
    "normaliser amplifies.",
    "observation-dropout": "Train with dropped observations, or hold the previous value of a missing one.",
    "observation-delay": _DELAY_REMEDY,
    "action-delay": _DELAY_REMEDY,
    "action-repeat": "Train with sticky actions, or penalise changes of the action.",
    "action-noise": "Train with action noise or varied start states, so that the policy learns to recover.",
    "mass-scale": _PHYSICS_REMEDY,
    "friction-scale": _PHYSICS_REMEDY,
    "image-occlusion": "Augment the training images with random cutouts.",
    "image-brightness": "Augment the training images with brightness jitter.",
}


def list_details(curves: Sequence[PerturbationCurve], fit_errors: Mapping[str, str]) -> tuple[str, ...]:
    """Return a line for each curve, and for each reason why perturbations do not fit."""
    names_by_reason = defaultdict(list)
    for name, reason in fit_errors.items():
        names_by_reason[reason].append(name)
    return (
        *(curve.describe() for curve in curves),
        *(f"Not tested: {', '.join(names)}, because {reason}." for reason, names in names_by_reason.items()),
    )


def summarise_curves(
    context: ExperimentContext, curves: Sequence[PerturbationCurve], details: Sequence[str]
) -> ExperimentResult:
    """Return the result for an agent without a cause."""
    effects = [curve.effects.get(curve.series.moderate_index) for curve in curves]
    measured_effects = [effect for effect in effects if effect and not effect.error]
    broken_curves = rank_broken_curves(curves)
    weak_points = [
        curve.format_point(index)
        for curve in broken_curves
        if (index := curve.breaking_index) is not None
        and index <= curve.series.moderate_index
        and curve.losses[index] - curve.effects[index].size_margin >= NEGLIGIBLE_LOSS
    ]
    failed_names = [
        *dict.fromkeys(curve.series.name for curve in curves if len(curve.losses) < len(curve.effects))
    ]
    unresolved_count = len(curves) - sum(
        effect.size_margin - effect.size < BREAKING_LOSS and not effect.is_shortened
        for effect in measured_effects
    )
    status: Status
    if weak_points:
        status = "noted"
        sentence = (
            f"The agent loses over half of its performance at {', '.join(weak_points[:MAX_LISTED_BREAKS])}, "
            "but no test shows it to be exceptionally brittle."
        )
    elif failed_names:
        status, sentence = "noted", f"The simulator fails under {', '.join(failed_names)}."
    elif unresolved_count > len(curves) / 2 or len(measured_effects) < len(curves):
        status, sentence = (
            "inconclusive",
            "The episodes were too few or too short to locate the breaking points. Raise --seconds.",
        )
    else:
        names_text = format_count(len({curve.series.name for curve in curves}), "perturbation")
        episodes_text = format_count(min(len(effect.sample) for effect in measured_effects), "episode")
        status = "passed"
        sentence = (
            f"Of {names_text}, none clearly halves the agent's performance at a moderate strength, in at "
            f"least {episodes_text} each."
        )
        if points := [curve.format_point(curve.breaking_index or 0) for curve in broken_curves]:
            sentence += f" Its breaking points include {', '.join(points[:MAX_LISTED_BREAKS])}."
    charts = [build_summary_chart(curves)] if measured_effects else []
    charts += (_build_curve_chart(context, curve) for curve in broken_curves[:1])
    return create_result(NAME, status, sentence, details=details, charts=charts)


def describe_brittleness(
    context: ExperimentContext,
    brittleness: Brittleness,
    checkpoint_effects: Mapping[str, VariantEffect],
    details: Sequence[str],
) -> ExperimentResult:
    """Return the result with the cause. `checkpoint_effects` is from `measure_checkpoints`, or empty."""
    first_id = _find_first_checkpoint(context, brittleness, checkpoint_effects)
    finding = _create_finding(context, brittleness, first_id)
    charts = [_build_curve_chart(context, brittleness.curve)]
    if len(checkpoint_effects) > 1:
        charts.append(_build_checkpoint_chart(context, brittleness, checkpoint_effects, first_id))
    return create_result(NAME, "found", finding.sentence, details=details, charts=charts, finding=finding)


def _find_first_checkpoint(
    context: ExperimentContext, brittleness: Brittleness, effects: Mapping[str, VariantEffect]
) -> str | None:
    """Return the first checkpoint from which all break, unless the search ended before it was established."""
    if len(ids := [*effects]) < 2:
        return None
    if not is_affected(effects[ids[0]], brittleness.effect):
        return ids[1]
    return ids[0] if ids[0] == context.checkpoints[0].id else None


def _create_finding(context: ExperimentContext, brittleness: Brittleness, first_id: str | None) -> Finding:
    curve, index, effect, robust_effect = brittleness
    name, strengths = curve.series.name, curve.series.strengths
    loss = get_cause_loss(effect)
    other_id = robust_effect.variant.agent_id if robust_effect else ""
    sentence = f"The agent is brittle to {name}: at {strengths[index]:g}, {effect.describe_change()}."
    evidence = (
        f"On {len(effect.sample)} fresh seeds, {curve.format_point(index)} "
        f"({get_unit(name, context.agent.spec)}) costs {format_percent(loss)} of its performance. "
    )
    if robust_effect:
        evidence += (
            f"{context.get_agent(other_id).spec.name} is as good unperturbed, and still has a return of "
            f"{format_number(robust_effect.sample.returns.mean())} at {strengths[index + 1]:g}."
        )
    else:
        evidence += "That strength is mild for this task."
    if first_id:
        evidence += f" The run has had this weakness since {context.get_agent(first_id).spec.name}."
    assert effect.example_seed is not None
    info = context.store_example(effect.sample.variant, effect.example_seed)
    measurements: dict[str, Any] = {
        "strength": strengths[index],
        "loss": loss,
        "return_change": effect.return_change,
        "success_change": effect.success_change,
        "episodes": len(effect.sample),
    }
    p_value = max(item.p_value or 0 for item in (effect, robust_effect) if item)
    return context.create_finding(
        "perturbation-sensitivity",
        Cause(name=name, first_checkpoint=first_id, p_value=p_value, measurements=measurements),
        loss,
        [StepRange(info.id, 0, info.length)],
        sentence=sentence,
        evidence=evidence,
        advice=f"{REMEDIES[name]} For the full curve, run `{_format_command(context, curve, other_id)}`.",
        other=other_id,
    )


def _format_command(context: ExperimentContext, curve: PerturbationCurve, other_id: str) -> str:
    """Return the `stress-test` command in the baseline's condition. A private argument is a placeholder."""
    spec, condition, name = context.agent.spec, context.baseline.condition, curve.series.name
    strengths = ",".join(
        f"{item:g}" for item in (PERTURBATIONS[name].neutral_strength, *curve.series.strengths)
    )
    words = ["rlvisitor", "stress-test", context.agent.id, "--perturbation", f"{name}={strengths}"]
    words += list_condition_options(condition, spec)
    return shlex.join(
        [*words, *(["--other", other_id] if other_id else []), *(["--trust"] if context.trust else [])]
    )


def _build_curve_chart(context: ExperimentContext, curve: PerturbationCurve) -> Chart:
    return curve.build_chart(get_unit(curve.series.name, context.agent.spec))


def _build_checkpoint_chart(
    context: ExperimentContext,
    brittleness: Brittleness,
    effects: Mapping[str, VariantEffect],
    first_id: str | None,
) -> Chart:
    names = [context.get_agent(agent_id).spec.name for agent_id in effects]
    before = [estimate_mean(effect.baseline_sample.returns) for effect in effects.values()]
    after = [estimate_mean(effect.sample.returns) for effect in effects.values()]
    return Chart(
        kind="line",
        x_title="Checkpoint",
        y_title="Mean return",
        series=(
            Series.from_estimates("Unperturbed", names, before, "good"),
            Series.from_estimates(
                brittleness.curve.format_point(brittleness.strength_index), names, after, "bad"
            ),
        ),
        markers=(Marker(axis="x", value=context.get_agent(first_id).spec.name, label="First affected"),)
        if first_id
        else (),
    )
