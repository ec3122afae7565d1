"""What if: rollouts from a recorded step with a forced action, another agent, or both."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from rlvisitor.analysis.agents.loaders import has_policy
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry, Catalog
from rlvisitor.analysis.core.conditions import ACTION_SELECTION_NAMES
from rlvisitor.analysis.core.episode import ACTION_MASK, LIFE_LOST
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.diagnosis.return_statistics import ReturnComparison, compare_returns
from rlvisitor.analysis.diagnosis.rollout_statistics import RolloutStatistics
from rlvisitor.app.workflows.common.agent_compatibility import (
    get_compatibility_error,
    validate_comparable_agents,
)
from rlvisitor.app.workflows.common.validation import validate_step
from rlvisitor.app.workflows.comparison.branch_rollouts import (
    BranchRunner,
    clip_horizon,
    get_episode_cache_key,
    get_replay_error,
)
from rlvisitor.app.workflows.summaries.clips import LEAD_IN_STEPS, DivergenceClip
from rlvisitor.cache.derived.branch_rollouts import BranchCache
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store

MAX_STEPS = 2_000_000
# The label of the only rollout whose frames are rendered.
RENDERED_BRANCH = "changed-0"
MAX_VIDEO_STEPS = 200
MAX_LISTED_DIMENSIONS = 8


def _wrap_scalar(action: object) -> object:
    return (action,) if isinstance(action, Real) else action


class WhatIfRequest(FrozenModel):
    """An intervention at step `t` of `episode`. It needs an `action`, another `agent`, or both."""

    hashed_name: ClassVar[str] = "Question"

    episode: str
    t: int = Field(ge=0)
    action: Annotated[str | tuple[float, ...] | None, BeforeValidator(_wrap_scalar)] = None
    """The action to force: a name, or a number for each dimension."""
    agent: str | None = None
    """The id of the agent that acts from step `t` on. By default the recorded agent."""
    hold: int = Field(1, ge=1, le=27_000)
    """The action repeat: the number of steps for which `action` is forced."""
    rollouts: int = Field(20, ge=1, le=1000)
    horizon: int = Field(200, ge=1, le=27_000)
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of the first rollout. Rollout i uses `seed + i`."""
    greedy: bool | None = None
    """Whether the actions are deterministic. By default as in the recorded episode."""
    reseed: bool = Field(True, repr=False)
    """If False, a single rollout continues the episode's random streams, and `seed` has no effect."""


class WhatIfResult(FrozenModel):
    """The returns over `horizon` steps with the intervention, without it, and in the recording."""

    key: str
    """The key of the `BranchCache` that holds the rollouts."""
    change: str
    """A description of the intervention."""
    horizon: int
    """The number of steps that the recording or the longest rollout lasts, up to `requested_horizon`."""
    requested_horizon: int
    happened: RolloutStatistics
    """The recorded episode."""
    changed: RolloutStatistics
    """The rollouts with the intervention."""
    unchanged: RolloutStatistics | None
    """Rollouts of the recorded agent, with common random numbers. None if its network is not stored."""
    against_unchanged: ReturnComparison | None
    """The paired comparison of `changed` with `unchanged`. None if `certain`."""
    certain: bool
    """Whether the rollouts are deterministic, in which case only one is reported."""
    setback: str
    """The event that `RolloutStatistics.setbacks` counts."""
    filmed: bool
    """Whether the first changed rollout has frames."""
    reseed: bool = True

    @property
    def sentence(self) -> str:
        """A summary of the result."""
        changed, recorded = format_number(self.changed.mean.value), format_number(self.happened.mean.value)
        unchanged = format_number(self.unchanged.mean.value) if self.unchanged else recorded
        extent = "next" if self.horizon == self.requested_horizon else "remaining"
        summary = (
            f"{self.change} gives a {'return' if self.certain else 'mean return'} of {changed} over "
            f"the {extent} {format_count(self.horizon, 'step')}, against {recorded} in the recording."
        )
        if not self.reseed:
            if unchanged != recorded:
                summary += f" An unchanged rollout gives {unchanged}."
            return f"{summary} The rollout continues the episode's random stream."
        if self.certain:
            if unchanged != recorded:
                summary += f" An unchanged rollout, reseeded at this step, gives {unchanged}."
            return f"{summary} The rollouts are deterministic."
        if not (self.unchanged and (comparison := self.against_unchanged)):
            return summary
        conclusion = (
            f"so the change {'raises' if comparison.difference.value > 0 else 'lowers'} the return"
            if comparison.is_significant
            else f"and the difference is not significant over {format_count(comparison.episodes, 'rollout')}"
        )
        if comparison.needed and not comparison.is_significant:
            conclusion += f": one of this size needs about {comparison.needed:,}"
        return (
            f"{summary} Unchanged rollouts, reseeded like the changed ones, give {unchanged}, {conclusion}."
        )


