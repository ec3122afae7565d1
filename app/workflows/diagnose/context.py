"""The interface through which an experiment plays episodes and reports results."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import normalise_env_args
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.perturbation import mark_as_example
from rlvisitor.analysis.diagnosis.experiments.result import CAUSE_KINDS, ExperimentResult
from rlvisitor.analysis.diagnosis.experiments.trial import Sample, Variant
from rlvisitor.analysis.diagnosis.finding import Cause, Finding, StepRange, group_step_ranges
from rlvisitor.app.runtime.process_pool import WorkerDiedError
from rlvisitor.app.runtime.watchdog import WorkerStalledError
from rlvisitor.app.workflows.diagnose.scheduler import Task, TaskScheduler, TimeShare
from rlvisitor.app.workflows.diagnose.slots import Slot
from rlvisitor.app.workflows.diagnose.trial_playing import read_trial
from rlvisitor.app.workflows.diagnose.trial_pool import TrialPool
from rlvisitor.app.workflows.recording.episode_recording import AGENT_CACHE_SIZE
from rlvisitor.app.workflows.recording.episode_tasks import EpisodeTask
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_episodes import has_smaller_step_cap, list_matching_episodes
from rlvisitor.app.workflows.stress.planning import get_stress_test_error
from rlvisitor.cache.store import Store

RECORDED_EPISODE_COUNT = RecordOptions.model_fields["episodes"].default
# After this many episodes, an agent's recording ends once it has taken a part of the remaining time.
MIN_RECORDED_EPISODES = 2
RECORDING_FRACTION, MIN_RECORDING_SECONDS = 0.05, 2


@dataclass(frozen=True)
class ExperimentContext:
    """The view of a diagnosis for one experiment, which runs in a thread of its own.

    The methods that play episodes block until they have had their turn on the workers.
    """

    store: Store
    baseline: Variant
    """The diagnosed agent in the condition that experiments vary. It has no step cap or perturbation."""
    trust: bool
    report_result: Callable[[ExperimentResult], None]
    """Stores and displays a result at once."""
    pool: TrialPool
    scheduler: TaskScheduler
    share: TimeShare
    budget_factor: float = 1
    """The worker time that an experiment may plan for, relative to that in a first round on two workers."""
    simulator_error: str | None = None
    """Why the stored policy or its environment does not run here, such as a lack of trust."""

    @property
    def agent(self) -> AgentEntry:
        """The diagnosed agent, with the episodes that are stored now."""
        return self.get_agent(self.baseline.agent_id)

    @property
    def rollout_error(self) -> str | None:
        """Why no episode can be played, as for imported data. None if they can."""
        return get_stress_test_error(self.agent) or self.simulator_error

    @property
    def run_agents(self) -> list[AgentEntry]:
        """All checkpoints of the agent's run, including itself, in training order."""
        return [agent for agent in self.pool.agents.values() if agent.spec.run == self.agent.spec.run]

    @property
    def checkpoints(self) -> list[AgentEntry]:
        """As many evenly spaced `run_agents` as a worker keeps loaded, including the diagnosed agent."""
        agents = self.run_agents
        if len(agents) <= AGENT_CACHE_SIZE:
            return agents
        indices = np.linspace(0, len(agents) - 1, AGENT_CACHE_SIZE).round().astype(int)
        own_index = [agent.id for agent in agents].index(self.agent.id)
        indices[np.abs(indices - own_index).argmin()] = own_index
        return [agents[index] for index in indices]

    @property
    def seconds_left(self) -> float:
        """The time that an experiment plans with. It reaches 0 when `play_variant` stops playing."""
        return self.budget_factor * max(0.0, self.pool.deadline - time.monotonic())

    def get_agent(self, agent_id: str) -> AgentEntry:
        return self.pool.agents[agent_id]

    def get_episode_seconds(self, variant: Variant) -> float | None:
        """Return the mean time of an episode of `variant` on one worker, or None without an estimate."""
        return self.pool.get_episode_seconds(variant)

    def limit_episode_count(self, count: int, time_fraction: float) -> int:
        """Return at most `count`: the episodes of the baseline that take `time_fraction` of the time left."""
        seconds = self.get_episode_seconds(self.baseline)
        return min(count, int(time_fraction * self.seconds_left / seconds)) if seconds else count

    def play_variant(self, variant: Variant, seeds: Sequence[int]) -> Sample:
        """Return the trials on `seeds`, or fewer once the time is up. No trial is played twice or stored."""
        return self.play_variants([variant], seeds)[0]

    def play_variants(self, variants: Sequence[Variant], seeds: Sequence[int]) -> list[Sample]:
        """As `play_variant`, for several variants at once.

        Raises:
            VisitorError: With `rollout_error`, which makes the experiment's result "untested".
        """
        self._validate_rollouts()
        return self.pool.play_variants(self.share, variants, seeds)

    def list_stored_episodes(self, variant: Variant) -> Sequence[EpisodeInfo]:
        group = self.get_agent(variant.agent_id).find_group(variant.condition.name)
        return group.episodes if group else ()

    def read_stored_sample(self, variant: Variant, infos: Sequence[EpisodeInfo] | None = None) -> Sample:
        """Return the stored episodes of `variant`, or only `infos`, as trials. It needs no simulator."""
        agent = self.get_agent(variant.agent_id)
        infos = self.list_stored_episodes(variant) if infos is None else infos
        trials = [read_trial(self.store.open_episode(info.id), info, agent) for info in infos]
        return self.pool.judge_trials(variant, trials)

    def record_checkpoints(self, agent_ids: Sequence[str], is_urgent: bool = False) -> None:
        """Store the episodes that `record` would, in the baseline's condition, for agents that have none.

        An agent gets fewer if they are expensive. Unless `is_urgent`, none is started once the time is up. An
        episode that has started is finished, since those that finish first are a biased sample.

        Raises:
            VisitorError: If a simulator fails.
        """
        if self.rollout_error:
            return
        # Experiments that ask for the same agent would record it twice.
        with self.pool.recording_lock:
            variants = [
                self.baseline.with_agent(agent_id)
                for agent_id in agent_ids
                if not self.get_agent(agent_id).find_group(self.baseline.condition.name)
                and not get_stress_test_error(self.get_agent(agent_id))
            ]

            def iter_tasks() -> Iterator[Task]:
                for variant in variants:
                    if not (is_urgent or self.seconds_left):
                        return
                    used_seconds = self.share.used_seconds
                    max_seconds = max(MIN_RECORDING_SECONDS, RECORDING_FRACTION * self.seconds_left)
                    for seed in range(RECORDED_EPISODE_COUNT):
                        if (
                            seed < MIN_RECORDED_EPISODES
                            or self.share.used_seconds - used_seconds < max_seconds
                        ):
                            yield self._create_task(variant, seed)

            if variants:
                self._run_recording_tasks(iter_tasks(), is_urgent)

    def store_example(self, variant: Variant, seed: int) -> EpisodeInfo:
        """Return a stored episode of `variant` on `seed`, to link a finding to. It ignores the time budget.

        A new one is marked as an example, so that a selected seed biases no condition's statistics.

        Raises:
            VisitorError: If the simulator fails.
        """
        example = variant.with_settings(perturbation=mark_as_example(variant.condition.perturbation))
        if not (info := self._find_episode(variant, seed) or self._find_episode(example, seed)):
            self._validate_rollouts()
            self._run_recording_tasks(iter([self._create_task(example, seed)]), is_urgent=True)
            if not (info := self._find_episode(example, seed)):
                raise VisitorError(f"The episode on seed {seed} differs from a stored replay of it.")
        return info

    def call_in_worker[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """Return `function(*arguments)` from a local worker, which has imported torch. `Store` pickles."""
        return self._call_on_slot(lambda slot: slot.worker(function, *arguments))

    def call_with_simulator[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """As `call_in_worker`, for a `function` that runs a simulator. Its last argument is `send_heartbeat`.

        Raises:
            WorkerDiedError: If the simulator hangs or ends its process.
        """
        try:
            return self._call_on_slot(lambda slot: slot.call_with_watchdog(function, *arguments))
        except WorkerStalledError as error:
            raise WorkerStalledError("The simulator hung for longer than --timeout.") from error
        except (WorkerDiedError, SystemExit) as error:
            raise WorkerDiedError("The simulator ended its process.") from error

    def create_finding(
        self,
        kind: str,
        cause: Cause,
        extent: float,
        step_ranges: Sequence[StepRange],
        *,
        sentence: str,
        evidence: str,
        advice: str,
        other: str = "",
    ) -> Finding:
        """Create a finding of one of `CAUSE_KINDS`.

        Args:
            extent: The degree to which the agent is affected, from 0 to 1. It scales the severity.
            step_ranges: Steps of the stored episodes of one agent and condition. The first is the clip.
            other: The id of a checkpoint to compare with.
        """
        episode_id, start, end = step_ranges[0]
        agent = next(agent for agent in self.run_agents if episode_id in agent.condition_by_episode)
        title, weight = CAUSE_KINDS[kind]
        return Finding(
            kind=kind,
            title=title,
            agent=agent.id,
            condition=agent.condition_by_episode[episode_id].name,
            episode=episode_id,
            start=start,
            end=end,
            severity=round(weight * (0.6 + 0.4 * min(max(extent, 0), 1)), 3),
            sentence=sentence,
            evidence=evidence,
            advice=advice,
            other=other,
            steps=group_step_ranges(step_ranges),
            cause=cause,
        )

    def _call_on_slot[Result](self, function: Callable[[Slot], Result]) -> Result:
        results: list[Result] = []
        self.scheduler.run_tasks(self.share, iter([lambda slot: results.append(function(slot))]))
        return results[0]

    def _validate_rollouts(self) -> None:
        if message := self.rollout_error:
            raise VisitorError(message)

    def _find_episode(self, variant: Variant, seed: int) -> EpisodeInfo | None:
        """Return the stored episode of `variant` on `seed`, unless a smaller step cap has cut it off."""
        agent, condition = self.get_agent(variant.agent_id), variant.condition
        env_args = normalise_env_args(agent.spec, condition.env_args)
        episodes = list_matching_episodes(agent, [seed], condition.greedy, env_args, condition.perturbation)
        return next(
            (info for info in episodes if not has_smaller_step_cap(agent, info, condition.step_cap)), None
        )

    def _create_task(self, variant: Variant, seed: int) -> Task:
        agent_id, condition = variant
        options = RecordOptions(greedy=condition.greedy, max_steps=condition.step_cap)
        env_args = normalise_env_args(self.get_agent(agent_id).spec, condition.env_args)
        return partial(
            _record_episode, EpisodeTask(agent_id, seed, options, "", env_args, condition.perturbation)
        )

    def _run_recording_tasks(self, tasks: Iterator[Task], is_urgent: bool) -> None:
        try:
            self.scheduler.run_tasks(self.share, tasks, is_urgent)
        finally:
            self.pool.reload_agents()


def _record_episode(task: EpisodeTask, slot: Slot) -> None:
    if error := slot.record_episode(task):
        raise VisitorError(error)
