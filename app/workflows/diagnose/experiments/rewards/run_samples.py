"""The screening samples of a run's checkpoints, and the evidence that is built from them."""

from dataclasses import dataclass, replace

import numpy as np

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.core.success.ending_rule import NO_RULE
from rlvisitor.analysis.diagnosis.experiments.rewards.claims import (
    MIN_EXPLOIT_RATE,
    MIN_LENGTH_RATIO,
    Evidence,
)
from rlvisitor.analysis.diagnosis.experiments.rewards.components import RewardModel, build_reward_model
from rlvisitor.analysis.diagnosis.experiments.rewards.loops import Loop
from rlvisitor.analysis.diagnosis.experiments.rewards.presentation import NamedSample
from rlvisitor.analysis.diagnosis.experiments.rewards.samples import RewardSample, build_reward_sample
from rlvisitor.analysis.diagnosis.experiments.trial import Sample
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.rewards.sampling import RewardSampler

TARGET_SAMPLE_SIZE = 30
CHECKPOINT_SAMPLE_SIZE = 10
MAX_LOOP_EPISODES = 10


@dataclass
class RunSamples:
    """The reward model of one run, and the samples of its checkpoints."""

    context: ExperimentContext
    sampler: RewardSampler
    model: RewardModel
    samples: dict[str, Sample]
    """The screened checkpoints, by agent id."""

    def summarise_sample(self, sample: Sample) -> RewardSample:
        return build_reward_sample(self.model, self.sampler.judge_again(sample))

    def list_checkpoints(self) -> list[NamedSample]:
        checkpoints: list[NamedSample] = []
        for agent in self.context.run_agents:
            if agent.id in self.samples:
                name = make_unique_name(agent.spec.name, [item.name for item in checkpoints])
                checkpoints.append(NamedSample(name, self.summarise_sample(self.samples[agent.id])))
        return checkpoints

    def get_checkpoint_name(self, agent_id: str) -> str:
        return next(item.name for item in self.list_checkpoints() if item.rewards.agent_id == agent_id)

    def build_evidence(self, agent_id: str) -> Evidence:
        samples = [item.rewards for item in self.list_checkpoints()]
        index = [sample.agent_id for sample in samples].index(agent_id)
        evidence = Evidence(self.model, samples[index], samples[:index], samples[index + 1 :], {})
        return replace(evidence, loops=self._find_loops(evidence))

    def _find_loops(self, evidence: Evidence) -> dict[int, Loop | None]:
        """Search the stored episodes of the target that could support a claim."""
        target, sample, judge = evidence.target, evidence.target.sample, self.context.agent.judge
        if not any((values > 0).any() for values in target.components.values()):
            return {}
        is_candidate = target.unsuccessful & target.timeouts
        if self.model.is_shaped or (target.successes is None and not (judge and judge.task)):
            is_candidate = np.ones(len(target), bool)
        for earlier in evidence.earlier:
            if earlier.success_rate and not earlier.has_survival_outcomes:
                is_longer = sample.lengths >= MIN_LENGTH_RATIO * np.median(earlier.sample.lengths)
                is_candidate |= (is_longer | target.unsuccessful) & (target.returns > earlier.mean_return)
        indices = np.flatnonzero(is_candidate).tolist()
        infos = {index: info for index in indices if (info := self.sampler.find_stored_info(sample, index))}
        if (
            success_return := evidence.success_return
        ) is not None and target.agent_id == self.context.agent.id:
            is_above = target.unsuccessful & (target.returns > success_return)
            if is_above.mean() >= MIN_EXPLOIT_RATE and not is_above[[*infos]].any():
                index = int(np.where(is_above, target.returns, -np.inf).argmax())
                infos = {index: self.sampler.store_trial(sample, index)} | infos
        indices = [*infos][:MAX_LOOP_EPISODES]
        return dict(
            zip(
                indices, self.sampler.find_loops(self.model, [infos[index] for index in indices]), strict=True
            )
        )


def collect_run_samples(context: ExperimentContext) -> RunSamples:
    """Sample the checkpoints, and decompose their reward."""
    sampler, agent = RewardSampler(context), context.agent
    if not (episodes := sampler.read_steps([agent.id])):
        raise VisitorError(f"{agent.title} has no finished episodes with rewards.")
    task, model = agent.judge and agent.judge.task, build_reward_model(episodes)
    sample = sampler.collect_sample(agent.id, 0)
    # In a task without a goal, only a shaping wrapper can disagree with the task's own reward.
    if (
        task
        and task.rule == NO_RULE
        and sample.successes is None
        and not (model.is_shaped or model.goal_name)
    ):
        samples = [sample]
    else:
        samples = _collect_checkpoint_samples(sampler)
        keys = {key for item in samples for trial in item.trials for key in trial.metric_sums}
        model = build_reward_model(sampler.read_steps([item.variant.agent_id for item in samples]), keys)
    return RunSamples(context, sampler, model, {item.variant.agent_id: item for item in samples})


def _collect_checkpoint_samples(sampler: RewardSampler) -> list[Sample]:
    context = sampler.context
    own_id, agent_ids = context.agent.id, [agent.id for agent in context.checkpoints]
    # The first trials measure the cost of an episode.
    sample = sampler.collect_sample(
        own_id, min(len(sampler.list_stored_infos(own_id)) + 1, TARGET_SAMPLE_SIZE)
    )
    sample = sampler.collect_sample(
        own_id, max(len(sample), sampler.limit_episode_count(CHECKPOINT_SAMPLE_SIZE))
    )
    # An agent that has always succeeded gets a third of the time.
    divisor = 3 if sample.successes is not None and sample.successes.all() else 1
    count = sampler.limit_episode_count(TARGET_SAMPLE_SIZE, divisor)
    samples = {own_id: sampler.collect_sample(own_id, max(len(sample), count))}
    count = sampler.limit_episode_count(CHECKPOINT_SAMPLE_SIZE, len(agent_ids))
    for agent_id in agent_ids:
        if agent_id != own_id:
            context.record_checkpoints([agent_id])
            samples[agent_id] = sampler.collect_sample(agent_id, count)
    return [samples[agent_id] for agent_id in agent_ids if samples[agent_id].trials]