@dataclass(frozen=True)
class WhatIfPlan:
    """A validated request, with its ids and its action resolved."""

    request: WhatIfRequest
    episode: Episode
    recorded_agent: AgentEntry
    rollout_agent: AgentEntry
    action: Array | None
    branches: BranchCache


class _RolloutOutcome(NamedTuple):
    rewards: Array
    has_failed: bool
    """Whether it lost a life or terminated."""


def plan_what_if(store: Store, catalog: Catalog, request: WhatIfRequest) -> WhatIfPlan:
    """Validate `request` without running anything.

    Raises:
        VisitorError: If the request is invalid, the episode cannot be replayed, or the agents are
            incompatible.
    """
    episode = store.open_episode(request.episode)
    recorded_agent = catalog.get_agent(episode.info.agent)
    rollout_agent = catalog.get_agent(request.agent) if request.agent else recorded_agent
    validate_step(episode, request.t)
    if request.action is None and rollout_agent is recorded_agent:
        raise VisitorError("Give an action to force, or another agent to switch to.")
    if request.rollouts * request.horizon > MAX_STEPS:
        raise VisitorError(
            f"`rollouts * horizon` must be <= {MAX_STEPS:,}, got rollouts={request.rollouts}, "
            f"horizon={request.horizon}."
        )
    if error := (
        get_replay_error(recorded_agent, episode.info)
        or get_compatibility_error(store, recorded_agent, rollout_agent)
    ):
        raise VisitorError(error)
    validate_comparable_agents(store, [rollout_agent])
    spec = recorded_agent.spec.action
    action = None if request.action is None else _parse_action(request.action, spec)
    if action is not None and spec.kind == "discrete":
        masks = episode.read_signals(np.array([request.t])).get(ACTION_MASK)
        if masks is not None and (request.hold > 1 or not masks[0, action - spec.start]):
            raise VisitorError(
                "With action masks, `action` must be valid at the step and `hold` must be 1, got "
                f"action={spec.format_action(action)}, hold={request.hold}."
            )
    cache_key = get_episode_cache_key(episode.info)
    # `reseed` is not part of the request's `repr`, so that the keys of reseeded rollouts are stable.
    key_parts = (request, cache_key) if request.reseed else (request, cache_key, "no reseed")
    branches = BranchCache.from_request(store, recorded_agent.id, *key_parts)
    return WhatIfPlan(request, episode, recorded_agent, rollout_agent, action, branches)


def execute_what_if(
    store: Store, plan: WhatIfPlan, progress: Progress = ignore_progress, trust: bool = False
) -> WhatIfResult:
    """Run the changed and the unchanged rollouts on the same seeds. The result is cached."""
    if cached_result := plan.branches.read_result(WhatIfResult):
        return cached_result
    request, episode = plan.request, plan.episode
    greedy = episode.info.greedy is not False if request.greedy is None else request.greedy
    horizon = clip_horizon(episode, request.t, request.horizon)
    forced_action = None if plan.action is None else (plan.action, request.hold)
    agents = {"changed": plan.rollout_agent}
    if has_policy(plan.recorded_agent.spec):
        agents["unchanged"] = plan.recorded_agent
    runners = {
        condition: BranchRunner(store, plan.branches, episode, request.t, agent.id, trust)
        for condition, agent in agents.items()
    }
    outcomes: dict[str, list[_RolloutOutcome]] = {condition: [] for condition in runners}
    is_deterministic = has_frames = False
    for index in range(request.rollouts):
        progress(f"Rollout {index + 1:,} of {request.rollouts:,}", index / request.rollouts)
        for condition, runner in runners.items():
            label = f"{condition}-{index}"
            branch = runner.run_rollout(
                label=label,
                seed=request.seed + index if request.reseed else None,
                greedy=greedy,
                max_steps=horizon,
                render_frames=label == RENDERED_BRANCH and not episode.info.no_frames_reason,
                forced_action=forced_action if condition == "changed" else None,
            )
            outcomes[condition].append(_read_outcome(branch, 0, horizon))
            has_frames |= branch.frames is not None
        if is_deterministic := not request.reseed or (
            index == 1 and greedy and _are_rollouts_deterministic(plan.branches, runners)
        ):
            break
    recorded_outcome = _read_outcome(episode, request.t, horizon)
    horizon = max(len(outcome.rewards) for outcome in chain([recorded_outcome], *outcomes.values()))
    statistics = {
        condition: _summarise_outcomes(rollouts[:1] if is_deterministic else rollouts, horizon)
        for condition, rollouts in outcomes.items()
    }
    changed, unchanged = statistics["changed"], statistics.get("unchanged")
    comparison = (
        compare_returns(np.array(changed.returns), np.array(unchanged.returns), paired=True)
        if unchanged and not is_deterministic
        else None
    )
    result = WhatIfResult(
        key=plan.branches.key,
        change=_describe_intervention(plan, horizon),
        horizon=horizon,
        requested_horizon=request.horizon,
        happened=_summarise_outcomes([recorded_outcome], horizon),
        changed=changed,
        unchanged=unchanged,
        against_unchanged=comparison,
        certain=is_deterministic,
        setback="lost a life" if LIFE_LOST in episode.scalars else "ended",
        filmed=has_frames,
        reseed=request.reseed,
    )
    plan.branches.write_result(result)
    return result


