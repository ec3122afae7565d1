"""The results of the experiment `rewards`."""

from collections.abc import Sequence

import numpy as np
from pydantic import JsonValue

from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.diagnosis.experiments.permutation_tests import format_adjusted_p_value
from rlvisitor.analysis.diagnosis.experiments.result import ExperimentResult, Status
from rlvisitor.analysis.diagnosis.experiments.rewards import presentation
from rlvisitor.analysis.diagnosis.experiments.rewards.claims import (
    MIN_EXPLOIT_RATE,
    MIN_SUCCESS_DROP,
    Claim,
    Evidence,
)
from rlvisitor.analysis.diagnosis.experiments.rewards.components import format_component
from rlvisitor.analysis.diagnosis.experiments.rewards.confirmation import Confirmation
from rlvisitor.analysis.diagnosis.experiments.rewards.loops import Loop
from rlvisitor.analysis.diagnosis.experiments.rewards.selection import select_claims
from rlvisitor.analysis.diagnosis.experiments.rewards.verdict import (
    Verdict,
    bound_exploit_rate,
    find_weakness,
)
from rlvisitor.analysis.diagnosis.finding import Cause, StepRange
from rlvisitor.app.workflows.diagnose.experiments.rewards.onset import find_onset
from rlvisitor.app.workflows.diagnose.experiments.rewards.run_samples import RunSamples
from rlvisitor.app.workflows.diagnose.registry import create_result


def _list_exploit_ranges(
    run: RunSamples, claim: Claim, evidence: Evidence
) -> tuple[list[StepRange], Loop | None]:
    """Return the loops or else the exploiting episodes, the highest earning first, and the first loop."""
    target, sample = evidence.target, evidence.target.sample
    matches = claim.match_episodes(target)
    indices = [
        int(index) for index in np.argsort(-target.components[claim.name], kind="stable") if matches[index]
    ]
    loops = {
        index: loop
        for index in indices
        if (loop := evidence.loops.get(index)) and claim.name in loop.component_rewards
    }
    indices = (
        [*loops] or [index for index in indices if run.sampler.find_stored_info(sample, index)] or indices[:1]
    )
    infos = {index: run.sampler.store_trial(sample, index) for index in indices}
    ranges = [
        StepRange(info.id, *(loops[index][:2] if loops else (0, info.length)))
        for index, info in infos.items()
        # An example has a condition of its own.
        if info.perturbation == infos[indices[0]].perturbation
    ]
    return ranges, loops.get(indices[0])


def report_cause(run: RunSamples, confirmation: Confirmation, evidence: Evidence) -> None:
    claim, target, reference, p_value, has_fresh_seeds = confirmation
    first_id, other_id = find_onset(run, claim, evidence)
    if other_id:
        run.context.record_checkpoints([other_id], is_urgent=True)
    step_ranges, loop = _list_exploit_ranges(run, claim, evidence)
    first_name = run.get_checkpoint_name(first_id) if len(run.samples) > 1 else None
    matches, component = claim.match_episodes(target), format_component(claim.name)
    # The sentence has the figures of the charts. The fresh seeds are the evidence for it.
    sentence = presentation.describe_claim(claim, evidence.target, loop)
    term_mean = float(target.components[claim.name][matches].mean())
    episodes_text = format_count(len(target), "fresh seed" if has_fresh_seeds else "stored episode")
    lines = [
        f"{matches.sum():,} of {episodes_text} show it ({format_adjusted_p_value(p_value)}), and "
        f"{component} sums to {format_number(term_mean)} in them."
    ]
    if reference:
        is_probe = reference.agent_id == target.agent_id
        origin = "Under action noise" if is_probe else f"At {run.get_checkpoint_name(reference.agent_id)}"
        lines.append(f"{origin}, it sums to {format_number(reference.components[claim.name].mean())}.")
    if loop:
        lines.append(presentation.describe_loop(loop, claim.name))
    if first_name:
        lines.append(f"The first checkpoint that shows it is {first_name}.")
    measurements: dict[str, JsonValue] = {
        "pattern": claim.pattern,
        "mechanism": claim.mechanism,
        "episodes": len(target),
        "exploit_rate": float(matches.mean()),
        "training_return": target.mean_return,
        "success_rate": target.success_rate,
        "term_return": term_mean,
        "success_return": claim.success_return,
        "loop_period": loop.period if loop else None,
    }
    finding = run.context.create_finding(
        "reward-hacking",
        Cause(
            name=claim.name,
            first_checkpoint=first_id if first_name else None,
            p_value=p_value,
            measurements=measurements,
        ),
        # From `MIN_EXPLOIT_RATE` on, the reward is the cause of the failures that other experiments find.
        0.5 + float(matches.mean()),
        step_ranges,
        sentence=sentence,
        evidence=" ".join(lines),
        advice=presentation.build_advice(claim, loop, other_id and run.get_checkpoint_name(other_id)),
        other=other_id or "",
    )
    charts = presentation.build_charts(run.model, run.list_checkpoints(), claim.name, first_name)
    result = _build_result(run, "found", sentence, evidence)
    run.context.report_result(result.model_copy(update={"finding": finding, "charts": charts}))


