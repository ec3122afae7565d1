"""Validation of a critical step request, and selection of the failure that it is about."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from rlvisitor.analysis.agents.loaders import get_policy_remedy, has_policy
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.attachment import NO_SIMULATOR_REASON
from rlvisitor.analysis.core.catalog import AgentEntry, Catalog
from rlvisitor.analysis.core.episode import ACTION_MASK, LIFE_LOST
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.core.success.judge import OutcomeJudge, infer_judge
from rlvisitor.analysis.core.success.outcome import SOURCE_DESCRIPTIONS
from rlvisitor.analysis.diagnosis.critical_step import list_candidate_actions
from rlvisitor.app.workflows.comparison.branch_rollouts import get_episode_cache_key, get_replay_error
from rlvisitor.cache.derived.branch_rollouts import BranchCache
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store

# Increment when the search changes.
CACHE_VERSION = 1
DEFAULT_HOLDS = (10, 3, 1)
# With more candidate actions than `MAX_ACTIONS_FOR_ALL_HOLDS`.
REDUCED_HOLDS, MAX_ACTIONS_FOR_ALL_HOLDS = (10, 1), 9
# In a survival task and after a life loss, a later failure than this is a separate one.
SURVIVAL_HORIZON = 100
GOAL_HORIZON = 1000
# The number of steps before a life loss that are searched, unless the search is exhaustive.
LIFE_SEARCH_STEPS = 120
FAILED_OUTCOMES = ("failure", "timeout")

FailureKind = Literal["failure", "timeout", "life-loss"]


class CriticalStepRequest(FrozenModel):
    """A search for the last step of `episode` at which another action avoids its failure."""

    episode: str
    life: int | None = Field(None, ge=1)
    """The lost life to analyse, from 1. By default the episode's outcome, or else its last lost life."""
    hold: int | None = Field(None, ge=1, le=1000)
    """The number of steps for which an action is forced. By default the search chooses it."""
    horizon: int | None = Field(None, ge=1, le=27_000)
    """The number of steps after the recorded failure within which a branch must not fail."""
    exhaustive: bool = False
    """Whether to test every step after the critical one, however long it takes."""


@dataclass(frozen=True)
class CriticalStepPlan:
    """A validated request, with its failure and its defaults resolved."""

    request: CriticalStepRequest
    episode: Episode
    agent: AgentEntry
    judge: OutcomeJudge
    failure: FailureKind
    life: int | None
    steps: range
    """The steps to search. The failure is the result of the last one."""
    holds: tuple[int, ...]
    """In descending order."""
    action_count: int
    horizon: int
    branches: BranchCache


def list_failure_steps(episode: EpisodeSteps) -> list[int] | None:
    """Return None if `episode` has no critical step to search for, and else the choices of `life`.

    These are the steps of its life losses, or no steps if the search is about its outcome.
    """
    if not has_policy(episode.agent.spec) or get_replay_error(episode.agent, episode.info):
        return None
    if episode.judgement.outcome in FAILED_OUTCOMES:
        return []
    return _find_life_losses(episode.stored_columns.get(LIFE_LOST)) or None


def plan_critical_step(store: Store, catalog: Catalog, request: CriticalStepRequest) -> CriticalStepPlan:
    """Validate `request` without running anything.

    Raises:
        VisitorError: If the episode did not fail, has no lost life `life`, or cannot be continued.
    """
    episode = store.open_episode(request.episode)
    agent = catalog.get_agent(episode.info.agent)
    if agent.spec.attachment:
        raise VisitorError(f"Other actions cannot be tested. {NO_SIMULATOR_REASON}")
    if agent.spec.is_imported:
        raise VisitorError(
            "This episode was imported, so the workspace has no policy or simulator to test other actions in."
        )
    if not has_policy(agent.spec):
        raise VisitorError(
            f"The workspace has the episodes of {agent.title}, but no network that could act after a "
            f"forced action.{get_policy_remedy(agent.spec)}"
        )
    if error := get_replay_error(agent, episode.info):
        raise VisitorError(error)
    judge = agent.judge or infer_judge([(agent.spec, agent.episodes)])
    failure, life, steps = _select_failure(episode, agent, judge, request)
    action_count = len(list_candidate_actions(agent.spec.action, episode.actions, steps[-1], None))
    holds: tuple[int, ...] = DEFAULT_HOLDS if action_count <= MAX_ACTIONS_FOR_ALL_HOLDS else REDUCED_HOLDS
    if ACTION_MASK in episode.arrays:
        if request.hold not in (None, 1):
            raise VisitorError(f"With action masks, `hold` must be 1, got {request.hold}.")
        holds = (1,)
    elif request.hold:
        holds = (request.hold,)
    rule = judge.get_rule(agent.spec, episode.info)
    is_survival = life is not None or (rule.truncation == "success" and not judge.definition)
    horizon = request.horizon or (SURVIVAL_HORIZON if is_survival else GOAL_HORIZON)
    # Another episode can change the inferred rules. Its result under a definition cannot affect this one.
    rules = (judge.end_flags, judge.has_success_flag, judge.task, rule, agent.success_definition)
    branches = BranchCache.from_request(
        store,
        agent.id,
        f"critical-step-v{CACHE_VERSION}",
        get_episode_cache_key(episode.info),
        repr((failure, steps, holds, horizon, request.exhaustive, rules)),
    )
    return CriticalStepPlan(
        request, episode, agent, judge, failure, life, steps, holds, action_count, horizon, branches
    )


def _select_failure(
    episode: Episode, agent: AgentEntry, judge: OutcomeJudge, request: CriticalStepRequest
) -> tuple[FailureKind, int | None, range]:
    """Return the kind of failure, the number of the lost life if it is one, and the steps that lead to it."""
    # Only the catalog's info has the ending of an episode in an older format.
    info = next((info for info in agent.episodes if info.id == episode.info.id), episode.info)
    outcome, source = judge.judge_episode(agent.spec, info)
    if request.life is None and outcome in FAILED_OUTCOMES:
        return "timeout" if outcome == "timeout" else "failure", None, range(len(episode))
    life_losses = _find_life_losses(episode.scalars.get(LIFE_LOST))
    if request.life and request.life > len(life_losses):
        raise VisitorError(
            f"`life` must be at most {len(life_losses)}, the number of lives that this episode lost, "
            f"got {request.life}."
        )
    if life := request.life or len(life_losses):
        start, end = life_losses[life - 2] + 1 if life > 1 else 0, life_losses[life - 1] + 1
        return (
            "life-loss",
            life,
            range(start if request.exhaustive else max(start, end - LIFE_SEARCH_STEPS), end),
        )
    if outcome == "success":
        raise VisitorError(
            f"This episode did not fail: it is a success according to {SOURCE_DESCRIPTIONS[source]}."
        )
    raise VisitorError(
        "It is unknown whether this episode failed, so there is no failure to avoid. "
        "Define success with `rlvisitor success EXPRESSION`."
    )


def _find_life_losses(life_lost: Array | None) -> list[int]:
    return [] if life_lost is None else [*map(int, np.flatnonzero(life_lost == 1))]
