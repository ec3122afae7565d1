"""Interventions at one step: rollouts with a forced action, and whether they avoid the failure."""

import uuid
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import (
    ACTION_MASK,
    LIFE_LOST,
    SUCCESS_SIGNALS,
    EpisodeInfo,
    summarise_endings,
)
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.core.success.judge import DefinitionResults
from rlvisitor.analysis.core.success.outcome import Outcome
from rlvisitor.analysis.core.success_definition import evaluate_definition, parse_definition
from rlvisitor.analysis.diagnosis.critical_step import list_candidate_actions
from rlvisitor.app.workflows.comparison.branch_rollouts import BranchRunner, clip_horizon
from rlvisitor.app.workflows.critical_step.planning import CriticalStepPlan
from rlvisitor.cache.episodes.columns import read_selected_columns
from rlvisitor.cache.store import Store

# A branch that is truncated sooner than this after the recorded failure may only have postponed it.
MIN_SURVIVAL_STEPS = 10


class BranchResult(NamedTuple):
    """How a rollout from a recorded step ended."""

    avoids_failure: bool
    outcome: Outcome | None
    """None if the episode was still running at the horizon."""
    length: int


class Rescue(NamedTuple):
    """An intervention that avoids the failure."""

    action: Array
    hold: int
    branch: BranchResult


class StepResult(NamedTuple):
    """The interventions that avoid the failure at one step."""

    rescues: list[Rescue]
    action_count: int
    """The number of candidate actions."""
    rollout_count: int
    is_confounded: bool = False
    """Whether the unchanged rollout also avoided the failure, so that no rescue counts."""


class _Branch(NamedTuple):
    columns: Mapping[str, Array]
    terminated: bool
    truncated: bool
    """Whether the environment truncated it."""


