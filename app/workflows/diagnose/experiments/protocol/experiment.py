"""Why is it worse than in training? The effect of each setting of the evaluation protocol."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.permutation_tests import format_adjusted_p_value
from rlvisitor.analysis.diagnosis.experiments.protocol.advice import build_advice
from rlvisitor.analysis.diagnosis.experiments.protocol.candidates import NORMALISER, Candidate
from rlvisitor.analysis.diagnosis.experiments.protocol.presentation import (
    CandidateEffect,
    build_chart,
    build_measurements,
    describe_effect,
    describe_log_gap,
    format_change,
    has_listed_change,
)
from rlvisitor.analysis.diagnosis.experiments.protocol.verdicts import MIN_COLLAPSE, MIN_GAIN
from rlvisitor.analysis.diagnosis.experiments.result import Status
from rlvisitor.analysis.diagnosis.finding import Cause, Finding, StepRange
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.protocol.search import ProtocolSearch
from rlvisitor.app.workflows.diagnose.measurements.variant_comparison import VariantComparison
from rlvisitor.app.workflows.diagnose.registry import create_result

NAME = "protocol"
SPACE_ERROR_PATTERN = re.compile(r"changes the (observation|action) space")
CHECKPOINT_SEED_COUNT = 6
# An earlier checkpoint is affected if it has this part of the diagnosed agent's change.
MIN_CHECKPOINT_FRACTION = 0.5
# Brittleness does not lower the measured return, so it is less severe than a wrong setting.
BRITTLENESS_EXTENT_FACTOR = 0.5


def run_experiment(context: ExperimentContext) -> None:
    """Report a cause as soon as it is confirmed, and again with all effects and the first checkpoint."""
    search, cause = ProtocolSearch(context), None
    for cause in search.iter_causes():
        _report_cause(context, search, cause, None)
    if cause:
        _report_cause(context, search, cause, _find_first_checkpoint(context, search, *cause))
    else:
        status, sentence = _summarise_effects(search)
        if failed_count := sum(
            bool(effect.error and not SPACE_ERROR_PATTERN.search(effect.error))
            for effect in search.effects.values()
        ):
            sentence += f" The simulator failed under {format_count(failed_count, 'other setting')}."
        _report_result(context, search, status, sentence)


def _report_cause(
    context: ExperimentContext, search: ProtocolSearch, cause: CandidateEffect, first_checkpoint: str | None
) -> None:
    candidate, effect = cause
    logs, is_gain = search.logs, effect.size > 0
    closes_gap = logs.is_reached(effect) if logs and logs.has_gap and is_gain else None
    sentence = f"{format_change(candidate)}, {effect.describe_change()}"
    if not is_gain:
        sentence += ", although that change should be harmless"
    elif logs and closes_gap:
        sentence += f", which closes the gap to the logged {logs.logged.text}"
    evidence = (
        f"It was selected among {format_count(len(search.pairs), 'changed setting')}, and confirmed on "
        f"{format_count(len(effect.sample), 'fresh seed')} ({format_adjusted_p_value(effect.p_value or 0)})."
    )
    measurements = build_measurements(candidate, effect) | {
        "logged_return": logs.logged.low if logs else None,
        "closes_gap": closes_gap,
        "other_settings": [
            build_measurements(*pair)
            for pair in search.pairs
            if pair[0] is not candidate and has_listed_change(*pair)
        ],
    }
    # The clip shows the failure: the baseline if the change helps, and else the variant.
    variant = effect.baseline_sample.variant if is_gain else effect.sample.variant
    seed = effect.example_seed or 0
    info = context.store_example(variant, seed)
    run_specs = {agent.spec.name: agent.spec for agent in context.run_agents}
    if is_gain:
        changed_info = context.store_example(effect.sample.variant, seed)
        measurements["changed_episode"] = changed_info.id
    finding = context.create_finding(
        "protocol-sensitivity",
        Cause(
            name=candidate.name,
            first_checkpoint=first_checkpoint,
            p_value=effect.p_value,
            measurements=measurements,
        ),
        abs(effect.size) * (1 if is_gain else BRITTLENESS_EXTENT_FACTOR),
        [StepRange(info.id, 0, info.length)],
        sentence=f"{sentence}.",
        evidence=f"{evidence} {describe_log_gap(effect, logs)}" if is_gain else evidence,
        advice=build_advice(candidate, context.agent.spec, is_gain, context.trust, run_specs),
    )
    _report_result(context, search, "found", finding.sentence, finding)


def _find_first_checkpoint(
    context: ExperimentContext, search: ProtocolSearch, candidate: Candidate, effect: VariantEffect
) -> str | None:
    """Return the checkpoint from which all up to the diagnosed one have the effect, if it can be measured."""
    agent_ids = [agent.id for agent in context.checkpoints]
    # Each checkpoint has statistics of its own.
    if len(agent_ids) == 1 or candidate.name == NORMALISER:
        return None
    first_id, step_cap = context.agent.id, effect.sample.variant.condition.step_cap
    for agent_id in reversed(agent_ids[: agent_ids.index(first_id)]):
        if context.get_agent(agent_id).spec.env != context.agent.spec.env:
            return None
        comparison = VariantComparison(context, context.baseline.with_agent(agent_id))
        variants = [candidate.variant.with_agent(agent_id)]
        [earlier] = comparison.measure_effects(variants, range(CHECKPOINT_SEED_COUNT), step_cap)
        if len(earlier.sample) < CHECKPOINT_SEED_COUNT:
            return None
        if effect.metric == "success":
            fraction = (earlier.success_change or 0) / effect.size
        else:
            fraction = earlier.return_change / effect.return_change
        if fraction < MIN_CHECKPOINT_FRACTION:
            break
        first_id = agent_id
    return first_id


def _summarise_effects(search: ProtocolSearch) -> tuple[Status, str]:
    """Return the status and the sentence of a search that has confirmed no cause."""
    pairs, logs = search.pairs, search.logs
    if not pairs:
        if all(
            search.effects.get(item.variant) and search.effects[item.variant].error
            for item in search.candidates
        ):
            return "untested", "No setting of the protocol could be changed."
        return "inconclusive", "No changed setting finished an episode within the time budget."
    count_text = format_count(len(pairs), "changed setting")
    weaknesses = [
        (candidate, effect)
        for candidate, effect in pairs
        if has_listed_change(candidate, effect)
        and (effect.size >= MIN_GAIN or (candidate.is_harmless and effect.size <= -MIN_GAIN))
    ]
    if weaknesses:
        candidate, effect = max(weaknesses, key=lambda pair: abs(pair[1].size))
        reason = search.rejection_reasons.get(candidate.variant)
        if effect.is_shortened and not reason:
            return "inconclusive", f"{describe_effect(candidate, effect)}. Raise --seconds to test it."
        ending = f"which is no cause, since {reason}" if reason else "which does not qualify as a cause"
        return "noted", f"{describe_effect(candidate, effect)}, {ending}."
    if logs and logs.has_gap and logs.shortfall > logs.logged.deviation:
        return "noted", (
            f"None of {count_text} closes the gap between the return of "
            f"{format_number(search.baseline_return)} and the logged {logs.logged.text}."
        )
    bounds = [
        (effect.size + effect.size_margin, effect.size_margin - effect.size if candidate.is_harmless else 0)
        for candidate, effect in pairs
        if not candidate.changes_time_limit
    ]
    max_gain, max_loss = (max((bound[index] for bound in bounds), default=0) for index in (0, 1))
    sentence = f"Over {count_text}, no large gain or unexpected collapse was found"
    if max_gain >= MIN_COLLAPSE or max_loss >= 1 or len(search.effects) < len(search.candidates) / 2:
        return "inconclusive", f"{sentence}, but the sample is too small to rule one out. Raise --seconds."
    step_caps = [effect.sample.variant.condition.step_cap or 0 for _, effect in pairs if effect.is_shortened]
    if step_caps:
        return "inconclusive", f"{sentence} in the first {min(step_caps):,} steps. Raise --seconds for more."
    effect = pairs[0][1]
    if effect.random_return is not None and effect.baseline_sample.returns.mean() <= effect.random_return:
        return "noted", f"The return is no higher than that of random actions. {sentence}."
    gain_text = format_percent(max(max_gain, 0.01))
    return (
        "passed",
        f"{sentence}. A gain of over {gain_text} of the agent's margin over random actions is ruled out.",
    )


def _report_result(
    context: ExperimentContext,
    search: ProtocolSearch,
    status: Status,
    sentence: str,
    finding: Finding | None = None,
) -> None:
    pairs = search.pairs
    context.report_result(
        create_result(
            NAME,
            status,
            sentence,
            details=tuple(_iter_details(search)),
            charts=(build_chart(pairs, search.baseline_return, search.logs),) if pairs else (),
            finding=finding,
        )
    )


def _iter_details(search: ProtocolSearch) -> Iterator[str]:
    pairs = search.pairs
    listed_pairs = [pair for pair in pairs if has_listed_change(*pair) or pair[0].changes_time_limit]
    for candidate, effect in sorted(listed_pairs, key=lambda pair: -pair[1].size):
        if reason := search.rejection_reasons.get(candidate.variant):
            yield f"{describe_effect(candidate, effect)}. That is no cause, since {reason}."
        else:
            yield f"{describe_effect(candidate, effect)}."
    listed_variants = {candidate.variant for candidate, _ in listed_pairs}
    candidates_by_horizon: dict[str, list[Candidate]] = defaultdict(list)
    for candidate, effect in pairs:
        if candidate.variant not in listed_variants:
            step_cap = effect.sample.variant.condition.step_cap
            horizon = f" in the first {step_cap:,} steps" if effect.is_shortened else ""
            candidates_by_horizon[horizon].append(candidate)
    for horizon, candidates in candidates_by_horizon.items():
        yield from _list_labels(f"Little or no change{horizon}", candidates)
    resizing_candidates = []
    for candidate in search.candidates:
        if candidate.variant in search.effects and (error := search.effects[candidate.variant].error):
            if SPACE_ERROR_PATTERN.search(error):
                resizing_candidates.append(candidate)
            else:
                yield f"{format_change(candidate)}, nothing was measured. {error}"
    yield from _list_labels("Skipped, because a space would change", resizing_candidates)
    yield from _list_labels(
        "Not reached within the time budget",
        (
            candidate
            for candidate in search.candidates
            if not (
                (result := search.effects.get(candidate.variant)) and (result.sample.trials or result.error)
            )
        ),
    )
    yield from search.notes
    if search.logs:
        yield (
            f"Unchanged, the return is {format_number(search.baseline_return)}. "
            f"The run logged {search.logs.logged.description}."
        )


def _list_labels(title: str, candidates: Iterable[Candidate]) -> list[str]:
    labels = "; ".join(candidate.label for candidate in candidates)
    return [f"{title}: {labels}."] if labels else []
