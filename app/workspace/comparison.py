"""Findings, comparisons of agents and what-if rollouts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.url_state import ExploreState, extract_query_string
from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.common.validation import IdLike, get_id, reject_unknown_options, validate_options
from rlvisitor.app.workflows.comparison.disagreements import (
    DisagreementOptions,
    Disagreements,
    build_divergence_clips,
    find_disagreements,
)
from rlvisitor.app.workflows.comparison.policy_diff import PolicyDiffResult, compute_policy_diff
from rlvisitor.app.workflows.comparison.returns import (
    Comparison,
    compare_selected_agents,
    get_compared_agents,
)
from rlvisitor.app.workflows.comparison.what_if import (
    WhatIfRequest,
    WhatIfResult,
    build_divergence_clip,
    execute_what_if,
    plan_what_if,
)
from rlvisitor.app.workflows.diagnostics.findings import list_findings
from rlvisitor.app.workflows.summaries.clips import save_divergence_clips
from rlvisitor.app.workspace.arguments import expand_path
from rlvisitor.app.workspace.base import WorkspaceBase


class ComparisonMethods(WorkspaceBase):
    """The methods of `Workspace` that diagnose and compare agents."""

    @retry_without_corrupt_files
    def findings(self, env: str | None = None, condition: str | None = None) -> list[Finding]:
        """Run the diagnostic checks on the episodes of each agent and condition.

        Args:
            env: The environment. Defaults to all of them.
            condition: The name of the condition to report. Defaults to all of them, without the findings
                that repeat one of another condition.

        Returns:
            The findings, highest `severity` first.

        Raises:
            VisitorError: If `env` is not in the workspace, or no agent has `condition`.
        """
        catalog = self._cache.get_catalog()
        environments = [catalog.get_environment(env)] if env else catalog.environments
        return list_findings(self.store, environments, condition)

    def compare(self, *agent_ids: IdLike, condition: str | None = None) -> Comparison:
        """Compare the returns and success rates of agents in one condition.

        Args:
            *agent_ids: Two to four agents of one environment, or one agent to compare its conditions.
            condition: The name of the condition. Defaults to the one that most of the agents have. For one
                agent, the condition to compare with its default one.

        Returns:
            Each agent's `scores` with confidence intervals, and a comparison of each of their `pairs`.

        Raises:
            VisitorError: If an agent does not exist or lacks `condition`, or their environments differ.
        """
        catalog = self._cache.get_catalog()
        return compare_selected_agents(get_compared_agents(catalog, [*map(get_id, agent_ids)], condition))

    @retry_without_corrupt_files
    def diff(
        self,
        *agent_ids: IdLike,
        env: str | None = None,
        label: str | None = None,
        link: str = "",
        condition: str | None = None,
    ) -> PolicyDiffResult:
        """Evaluate several policies on the same recorded states, and measure how they differ.

        Args:
            *agent_ids: The agents. Defaults to all agents of the environment that have a network.
            env: The environment, if no agent is given. Defaults to that of `link`, or the one added last.
            label: If given, only steps with this label are used.
            link: A link to Explore. If given, only the steps that it selects are used.
            condition: If given, only the steps of episodes in this condition are used.

        Returns:
            The `disagreement` between the agents, and in `stances` each agent's actions and mean value.

        Raises:
            VisitorError: If an agent does not exist, or the agents cannot be evaluated on the same states.
        """
        state = ExploreState.parse(extract_query_string(link))
        ids = [*map(get_id, agent_ids)]
        environment = self._cache.get_environment(
            self._get_environment_key(ids[0]) if ids else env or state.env
        )
        query = replace(state.query, focus=(*state.focus, f"label:{label}")) if label else state.query
        return compute_policy_diff(self._cache, environment, ids, state.map, query, self.progress, condition)

    @retry_without_corrupt_files
    @reject_unknown_options
    def disagreements(
        self,
        leader_id: IdLike,
        other_id: IdLike,
        out: str | Path | None = None,
        *,
        count: int = 5,
        horizon: int = 30,
        condition: str | None = None,
    ) -> Disagreements:
        """Find the steps of one agent's episodes at which another would act differently, and roll it out.

        Args:
            leader_id: The agent whose recorded episodes are searched.
            other_id: The agent that is rolled out from each disagreement.
            out: A .gif or .mp4 file to also save the clips to, as one video.
            count: The number of clips.
            horizon: The maximum number of steps in each rollout.
            condition: The condition of the leader's episodes. Defaults to its default condition.

        Returns:
            The `clips`, and in `share` the fraction of steps at which the agents disagree.

        Raises:
            VisitorError: If an option is invalid, the agents are incompatible, or the episodes cannot be
                replayed.
        """
        options = validate_options(DisagreementOptions, count=count, horizon=horizon)
        leader, other = self._get_agent(leader_id).select_condition(condition), self._get_agent(other_id)
        environment = self._cache.get_catalog().get_agent_environment(leader.id)
        result = find_disagreements(
            self.store, environment, leader, other, options, self.progress, self._trust
        )
        if out:
            save_divergence_clips(build_divergence_clips(self.store, result), expand_path(out))
        return result

    @reject_unknown_options
    def what_if(
        self,
        episode_id: IdLike,
        t: int,
        out: str | Path | None = None,
        *,
        action: str | float | Sequence[float] | None = None,
        agent: IdLike | None = None,
        hold: int = 1,
        rollouts: int = 20,
        horizon: int = 200,
        seed: int = 0,
        greedy: bool | None = None,
        reseed: bool = True,
    ) -> WhatIfResult:
        """Roll out from a recorded step with a forced action, another agent, or both.

        Args:
            episode_id: The episode.
            t: The index of the step to branch from.
            out: A .gif or .mp4 file to also save the first rollout to, beside the recording.
            action: The action to force: its name, or a number for each dimension.
            agent: The agent that acts in the rollouts. Defaults to the episode's agent.
            hold: The action repeat: the number of steps for which `action` is forced.
            rollouts: The number of rollouts.
            horizon: The maximum number of steps in each rollout.
            seed: The seed of the first rollout.
            greedy: Whether actions are deterministic. Defaults to the episode's setting.
            reseed: If False, a single rollout continues the episode's random streams.

        Returns:
            The `returns` of the recording (`happened`), and of the rollouts with the intervention (`changed`)
            and without it (`unchanged`).

        Raises:
            VisitorError: If an option is invalid, `t` is out of range, or the episode cannot be replayed.
        """
        request = validate_options(
            WhatIfRequest,
            episode=episode_id,
            t=t,
            action=action,
            agent=agent,
            hold=hold,
            rollouts=rollouts,
            horizon=horizon,
            seed=seed,
            greedy=greedy,
            reseed=reseed,
        )
        plan = plan_what_if(self.store, self._cache.get_catalog(), request)
        result = execute_what_if(self.store, plan, self.progress, self._trust)
        if out:
            save_divergence_clips([build_divergence_clip(plan)], expand_path(out))
        return result