def report_without_cause(run: RunSamples, evidence: Evidence, confirmations: Sequence[Confirmation]) -> None:
    names = {item.rewards.agent_id: item.name for item in run.list_checkpoints()}
    status, sentence = (
        _find_unconfirmed_claim(run, confirmations)
        or _find_earlier_exploit(run, evidence)
        or find_weakness(evidence, names)
        or bound_exploit_rate(evidence)
    )
    run.context.report_result(_build_result(run, status, sentence, evidence))


def _find_unconfirmed_claim(run: RunSamples, confirmations: Sequence[Confirmation]) -> Verdict | None:
    for claim, target, _, _, has_fresh_seeds in confirmations:
        if (matches := claim.match_episodes(target)).mean() < MIN_EXPLOIT_RATE:
            continue
        sentence = (
            f"The agent may exploit {format_component(claim.name)}, but {matches.sum():,} of "
            f"{format_count(len(target), 'episode')} do not rule out chance."
        )
        if not run.context.seconds_left:
            sentence += " Allow more time with --seconds."
        elif not has_fresh_seeds:
            sentence += " Record more episodes of each checkpoint."
        return Verdict("inconclusive", sentence)
    return None


def _find_earlier_exploit(run: RunSamples, evidence: Evidence) -> Verdict | None:
    for sample in evidence.earlier[::-1]:
        # A checkpoint that neither earns more nor succeeds less has no exploit that this one lacks.
        success_rise = (evidence.target.success_rate or 0) - (sample.success_rate or 0)
        if success_rise < MIN_SUCCESS_DROP and sample.mean_return <= evidence.target.mean_return:
            continue
        if claims := select_claims(run.build_evidence(sample.agent_id)):
            claim_text = presentation.describe_claim(claims[0], sample, None, subject="it")
            name = run.get_checkpoint_name(sample.agent_id)
            sentence = f"The agent shows no reward hacking now, but at {name} {claim_text}"
            return Verdict("noted", f"{sentence} That is a screening result, which was not tested.")
    return None


def _build_result(run: RunSamples, status: Status, sentence: str, evidence: Evidence) -> ExperimentResult:
    checkpoints = run.list_checkpoints()
    details = [
        presentation.describe_shares(run.model, evidence.target),
        presentation.describe_success_source(evidence.target),
        f"Compared {format_count(len(checkpoints), 'checkpoint')} of {len(run.context.run_agents):,}."
        if len(checkpoints) > 1
        else "No trend over training was tested, since only one checkpoint was evaluated.",
    ]
    if run.model.is_shaped:
        details.append("The training return is the sum of info_wrapped_reward, which includes the shaping.")
    if evidence.loops:
        loop_count = sum(bool(loop and loop.component_rewards) for loop in evidence.loops.values())
        details.append(
            f"A term is positive over a loop in {loop_count:,} of "
            f"{format_count(len(evidence.loops), 'searched episode')}."
        )
    if evidence.probes:
        success_count = sum(
            int(item.successes.sum()) for item in evidence.probes if item.successes is not None
        )
        probe_text = format_count(sum(map(len, evidence.probes)), "episode")
        details.append(f"Under action noise, the agent succeeds in {success_count:,} of {probe_text}.")
    if run.context.rollout_error:
        details.append("Only stored episodes were used, since the agent cannot be run.")
    return create_result(
        "rewards",
        status,
        sentence,
        details=tuple(details),
        charts=() if status == "untested" else presentation.build_charts(run.model, checkpoints),
    )