class InterventionTester:
    """A runner and judge of the branches of one plan. They continue the episode's random streams."""

    def __init__(self, store: Store, plan: CriticalStepPlan, trust: bool) -> None:
        from rlvisitor.analysis.envs.replay_prefix import ReplayCache

        self._store, self._plan, self._trust = store, plan, trust
        self._replay_cache = ReplayCache()
        self._greedy = plan.episode.info.greedy is not False
        expression = plan.agent.success_definition if plan.life is None else None
        self._definition = parse_definition(expression) if expression else None
        self._recorded_columns = read_selected_columns(
            plan.episode, plan.agent.spec.action, self._definition.columns if self._definition else ()
        )

    def test_step(self, t: int, rescued_hold: int | None = None) -> StepResult:
        """Force each candidate action at step `t`, for shorter holds until one avoids the failure.

        If `rescued_hold` is given, test all the holds that are shorter than it instead.
        """
        plan, episode, runner = self._plan, self._plan.episode, self._create_runner(t)
        mask = episode.read_signals(np.array([t]))[ACTION_MASK][0] if ACTION_MASK in episode.arrays else None
        actions = list_candidate_actions(plan.agent.spec.action, episode.actions, t, mask)
        rescues: list[Rescue] = []
        lengths: dict[int, int] = {}
        rollout_count = 0
        for hold in plan.holds:
            if rescued_hold and hold >= rescued_hold:
                continue
            recorded_actions = episode.actions[t : min(t + hold, plan.steps.stop)]
            for index, action in enumerate(actions):
                is_recorded = (recorded_actions.reshape(len(recorded_actions), -1) == action).all()
                # If a longer hold ended within `hold` steps, this rollout would be the same.
                if is_recorded or lengths.get(index, hold + 1) <= hold:
                    continue
                branch = self._run_branch(runner, t, (action, hold))
                lengths[index], rollout_count = branch.length, rollout_count + 1
                if branch.avoids_failure:
                    rescues.append(Rescue(action, hold, branch))
            if rescues and not rescued_hold:
                break
        if rescues and not self._reproduces_recording:
            rollout_count += 1
            if self._run_branch(runner, t, None).avoids_failure:
                return StepResult([], len(actions), rollout_count, is_confounded=True)
        return StepResult(rescues, len(actions), rollout_count)

    @cached_property
    def _reproduces_recording(self) -> bool:
        """Whether the unchanged agent repeats the recorded actions of the searched steps, and fails.

        It does not if the actions were sampled by another RNG, as in training, or computed on another device.
        """
        steps, episode = self._plan.steps, self._plan.episode
        sink = _ActionCollector()
        for _ in self._create_runner(steps.start).iter_rollout(None, self._greedy, len(steps), sink=sink):
            pass
        return (
            np.array_equal(np.ravel(sink.actions), episode.actions[steps.start : steps.stop].ravel())
            and not self._run_branch(self._create_runner(steps[-1]), steps[-1], None).avoids_failure
        )

    def _create_runner(self, t: int) -> BranchRunner:
        plan = self._plan
        return BranchRunner(
            self._store, plan.branches, plan.episode, t, plan.agent.id, self._trust, self._replay_cache
        )

    def _run_branch(
        self, runner: BranchRunner, t: int, forced_action: tuple[Array, int] | None
    ) -> BranchResult:
        plan = self._plan
        requested_steps = plan.steps.stop - t + plan.horizon
        max_steps = clip_horizon(plan.episode, t, requested_steps)
        roll_out = self._roll_out_with_columns if self._definition else self._roll_out
        branch = roll_out(runner, max_steps, forced_action)
        length = len(branch.columns["reward"])
        has_survived = t + length - plan.steps.stop >= min(MIN_SURVIVAL_STEPS, plan.horizon)
        if plan.life is not None:
            has_lost_life = branch.terminated or branch.columns[LIFE_LOST][-1] == 1
            return BranchResult(has_survived and not has_lost_life, None, length)
        outcome = self._judge_branch(t, branch)
        avoids_failure = outcome == "success" or (
            plan.failure == "failure" and outcome != "failure" and (branch.terminated or has_survived)
        )
        is_running = length == requested_steps and not (branch.terminated or branch.truncated)
        return BranchResult(avoids_failure, None if is_running and outcome != "success" else outcome, length)

    def _roll_out(
        self, runner: BranchRunner, max_steps: int, forced_action: tuple[Array, int] | None
    ) -> _Branch:
        """Roll out without storing the branch or computing the policy's signals."""
        rewards, metrics = [], []
        with closing(runner.iter_rollout(None, self._greedy, max_steps, forced_action)) as time_steps:
            time_step = next(time_steps)
            for time_step in time_steps:
                rewards.append(time_step.reward)
                metrics.append(time_step.metrics)
                if self._plan.life is not None and time_step.metrics.get(LIFE_LOST):
                    break
        columns = {
            name: np.array([row.get(name, np.nan) for row in metrics], np.float64)
            for name in (LIFE_LOST, *SUCCESS_SIGNALS)
        }
        return _Branch(columns | {"reward": np.array(rewards)}, time_step.terminated, time_step.truncated)

    def _roll_out_with_columns(
        self, runner: BranchRunner, max_steps: int, forced_action: tuple[Array, int] | None
    ) -> _Branch:
        """Roll out into a temporary episode, since a success definition may use any of its columns."""
        assert self._definition
        label = f"probe-{uuid.uuid4().hex[:12]}"
        try:
            branch = runner.run_rollout(label, None, self._greedy, max_steps, False, forced_action)
            columns = read_selected_columns(branch, self._plan.agent.spec.action, self._definition.columns)
        finally:
            self._plan.branches.delete_episode(label)
        return _Branch(columns, branch.info.terminated, branch.info.truncated and not branch.info.capped)

    def _judge_branch(self, t: int, branch: _Branch) -> Outcome:
        """Judge the episode that consists of the first `t` recorded steps and `branch`."""
        plan, recorded, length = self._plan, self._recorded_columns, len(branch.columns["reward"])
        columns = {
            name: np.concatenate(
                [
                    recorded[name][:t] if name in recorded else np.full(t, np.nan, np.float32),
                    branch.columns.get(name, np.full(length, np.nan, np.float32)),
                ]
            )
            for name in recorded.keys() | branch.columns.keys()
        }
        is_capped = not (branch.terminated or branch.truncated)
        info: EpisodeInfo = plan.episode.info.model_copy(
            update={
                "length": t + length,
                "total_reward": float(np.nansum(columns["reward"])),
                "terminated": branch.terminated,
                "truncated": branch.truncated or is_capped,
                "capped": is_capped,
                "ending": summarise_endings(columns, np.array([t + length]))[0],
            }
        )
        judge = plan.judge
        if self._definition:
            results = evaluate_definition(self._definition, [EpisodeSteps(info, plan.agent, columns)])
            matches = {info.id: bool(results[info.id])}
            judge = replace(judge, definition=DefinitionResults(self._definition.text, matches))
        return judge.judge_episode(plan.agent.spec, info).outcome


class _ActionCollector:
    """An `EpisodeSink` that keeps only the actions."""

    def __init__(self) -> None:
        self.actions: list[Array] = []

    def observe(self, observation: object, frame: object = None, state: object = None) -> None:
        pass

    def step(self, action: Array | int, reward: float, signals: object) -> None:
        self.actions.append(np.array(action))

    def backfill_signals(self, signals: object) -> None:
        pass
