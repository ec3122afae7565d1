"""The trials of one diagnosis, which its experiments share."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, takewhile
from statistics import fmean

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.success.judge import (
    DefinitionResults,
    OutcomeJudge,
    infer_judge,
    make_simulator_key,
)
from rlvisitor.analysis.diagnosis.experiments.trial import Sample, Trial, Variant
from rlvisitor.app.workflows.diagnose.scheduler import Task, TaskScheduler, TimeShare
from rlvisitor.app.workflows.diagnose.slots import Slot
from rlvisitor.app.workflows.diagnose.trial_playing import TrialTask, read_trial
from rlvisitor.cache.store import Store

# Long enough to amortise a call to a worker, and short enough to switch between experiments.
TASK_SECONDS = 0.25
MAX_VARIANT_ERRORS = 3
# Above this many episodes, the judge is inferred again only after growth by `JUDGE_GROWTH_FACTOR`.
MAX_EAGERLY_JUDGED_EPISODES = 1000
JUDGE_GROWTH_FACTOR = 1.25


@dataclass
class _VariantState:
    trials: dict[int, Trial] = field(default_factory=dict)
    pending_seeds: set[int] = field(default_factory=set)
    errors: dict[int, str] = field(default_factory=dict)
    """How the simulator failed, by seed."""
    played_count: int = 0
    played_seconds: float = 0

    def find_error(self, seeds: Sequence[int]) -> str | None:
        """Return a failure that ends the play of `seeds`. A rare one leaves other seeds playable."""
        is_abandoned = not self.trials or len(self.errors) >= MAX_VARIANT_ERRORS
        return next((error for seed, error in [*self.errors.items()] if is_abandoned or seed in seeds), None)

    def get_batch_size(self) -> int:
        """Return the seed count of the next task, which at most doubles while the estimate is rough."""
        if not self.played_seconds:
            return 1
        return max(1, min(2 * self.played_count, int(TASK_SECONDS * self.played_count / self.played_seconds)))


class TrialPool:
    """A thread-safe cache of trials by variant and seed, which plays the missing ones until `deadline`.

    Args:
        agent: The diagnosed agent. Every variant's agent must belong to its environment.
        deadline: A value of `time.monotonic`.
    """

    def __init__(self, store: Store, agent: AgentEntry, scheduler: TaskScheduler, deadline: float) -> None:
        self.deadline = deadline
        self.played_count = self.played_step_count = 0
        self.step_seconds: float | None = None
        self.recording_lock = threading.Lock()
        self._store, self._agent, self._scheduler = store, agent, scheduler
        self._catalog_lock = threading.Lock()
        self._changed = threading.Condition()
        self._states: dict[Variant, _VariantState] = defaultdict(_VariantState)
        self._uncapped_infos: list[EpisodeInfo] = []
        self._judge, self._judged_count = OutcomeJudge(), -1
        self.reload_agents()

    def reload_agents(self) -> None:
        """Read the catalog again, after episodes were stored."""
        with self._catalog_lock:
            environment = self._store.load_catalog().get_agent_environment(self._agent.id)
            self.agents = {agent.id: agent for agent in environment.agents}

    def play_variants(
        self, share: TimeShare, variants: Sequence[Variant], seeds: Sequence[int]
    ) -> list[Sample]:
        """Return a sample of each of `variants` on `seeds`, which are played in rounds over the variants."""
        with self._changed:
            states = [self._states[variant] for variant in variants]
        for variant, state in zip(variants, states, strict=True):
            self._read_stored_trials(variant, state, seeds)
        self._scheduler.run_tasks(share, self._iter_tasks(variants, states, seeds))
        seed_set = {*seeds}
        with self._changed:
            # Another experiment may be playing some of the seeds.
            self._changed.wait_for(lambda: all(seed_set.isdisjoint(state.pending_seeds) for state in states))
        # Other experiments' trials change the judge, and samples that are compared need the same one.
        judge, samples = self._get_judge(), []
        for variant, state in zip(variants, states, strict=True):
            # The episodes that finished after a gap are the shorter ones, which is a bias.
            trials = [state.trials[seed] for seed in takewhile(state.trials.__contains__, seeds)]
            sample = self._apply_judge(judge, variant, trials)
            is_complete = len(trials) == len(seeds)
            samples.append(
                replace(
                    sample, is_complete=is_complete, error=None if is_complete else state.find_error(seeds)
                )
            )
        return samples

    def get_episode_seconds(self, variant: Variant) -> float | None:
        """Return the mean time of the variant's trials, or else an estimate from its stored episodes."""
        if (state := self._states.get(variant)) and state.played_count:
            return state.played_seconds / state.played_count
        if self.step_seconds and (group := self.agents[variant.agent_id].find_group(variant.condition.name)):
            return self.step_seconds * fmean(info.length for info in group.episodes)
        return None

    def judge_trials(self, variant: Variant, trials: Sequence[Trial]) -> Sample:
        """Judge `trials` on the evidence of the stored episodes and of all trials so far."""
        return self._apply_judge(self._get_judge(), variant, trials)

    def _apply_judge(self, judge: OutcomeJudge, variant: Variant, trials: Sequence[Trial]) -> Sample:
        spec = self.agents[variant.agent_id].spec
        if expression := self._agent.success_definition:
            matches = {
                trial.info.id: trial.matches_definition
                for trial in trials
                if trial.matches_definition is not None
            }
            judge = replace(judge, definition=DefinitionResults(expression, matches))
        return Sample(
            variant, tuple(trials), tuple(judge.judge_episode(spec, trial.info) for trial in trials)
        )

    def _get_judge(self) -> OutcomeJudge:
        simulator_key = make_simulator_key(self._agent.spec)
        with self._changed:
            evidence = [
                (agent.spec, agent.episodes)
                for agent in self.agents.values()
                if make_simulator_key(agent.spec) == simulator_key
            ]
            if self._uncapped_infos:
                evidence.append((self._agent.spec, tuple(self._uncapped_infos)))
            count = sum(len(episodes) for _, episodes in evidence)
            growth_factor = JUDGE_GROWTH_FACTOR if count > MAX_EAGERLY_JUDGED_EPISODES else 1
            if count > growth_factor * self._judged_count:
                self._judge, self._judged_count = infer_judge(evidence), count
            return self._judge

    def _read_stored_trials(self, variant: Variant, state: _VariantState, seeds: Sequence[int]) -> None:
        agent = self.agents[variant.agent_id]
        if (group := agent.find_group(variant.condition.name)) is None:
            return
        missing_seeds = {*seeds} - {*state.trials}
        for info in group.episodes:
            if info.seed is not None and info.seed in missing_seeds:
                # An episode that was deleted meanwhile, or is corrupt, is played instead.
                with suppress(VisitorError):
                    state.trials[info.seed] = read_trial(self._store.open_episode(info.id), info, agent)

    def _iter_tasks(
        self, variants: Sequence[Variant], states: Sequence[_VariantState], seeds: Sequence[int]
    ) -> Iterator[Task]:
        # Each variant's lowest unclaimed index in `seeds`. The variant that is furthest behind is next.
        next_indices = dict.fromkeys(range(len(variants)), 0)
        while next_indices and time.monotonic() < self.deadline:
            index = min(next_indices, key=next_indices.__getitem__)
            state = states[index]
            with self._changed:
                missing_indices = (
                    seed_index
                    for seed_index in range(next_indices[index], len(seeds))
                    if seeds[seed_index] not in state.trials and seeds[seed_index] not in state.pending_seeds
                )
                seed_indices = (
                    [] if state.find_error(seeds) else [*islice(missing_indices, state.get_batch_size())]
                )
                batch_seeds = [seeds[seed_index] for seed_index in seed_indices]
                state.pending_seeds.update(batch_seeds)
            if batch_seeds:
                next_indices[index] = seed_indices[-1] + 1
                yield partial(self._play_batch, variants[index], state, batch_seeds)
            else:
                del next_indices[index]

    def _play_batch(self, variant: Variant, state: _VariantState, seeds: list[int], slot: Slot) -> None:
        task = TrialTask(variant, seeds, self._agent.success_definition, self.deadline - time.monotonic())
        try:
            trials, error, seconds = slot.play_trials(task)
            with self._changed:
                state.trials.update(zip(seeds, trials, strict=False))
                if error:
                    state.errors[seeds[len(trials)]] = error
                state.played_count += len(trials)
                state.played_seconds += seconds if trials else 0
                self.played_count += len(trials)
                self.played_step_count += sum(trial.info.length for trial in trials)
                # Another wrapper or version may have other rewards and success flags.
                if not (variant.condition.perturbation and variant.condition.perturbation.setting):
                    self._uncapped_infos += (trial.info for trial in trials if not trial.info.capped)
        finally:
            with self._changed:
                state.pending_seeds.difference_update(seeds)
                self._changed.notify_all()
