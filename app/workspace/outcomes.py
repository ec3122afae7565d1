"""Outcome distributions over many rollouts, and policy search."""

from collections.abc import Mapping
from typing import Any

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.outcomes.domain import Domain
from rlvisitor.analysis.outcomes.reward_term_totals import RewardTermTotals
from rlvisitor.analysis.outcomes.rollouts import Outcomes
from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.common.validation import IdLike, get_id, reject_unknown_options
from rlvisitor.app.workflows.outcomes.dispatch import compute_outcomes, record_rollout, search_best_policy
from rlvisitor.app.workflows.outcomes.policy_search import PolicySearchResult
from rlvisitor.app.workflows.outcomes.reward_terms import load_term_totals
from rlvisitor.app.workspace.arguments import drop_unset_options, unset
from rlvisitor.app.workspace.base import WorkspaceBase
from rlvisitor.cache.repositories.rollout_sets import RolloutSetRepository, RolloutSetSpec


class OutcomeMethods(WorkspaceBase):
    """The methods of `Workspace` for rollout sets."""

    @retry_without_corrupt_files
    @reject_unknown_options
    def outcomes(
        self,
        domain: str | Domain | AgentEntry,
        weights: Mapping[str, Any] | None = None,
        *,
        policy: str | None = unset(None),
        parameters: Mapping[str, Any] = unset({}),
        rollouts: int | None = unset(None),
        horizon: int | None = unset(None),
        seed: int = unset(0),
        method: str = unset("simulator"),
        records: int | None = unset(None),
        condition: str | None = None,
    ) -> Outcomes:
        """Roll out a domain's policy and store the rollout set, or summarise an agent's recorded episodes.

        Args:
            domain: "wildfire", "swm", "module:Class", a `Domain`, or a stored agent. Of the keyword-only
                options, only `condition` applies to an agent.
            weights: The weights of reward components by name. The others keep their defaults.
            policy: One of the domain's named policies, such as "let-burn".
            parameters: Policy parameters by name, which override those of `policy` or the defaults.
            rollouts: The number of rollouts. Defaults to 1,000 from the simulator, or else 100.
            horizon: The number of steps in each rollout. Defaults to the domain's horizon.
            seed: The seed of the first rollout.
            method: "simulator", or "mfmci" or "mfmc" to stitch rollouts from a database of transitions.
            records: The number of transitions in that database. The default grows with `rollouts * horizon`.
            condition: The name of one of an agent's conditions. Defaults to its default condition.

        Returns:
            The rollouts, with `returns`, `mean_return`, `success_rate`, `series`, `fan`, `where`,
            `where_outcome` and `reweighted`.

        Raises:
            VisitorError: If the domain is unknown, an option is invalid, or one is passed with an agent.
        """
        options = drop_unset_options(
            policy=policy,
            parameters=parameters,
            rollouts=rollouts,
            horizon=horizon,
            seed=seed,
            method=method,
            records=records,
        )
        return compute_outcomes(
            self.store, domain, weights or {}, options, self.progress, self._trust, condition
        )

    @reject_unknown_options
    def optimize(
        self,
        domain: str | Domain | AgentEntry,
        weights: Mapping[str, Any] | None = None,
        *,
        policy: str | None = None,
        parameters: Mapping[str, Any] = unset({}),
        rollouts: int | None = None,
        horizon: int | None = None,
        seed: int = 0,
        method: str = "simulator",
        records: int | None = None,
    ) -> PolicySearchResult:
        """Search a domain's policy parameters for the highest return, by the cross-entropy method.

        The keyword-only options describe the initial rollout set, as for `outcomes`.

        Args:
            domain: "wildfire", "swm", "module:Class" or a `Domain`.
            weights: The weights of reward components by name. The others keep their defaults.
            policy: The named policy to start from.
            parameters: Initial policy parameters by name, which override those of `policy` or the defaults.
            rollouts: The number of rollouts in the set. At least 1,000 evaluate the result.
            horizon: The number of steps in each rollout. Defaults to the domain's horizon.
            seed: The seed of the first rollout.
            method: Must be "simulator", since the search cannot use stitched rollouts.
            records: Must be None, for the same reason.

        Returns:
            The best policy found, and how it compares with the initial one.

        Raises:
            VisitorError: If `domain` is unknown or is an agent, or an option is invalid.
        """
        options = drop_unset_options(
            policy=policy,
            parameters=parameters,
            rollouts=rollouts,
            horizon=horizon,
            seed=seed,
            method=method,
            records=records,
        )
        return search_best_policy(self.store, domain, weights or {}, options, self.progress, self._trust)

    @retry_without_corrupt_files
    def reward_terms(
        self, agent: IdLike | None = None, *, env: str | None = None, condition: str | None = None
    ) -> RewardTermTotals:
        """Split returns into the reward terms that the environment logs in `info`, and a remainder.

        Args:
            agent: An agent. Defaults to every agent of `env`.
            env: The environment. Defaults to the one added last.
            condition: The name of a condition. Defaults to the one that most of the agents have.

        Returns:
            The `checkpoints` that log terms, each with its mean `terms` and `remainder`, and its `episodes`.

        Raises:
            VisitorError: If the agent, the environment or the condition is unknown.
        """
        return load_term_totals(self._cache, None if agent is None else get_id(agent), env, condition)

    def outcome_sets(self) -> list[RolloutSetSpec]:
        """List the stored rollout sets.

        Returns:
            The settings and `id` of each set, oldest first.
        """
        return RolloutSetRepository(self.store).list_specs()

    def open_rollout(self, domain: str | Domain, outcomes: Outcomes, index: int) -> str:
        """Store one rollout of a set as an episode.

        Args:
            domain: The set's domain.
            outcomes: The set, as `outcomes` returned it.
            index: The rollout's index in the set.

        Returns:
            The episode's id.

        Raises:
            VisitorError: If `outcomes` is not a stored rollout set, or `index` is out of range.
        """
        return record_rollout(self.store, domain, outcomes, index, self._trust)
