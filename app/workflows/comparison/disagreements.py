"""DISAGREEMENTS: the steps of one agent's episodes at which another agent disagrees most."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.attachment import NO_SIMULATOR_REASON
from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.episode import zero_out_non_finite
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.diagnosis.policy_diff import (
    GREEDY_ACTION,
    compute_disagreement_mask,
    compute_disagreement_scores,
)
from rlvisitor.analysis.summaries.highlights import select_highlights
from rlvisitor.app.workflows.common.agent_compatibility import validate_comparable_agents
from rlvisitor.app.workflows.common.state_vectors import StateVectorReader
from rlvisitor.app.workflows.common.validation import validate_has_episodes
from rlvisitor.app.workflows.comparison.branch_rollouts import (
    BranchRunner,
    clip_horizon,
    get_episode_cache_key,
    get_replay_error,
)
from rlvisitor.app.workflows.diagnostics.policy_outputs import evaluate_policies
from rlvisitor.app.workflows.summaries.clips import LEAD_IN_STEPS, DivergenceClip
from rlvisitor.cache.derived.branch_rollouts import BranchCache
from rlvisitor.cache.derived.policy_outputs import PolicyOutputCache, concatenate_outputs
from rlvisitor.cache.store import Store


class DisagreementOptions(FrozenModel):
    hashed_name: ClassVar[str] = "DisagreementOptions"

    count: int = Field(5, ge=1, le=50)
    """The maximum number of clips."""
    horizon: int = Field(30, ge=1, le=500)
    """The number of steps that the other agent is rolled out for."""


class Disagreement(FrozenModel):
    """A clip from `start` to `end` (exclusive) around the step `t` at which the two agents disagree."""

    episode: str
    t: int
    start: int
    end: int
    score: float
    actions: tuple[str, str]
    """The greedy actions of the leader and of the other agent."""
    earned: tuple[float, float | None]
    """The return of each from `t` to the horizon. The second is None if there is no branch."""
    branch: str
    """The label of the other agent's rollout, or "" if the episode could not be replayed."""
    filmed: bool
    """Whether the branch has frames."""


class Disagreements(FrozenModel):
    key: str
    """The key of the `BranchCache` that holds the branches."""
    condition: str
    """The name of the condition of the leader's episodes."""
    horizon: int
    share: float
    """The fraction of the leader's steps at which the greedy actions differ."""
    clips: list[Disagreement]
    problem: str
    """Why some clips have no branch, or "" if all have one."""


def open_disagreement_cache(
    store: Store, leader: AgentEntry, other: AgentEntry, options: DisagreementOptions
) -> BranchCache:
    """Validate the two agents, and return the cache for this request, which may be empty."""
    validate_comparable_agents(store, [leader, other])
    validate_has_episodes(leader)
    return BranchCache.from_request(
        store, leader.id, other.id, options, [*map(get_episode_cache_key, leader.episodes)]
    )


def find_disagreements(
    store: Store,
    environment: Environment,
    leader: AgentEntry,
    other: AgentEntry,
    options: DisagreementOptions,
    progress: Progress = ignore_progress,
    trust: bool = False,
) -> Disagreements:
    """Rank the steps of `leader` by disagreement, and roll out `other` greedily from the top ones.

    `leader` must have the episodes of one condition. The result and the rollouts are cached.
    """
    from rlvisitor.analysis.envs.replay_prefix import PrefixReplayError

    if leader.spec.attachment:
        raise VisitorError(f"{leader.title} cannot be continued. {NO_SIMULATOR_REASON} Use the policy diff.")
    branches, spec = open_disagreement_cache(store, leader, other, options), leader.spec.action
    if cached_result := branches.read_result(Disagreements):
        return cached_result
    evaluate_policies(
        store,
        environment,
        [leader, other],
        leader.episodes,
        lambda stage, fraction: progress(stage, fraction / 2),
        trust,
    )
    leader_outputs, other_outputs = (
        concatenate_outputs(PolicyOutputCache(store).read(agent.id, leader.episodes).values())
        for agent in (leader, other)
    )
    scores = compute_disagreement_scores(leader_outputs, other_outputs, spec)
    disagreement_rate = float(np.isfinite(scores).mean())
    # At an exploratory step, the recording does not show the leader's greedy action.
    recorded_actions = np.concatenate([store.open_episode(info.id).actions for info in leader.episodes])
    scores[compute_disagreement_mask(recorded_actions, leader_outputs[GREEDY_ACTION], spec)] = np.nan
    state_reader = StateVectorReader(store, leader)
    context_steps = (LEAD_IN_STEPS + options.horizon) // 2
    spans = select_highlights(scores, state_reader.episode_starts, options.count, context_steps)
    clips, replay_error = [], None
    for index, (row, _, _) in enumerate(spans):
        progress("Rolling out the branches", 0.5 + index / len(spans) / 2)
        episode_id, t = state_reader.locate_row(row)
        episode, branch = store.open_episode(episode_id), None
        try:
            if reason := get_replay_error(leader, episode.info):
                raise PrefixReplayError(reason)
            branch = BranchRunner(store, branches, episode, t, other.id, trust).run_rollout(
                label=str(index),
                seed=index,
                greedy=True,
                max_steps=clip_horizon(episode, t, options.horizon),
                render_frames=not episode.info.no_frames_reason,
            )
        except PrefixReplayError as error:
            replay_error = str(error)
        clips.append(
            Disagreement(
                episode=episode_id,
                t=t,
                start=max(0, t - LEAD_IN_STEPS),
                end=min(len(episode), t + options.horizon),
                score=scores[row],
                actions=(
                    spec.format_action(leader_outputs[GREEDY_ACTION][row]),
                    spec.format_action(other_outputs[GREEDY_ACTION][row]),
                ),
                earned=(
                    _sum_rewards(episode.rewards[t : t + options.horizon]),
                    _sum_rewards(branch.rewards) if branch else None,
                ),
                branch=str(index) if branch else "",
                filmed=branch is not None and branch.frames is not None,
            )
        )
    result = Disagreements(
        key=branches.key,
        condition=leader.default_group.name,
        horizon=options.horizon,
        share=disagreement_rate,
        clips=clips,
        problem=replay_error or "",
    )
    branches.write_result(result)
    return result


def build_divergence_clips(store: Store, disagreements: Disagreements) -> list[DivergenceClip]:
    """Open the episode and the branch of each clip, for `save_divergence_clips`."""
    branches = BranchCache(store, disagreements.key)
    return [
        DivergenceClip(
            episode=store.open_episode(clip.episode),
            start=clip.start,
            t=clip.t,
            max_steps=disagreements.horizon,
            branch=branches.open_episode(clip.branch) if clip.branch else None,
        )
        for clip in disagreements.clips
    ]


def _sum_rewards(rewards: Array) -> float:
    return float(zero_out_non_finite(rewards).sum())
