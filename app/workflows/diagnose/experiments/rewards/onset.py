"""The search for the first checkpoint that exploits the reward."""

from dataclasses import replace

from rlvisitor.analysis.diagnosis.experiments.rewards.claims import MIN_EXPLOIT_RATE, Claim, Evidence
from rlvisitor.analysis.diagnosis.experiments.rewards.confirmation import find_onset_index
from rlvisitor.analysis.diagnosis.experiments.rewards.samples import RewardSample
from rlvisitor.app.workflows.diagnose.experiments.rewards.run_samples import (
    CHECKPOINT_SAMPLE_SIZE,
    RunSamples,
)

# An earlier checkpoint exploits the reward from this fraction of the diagnosed one's gain.
ONSET_GAIN_FRACTION = 0.15
# A good checkpoint has this fraction of the best success rate before the exploit.
MIN_GOOD_FRACTION = 0.8


def find_onset(run: RunSamples, claim: Claim, evidence: Evidence) -> tuple[str, str | None]:
    """Return the ids of the first exploiting checkpoint, and of the last good one before it."""
    matches = claim.match_episodes(target := evidence.target)
    min_rate = max(MIN_EXPLOIT_RATE, matches.mean() / 2)
    margin = ONSET_GAIN_FRACTION * (float(target.returns[matches].mean()) - claim.min_return)
    # The threshold of that pattern is already halfway between the returns before and after.
    onset_claim = (
        claim if claim.pattern == "no-success" else replace(claim, min_return=claim.min_return + margin)
    )

    def is_exploiting(sample: RewardSample) -> bool:
        is_reference = claim.reference is not None and sample.agent_id == claim.reference.agent_id
        is_match = onset_claim.match_episodes(sample) | evidence.match_delayed_successes(sample)
        return sample.agent_id == target.agent_id or (not is_reference and bool(is_match.mean() >= min_rate))

    run_ids = [agent.id for agent in run.context.run_agents]
    samples = [item.rewards for item in run.list_checkpoints()]
    samples = samples[: [sample.agent_id for sample in samples].index(target.agent_id) + 1]
    # An untrained policy may collect the term by accident, before the run has learned the task.
    if claim.reference and claim.reference.agent_id != target.agent_id:
        samples = samples[[sample.agent_id for sample in samples].index(claim.reference.agent_id) :]
    index = find_onset_index([*map(is_exploiting, samples)])
    high = run_ids.index(samples[index].agent_id)
    low = run_ids.index(samples[index - 1].agent_id) if index else high - 1
    while high - low > 1:
        middle = (low + high) // 2
        count = run.sampler.limit_episode_count(CHECKPOINT_SAMPLE_SIZE)
        if not (sample := run.sampler.collect_sample(run_ids[middle], count)).trials:
            break
        run.samples[run_ids[middle]] = sample
        low, high = (low, middle) if is_exploiting(run.summarise_sample(sample)) else (middle, high)
    earlier = [item.rewards for item in run.list_checkpoints() if item.rewards.agent_id in run_ids[:high]]
    best_rate = max((sample.success_rate or 0 for sample in earlier), default=0)
    good_ids = [
        sample.agent_id for sample in earlier if (sample.success_rate or 0) >= MIN_GOOD_FRACTION * best_rate
    ]
    return run_ids[high], good_ids[-1] if good_ids else None
