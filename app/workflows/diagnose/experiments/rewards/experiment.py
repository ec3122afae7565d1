"""Whether the agent hacks its reward, which term it exploits, and since which checkpoint."""

from dataclasses import replace

from rlvisitor.analysis.diagnosis.experiments.result import CAUSE_SIGNIFICANCE_LEVEL
from rlvisitor.analysis.diagnosis.experiments.rewards.claims import Claim, Evidence
from rlvisitor.analysis.diagnosis.experiments.rewards.confirmation import Confirmation, compute_claim_p_value
from rlvisitor.analysis.diagnosis.experiments.rewards.inactive_terms import check_inactive_terms
from rlvisitor.analysis.diagnosis.experiments.rewards.samples import RewardSample
from rlvisitor.analysis.diagnosis.experiments.rewards.selection import select_claims
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.rewards.reporting import report_cause, report_without_cause
from rlvisitor.app.workflows.diagnose.experiments.rewards.run_samples import RunSamples, collect_run_samples

# Action noise shows what a success or a longer episode would earn.
PROBE_NOISE_STRENGTHS = (0.3, 0.6, 1.0)
PROBE_SAMPLE_SIZE = 10
CONFIRMATION_FIRST_SEED = 100_000
CONFIRMATION_SAMPLE_SIZES = (8, 20, 50)
# `select_claims` returns at most this many.
MAX_CLAIM_COUNT = 2


def run_experiment(context: ExperimentContext) -> None:
    """Screen the run's checkpoints, select claims by effect size, and test them on fresh seeds."""
    run = collect_run_samples(context)
    evidence = run.build_evidence(context.agent.id)
    if run.model.term_names:
        context.report_result(check_inactive_terms(run.model, evidence.target, run.list_checkpoints()))
    claims = select_claims(evidence)
    if all(claim.pattern == "no-success" for claim in claims) and _needs_probes(run, evidence):
        probes = _play_probes(run)
        evidence = replace(run.build_evidence(context.agent.id), probes=probes)
        claims = select_claims(evidence)
    confirmations = []
    for claim in claims:
        confirmations.append(confirmation := _confirm_claim(run, claim, evidence))
        if confirmation.p_value <= CAUSE_SIGNIFICANCE_LEVEL:
            report_cause(run, confirmation, evidence)
            return
    report_without_cause(run, evidence, confirmations)


def _needs_probes(run: RunSamples, evidence: Evidence) -> bool:
    if run.context.rollout_error or evidence.success_return is not None:
        return False
    if evidence.target.successes is None:
        # A probe that reaches a terminal bonus lets the reward heuristic judge the other episodes.
        judge = run.context.agent.judge
        has_loop = any(
            loop and loop.component_rewards and loop.total_reward > 0 for loop in evidence.loops.values()
        )
        return has_loop and not (judge and judge.task)
    return bool(evidence.unsuccessful_loops or evidence.early_failures.any())


def _play_probes(run: RunSamples) -> list[RewardSample]:
    variants = [
        run.context.baseline.with_perturbation("action-noise", item) for item in PROBE_NOISE_STRENGTHS
    ]
    seeds = range(run.sampler.limit_episode_count(PROBE_SAMPLE_SIZE, len(variants)))
    samples = run.context.play_variants(variants, seeds)
    return [run.summarise_sample(sample) for sample in samples if sample.trials and not sample.error]


def _confirm_claim(run: RunSamples, claim: Claim, evidence: Evidence) -> Confirmation:
    """Test `claim` on fresh seeds, or on the stored episodes with a correction for its selection."""
    context, reference = run.context, claim.reference
    if context.rollout_error or (reference and not run.sampler.can_play(reference.agent_id)):
        # A trend is selected among the checkpoints, and a mechanism among the components.
        is_trend = claim.pattern not in ("above-success", "no-success")
        candidate_count = len(evidence.earlier) if is_trend else len(run.model.weights)
        p_value = compute_claim_p_value(claim, evidence.target, reference if is_trend else None)
        return Confirmation(
            claim, evidence.target, reference, MAX_CLAIM_COUNT * candidate_count * p_value, False
        )
    variants = [context.baseline, *([reference.sample.variant] if reference else [])]
    confirmation = Confirmation(claim, evidence.target, reference, 1.0, False)
    first_seed = max(
        CONFIRMATION_FIRST_SEED, *((seed or 0) + 1 for item in run.samples.values() for seed in item.seeds)
    )
    for size in CONFIRMATION_SAMPLE_SIZES:
        samples = context.play_variants(variants, range(first_seed, first_seed + size))
        if any(sample.error or not sample.trials for sample in samples):
            break
        target, *references = map(run.summarise_sample, samples)
        reference = references[0] if references else None
        test_count = MAX_CLAIM_COUNT * len(CONFIRMATION_SAMPLE_SIZES)
        p_value = test_count * compute_claim_p_value(claim, target, reference)
        confirmation = Confirmation(claim, target, reference, p_value, True)
        if p_value <= CAUSE_SIGNIFICANCE_LEVEL or not claim.match_episodes(target).any():
            break
    return confirmation