def build_divergence_clip(plan: WhatIfPlan) -> DivergenceClip:
    """Pair the recording with the first changed rollout of an executed `plan`."""
    return DivergenceClip(
        episode=plan.episode,
        start=max(0, plan.request.t - LEAD_IN_STEPS),
        t=plan.request.t,
        max_steps=min(plan.request.horizon, MAX_VIDEO_STEPS),
        branch=plan.branches.open_episode(RENDERED_BRANCH),
    )


def _are_rollouts_deterministic(branches: BranchCache, runners: Mapping[str, BranchRunner]) -> bool:
    """Return whether no random number was consumed, and each runner's first two rollouts are identical.

    The comparison detects randomness that does not come from the environment's generators.
    """
    for condition, runner in runners.items():
        first, second = (branches.open_episode(f"{condition}-{index}") for index in (0, 1))
        first_end, second_end = (branch.read_states(np.array([len(branch)])) for branch in (first, second))
        if (
            runner.rng_was_used
            or not np.array_equal(first.actions, second.actions)
            or not np.array_equal(first.rewards, second.rewards)
            or any((first_end[key] != part).any() for key, part in second_end.items())
        ):
            return False
    return True


def _read_outcome(episode: Episode, start: int, horizon: int) -> _RolloutOutcome:
    end = start + horizon
    has_lost_life = bool((episode.scalars.get(LIFE_LOST, np.zeros(0))[start:end] == 1).any())
    has_terminated = episode.info.terminated and len(episode) <= end
    return _RolloutOutcome(episode.rewards[start:end], has_lost_life or has_terminated)


def _summarise_outcomes(outcomes: Sequence[_RolloutOutcome], horizon: int) -> RolloutStatistics:
    failure_count = sum(outcome.has_failed for outcome in outcomes)
    return RolloutStatistics.from_rewards([outcome.rewards for outcome in outcomes], failure_count, horizon)


def _parse_action(value: str | tuple[float, ...], spec: ActionSpec) -> Array:
    """Convert a discrete action's name or index, or one number per dimension, to an action of `spec`."""
    text = value if isinstance(value, str) else " ".join(f"{number:g}" for number in value)
    if spec.kind == "discrete":
        index_texts = [str(index + spec.start) for index in range(len(spec.names))]
        is_index = text in index_texts and text not in spec.names
        return np.array(int(text) if is_index else spec.get_output_index(text) + spec.start)
    dimension_count, is_continuous = len(spec.names), spec.kind == "continuous"
    low = np.array(spec.low or [0] * dimension_count)
    high = np.array(spec.high or np.subtract(spec.categories or [2] * dimension_count, 1))
    with suppress(ValueError):
        action = np.array(value.replace(",", " ").split() if isinstance(value, str) else value, np.float64)
        if (
            len(action) == dimension_count
            and (is_continuous or (action == action.round()).all())
            and (np.isfinite(action) & (low <= action) & (action <= high)).all()
        ):
            return action
    ranges = [
        f"{name} ({minimum:g} to {maximum:g})"
        for name, minimum, maximum in zip(spec.names[:MAX_LISTED_DIMENSIONS], low, high, strict=False)
    ]
    if dimension_count > MAX_LISTED_DIMENSIONS:
        ranges.append("…")
    expected = format_count(dimension_count, "number" if is_continuous else "integer")
    raise VisitorError(f"`action` must be {expected}: {', '.join(ranges)}, got {text!r}.")


def _describe_intervention(plan: WhatIfPlan, horizon: int) -> str:
    if plan.action is None:
        clauses = [f"Switching to {plan.rollout_agent.title}"]
    else:
        clauses = [f"Forcing {plan.recorded_agent.spec.action.format_action(plan.action)}"]
        if (hold := min(plan.request.hold, horizon)) > 1:
            clauses[0] += f" for {hold:,} steps"
        if plan.rollout_agent is not plan.recorded_agent:
            clauses.append(f"then {plan.rollout_agent.title}")
    if plan.request.greedy not in (None, plan.episode.info.greedy):
        clauses.append(f"with {ACTION_SELECTION_NAMES[plan.request.greedy]} actions in all rollouts")
    return ", ".join(clauses) + ("," if len(clauses) > 1 else "")
