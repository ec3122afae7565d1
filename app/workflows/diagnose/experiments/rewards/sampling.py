"""The episodes of the reward experiment: played ones where possible, and else the stored ones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import INFO_PREFIX, EpisodeInfo
from rlvisitor.analysis.core.reward_term_names import find_convention
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.diagnosis.experiments.rewards.components import RewardModel
from rlvisitor.analysis.diagnosis.experiments.rewards.loops import Loop, find_loop, scale_states
from rlvisitor.analysis.diagnosis.experiments.trial import Sample
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.stress.planning import get_stress_test_error

MAX_STORED_TRIALS = 50
# Per checkpoint, the number of episodes whose rewards are read step by step.
MAX_STEP_EPISODES = 20
# The number of final steps of an episode that are searched for a loop.
MAX_STATE_STEPS = 1000
MAX_IMAGE_STEPS = 300
IMAGE_GRID_SIZE = 8
# The part of the remaining time, on one worker, that one request for trials may take.
MAX_TIME_FRACTION = 0.12
# An observation often omits the position, without which a gait would be a loop.
_POSITION_PATTERN = re.compile(r"position|distance|(?:^|_)(?:pos|dist|[xyz])(?:_|$)")


@dataclass
class RewardSampler:
    """A source of samples, steps and loops for the checkpoints of one run."""

    context: ExperimentContext
    stored_infos: dict[str, EpisodeInfo] = field(default_factory=dict)
    """The examples that were stored for trials, by the trial's id."""

    def can_play(self, agent_id: str) -> bool:
        return get_stress_test_error(self.context.get_agent(agent_id)) is None

    def limit_episode_count(self, count: int, variant_count: int = 1) -> int:
        """Return `count`, or as many episodes of `variant_count` variants as the time budget allows."""
        return self.context.limit_episode_count(count, MAX_TIME_FRACTION / variant_count)

    def list_stored_infos(self, agent_id: str) -> list[EpisodeInfo]:
        """Return the finished episodes with rewards in the baseline's condition."""
        agent = self.context.get_agent(agent_id)
        return [
            info
            for info in self.context.list_stored_episodes(self.context.baseline.with_agent(agent_id))
            if info.total_reward is not None and agent.judgement_by_episode[info.id].source != "unfinished"
        ]

    def collect_sample(self, agent_id: str, count: int) -> Sample:
        """Return the trials on the first `count` seeds, or the stored episodes if those are more."""
        context, variant = self.context, self.context.baseline.with_agent(agent_id)
        infos = self.list_stored_infos(agent_id)
        if self.can_play(agent_id) and not context.rollout_error and count > len(infos):
            sample = context.play_variant(variant, range(count))
            if len(sample) > len(infos) and not sample.error:
                return sample
        return context.read_stored_sample(variant, infos[:MAX_STORED_TRIALS])

    def judge_again(self, sample: Sample) -> Sample:
        """Return `sample` with the outcomes that the reward heuristic infers from all trials so far."""
        return self.context.pool.judge_trials(sample.variant, sample.trials)

    def read_steps(self, agent_ids: Sequence[str]) -> list[EpisodeSteps]:
        """Return the scalar signals of the stored episodes of `agent_ids`."""
        return [
            EpisodeSteps(
                info, self.context.get_agent(agent_id), self.context.store.open_episode(info.id).scalars
            )
            for agent_id in agent_ids
            for info in self.list_stored_infos(agent_id)[:MAX_STEP_EPISODES]
        ]

    def find_stored_info(self, sample: Sample, index: int) -> EpisodeInfo | None:
        """Return the stored episode of the trial at `index`, if there is one."""
        info = sample.trials[index].info
        if sample.trials[index].is_stored:
            return info
        stored_infos = (item for item in self.list_stored_infos(info.agent) if item.seed == info.seed)
        return self.stored_infos.get(info.id) or next(stored_infos, None)

    def store_trial(self, sample: Sample, index: int) -> EpisodeInfo:
        """Return the stored episode of the trial at `index`, which is recorded if there is none."""
        info = sample.trials[index].info
        if not (stored_info := self.find_stored_info(sample, index)):
            stored_info = self.context.store_example(sample.variant, info.seed or 0)
            self.stored_infos[info.id] = stored_info
        return stored_info

    def find_loops(self, model: RewardModel, infos: Sequence[EpisodeInfo]) -> list[Loop | None]:
        """Return the loop of each of `infos`. An episode of each checkpoint adds to the features' ranges."""
        if not infos:
            return []
        range_infos = {episode.agent.id: episode.info for episode in model.episodes}.values()
        position_keys = [
            key
            for key in model.episodes[0].stored_columns
            if key.startswith(INFO_PREFIX) and not find_convention(key) and _POSITION_PATTERN.search(key)
        ]
        trajectories = [self._read_states(info, position_keys) for info in (*infos, *range_infos)]
        if not trajectories[0].shape[1]:
            return [None] * len(infos)
        return [
            find_loop(
                states,
                model.compute_components(self.context.store.open_episode(info.id).scalars),
                info.length + 1 - len(states),
            )
            for info, states in zip(infos, scale_states(trajectories, infos[0].step_limit), strict=False)
        ]

    def _read_states(self, info: EpisodeInfo, position_keys: Sequence[str]) -> Array:
        """Return the final states of an episode as rows, with images reduced to a grid of block sums."""
        episode = self.context.store.open_episode(info.id)
        has_images = any(part.kind == "image" for part in episode.parts)
        max_steps = MAX_IMAGE_STEPS if has_images else MAX_STATE_STEPS
        steps = np.arange(max(0, info.length - max_steps), info.length + 1)
        columns = [np.empty((len(steps), 0))]
        for part in episode.parts:
            states = episode.read_state_part(part, steps)
            if part.kind == "image":
                for axis in (-2, -1):
                    edges = np.linspace(0, states.shape[axis], IMAGE_GRID_SIZE, endpoint=False).astype(int)
                    states = np.add.reduceat(states, np.unique(edges), axis=axis, dtype=np.float32)
                # Non-integer values are compared with a tolerance.
                columns.append(states.reshape(len(steps), -1) + 0.5)
            else:
                columns.append(part.to_features(states))
        scalars = episode.scalars
        for key in position_keys:
            values = scalars.get(key, np.zeros(info.length))
            # The info of step t describes the state at step t + 1.
            columns.append(values[np.maximum(steps - 1, 0), None])
        return np.hstack(columns)
