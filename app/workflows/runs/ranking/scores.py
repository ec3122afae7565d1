"""One score for each run of one environment, from a checkpoint or from its training log."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import isfinite

import numpy as np

from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.runs import RunEntry, RunGroup
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.runs.curves import drop_superseded
from rlvisitor.app.workflows.runs.metrics import (
    choose_condition_name,
    compute_recorded_metric,
    describe_metric,
    load_series,
)
from rlvisitor.app.workflows.runs.ranking.options import RankingOptions
from rlvisitor.cache.store import Store

# A logged score is the mean over this final fraction of the training steps, as one value can be one episode.
LOGGED_WINDOW_FRACTION = 0.05


class RunScore(FrozenModel):
    """The score of one run, before any normalisation."""

    run: str
    group: str
    env: str
    score: float
    step: int | None
    """The training step of the checkpoint, or of the last logged value."""
    agent: str | None = None
    condition: str | None = None
    """`agent` and `condition` are None for a logged metric."""


@dataclass(frozen=True)
class EnvironmentScores:
    """The scores of the compared groups in one environment."""

    environment: Environment
    groups: Sequence[RunGroup]
    checkpoints: dict[str, AgentEntry]
    """By run id, the compared checkpoint with only the episodes of its group's condition, if it has one."""
    scores: dict[str, RunScore]
    """By run id, for the runs that have a finite score."""

    def list_scores(self, group_name: str) -> list[RunScore]:
        return [score for score in self.scores.values() if score.group == group_name]


def load_scores(
    store: Store, environment: Environment, groups: Sequence[RunGroup], options: RankingOptions
) -> EnvironmentScores:
    """Score the runs of `groups` on `options.metric`, at or before `options.step`."""
    checkpoints, scores = _select_checkpoints(environment, groups, options), {}
    is_recorded = describe_metric(options.metric).is_recorded
    values: dict[str, float] = {}
    if is_recorded:
        for condition_name in {agent.default_group.name for agent in checkpoints.values()}:
            agents = [agent for agent in checkpoints.values() if agent.default_group.name == condition_name]
            values |= compute_recorded_metric(store, environment, agents, options.metric, condition_name)
    for group in groups:
        series_by_run = {} if is_recorded else load_series(store, environment, group.runs, options.metric)
        for run in group.runs:
            agent = checkpoints.get(run.id) if is_recorded else None
            step, value = None, np.nan
            if agent:
                step, value = agent.spec.training_step, values.get(agent.id, np.nan)
            elif series := series_by_run.get(run.id):
                step, value = compute_logged_score(series.scalars, options.step)
            if isfinite(value):
                scores[run.id] = RunScore(
                    run=run.name,
                    group=group.name,
                    env=environment.title,
                    score=value,
                    step=step,
                    agent=agent.id if agent else None,
                    condition=agent.default_group.name if agent else None,
                )
    return EnvironmentScores(environment, groups, checkpoints, scores)


def compute_logged_score(series: ScalarSeries, max_step: int | None) -> tuple[int | None, float]:
    """Return the last step up to `max_step`, and the mean of the finite values in the window before it.

    The mean is NaN if there are none, as for a run that diverged.
    """
    steps, values = drop_superseded(series)
    if not (count := len(steps) if max_step is None else int(steps.searchsorted(max_step, "right"))):
        return None, np.nan
    last_step = int(steps[count - 1])
    window = values[steps.searchsorted(last_step - LOGGED_WINDOW_FRACTION * abs(last_step)) : count]
    window = window[np.isfinite(window)]
    return last_step, float(window.mean()) if len(window) else np.nan


def _select_checkpoints(
    environment: Environment, groups: Sequence[RunGroup], options: RankingOptions
) -> dict[str, AgentEntry]:
    """Return each run's last checkpoint in the common condition, or in its group's own if it lacks that."""
    candidates = {run.id: _list_candidates(run, options.step) for group in groups for run in group.runs}

    def choose_condition(runs: Iterable[RunEntry]) -> str:
        last_agents = tuple(agent for run in runs for agent in candidates[run.id][-1:])
        return options.condition or choose_condition_name(replace(environment, agents=last_agents))

    def select_in_condition(runs: Iterable[RunEntry], condition_name: str) -> dict[str, AgentEntry]:
        agents = {
            run.id: agent for run in runs for agent in candidates[run.id] if agent.find_group(condition_name)
        }
        return {run_id: agent.select_condition(condition_name) for run_id, agent in agents.items()}

    common_name = choose_condition(run for group in groups for run in group.runs)
    checkpoints: dict[str, AgentEntry] = {}
    for group in groups:
        checkpoints |= select_in_condition(group.runs, common_name) or select_in_condition(
            group.runs, choose_condition(group.runs)
        )
    return checkpoints


def _list_candidates(run: RunEntry, max_step: int | None) -> list[AgentEntry]:
    return [
        agent
        for agent in run.agents
        if agent.episodes
        and (max_step is None or ((step := agent.spec.training_step) is not None and step <= max_step))
    ]
