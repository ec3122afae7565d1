"""Policy summaries: highlights, rules and demonstrations."""

from collections.abc import Sequence
from pathlib import Path

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.workflows.common.corruption_retry import retry_without_corrupt_files
from rlvisitor.app.workflows.common.validation import IdLike, get_id, reject_unknown_options, validate_options
from rlvisitor.app.workflows.summaries.clips import save_highlights
from rlvisitor.app.workflows.summaries.demonstrations import (
    DEFAULT_WEIGHTS,
    DemonstrationOptions,
    Demonstrations,
    find_demonstrations,
    record_rover_demonstrations,
)
from rlvisitor.app.workflows.summaries.highlights import (
    HighlightOptions,
    HighlightSummary,
    compute_highlights,
)
from rlvisitor.app.workflows.summaries.rules import RuleDescription, describe_policy
from rlvisitor.app.workspace.arguments import drop_unset_options, expand_path, unset
from rlvisitor.app.workspace.base import WorkspaceBase


class SummaryMethods(WorkspaceBase):
    """The methods of `Workspace` that summarise a policy."""

    @retry_without_corrupt_files
    @reject_unknown_options
    def highlights(
        self,
        agent_id: IdLike,
        out: str | Path | None = None,
        *,
        count: int = 5,
        length: int = 21,
        diverse: bool = False,
        measure: str | None = None,
        condition: str | None = None,
    ) -> HighlightSummary:
        """Select clips around an agent's most important steps (HIGHLIGHTS).

        Args:
            agent_id: The agent.
            out: A .gif or .mp4 file to also save the clips to, as one video.
            count: The number of clips.
            length: The number of steps in a clip, centred on the important one. An even length loses one.
            diverse: Whether to skip states that resemble those already selected (HIGHLIGHTS-DIV).
            measure: The importance measure, such as "q-range" or "q-gap". Defaults to the best one that the
                agent's outputs allow.
            condition: The name of the condition whose episodes are used. Defaults to the agent's default one.

        Returns:
            The `clips`, the `measure` that ranked them, and their `condition`.

        Raises:
            VisitorError: If the agent does not exist or has no episodes, or an option is invalid.
        """
        agent = self._get_agent(agent_id)
        options = validate_options(
            HighlightOptions,
            count=count,
            length=length,
            diverse=diverse,
            measure=measure,
            condition=condition,
        )
        summary = compute_highlights(self.store, agent, options)
        if out:
            save_highlights(self.store, summary.clips, expand_path(out))
        return summary

    @retry_without_corrupt_files
    def rules(self, agent_id: IdLike, *, condition: str | None = None) -> list[RuleDescription]:
        """Describe in a few rules which actions an agent takes in which states.

        Args:
            agent_id: The agent.
            condition: The name of the condition whose episodes are used. Defaults to the agent's default one.

        Returns:
            The rules, each with its `text` and its measured `agreement` with the agent.

        Raises:
            VisitorError: If the agent does not exist, or its episodes do not support rules.
        """
        agent, env_key = self._get_agent(agent_id), self._get_environment_key(agent_id)
        return describe_policy(self.store, agent, env_key, condition)

    @reject_unknown_options
    def demonstrations(
        self,
        agent_id: IdLike | None = None,
        record: bool = False,
        *,
        effect: str = "deterministic",
        distance: str = "euclidean",
        tolerance: float | None = None,
        coverage: bool = True,
        count: int = 10,
        weights: Sequence[float] = unset(DEFAULT_WEIGHTS),
        condition: str | None = None,
    ) -> Demonstrations:
        """Select the demonstrations that best reveal an agent's objective to a modelled observer.

        Args:
            agent_id: The agent. Defaults to the built-in rover.
            record: Whether to add the rover's demonstrations to the workspace.
            effect: How a demonstration updates the observer's belief: "exact", "deterministic" or
                "probabilistic".
            distance: How the observer compares trajectories: "reward", "euclidean" or "strategy". The "exact"
                effect always compares rewards.
            tolerance: The observer's τ, or 1/λ. Defaults to a quarter of the median distance between
                demonstrations that differ.
            coverage: Whether to also show each strategy once.
            count: The maximum number of demonstrations.
            weights: The rover's rewards for a step on grass, mud and water.
            condition: The name of the condition whose episodes are used. Defaults to the agent's default one.

        Returns:
            The selected demonstrations, and the observer's belief after each.

        Raises:
            VisitorError: If `record` or `weights` is combined with `agent_id`, or an option is invalid.
        """
        rover_options = drop_unset_options(weights=weights)
        if agent_id and (record or rover_options):
            raise VisitorError("`weights` and `record` apply only to the built-in rover, not to an agent.")
        if condition and not agent_id:
            raise VisitorError("`condition` applies only to a recorded agent, not to the built-in rover.")
        options = validate_options(
            DemonstrationOptions,
            effect=effect,
            distance=distance,
            tolerance=tolerance,
            coverage=coverage,
            count=count,
            condition=condition,
            **rover_options,
        )
        if record:
            record_rover_demonstrations(self.store, self._cache.get_catalog(), options)
        return find_demonstrations(self.store, self._cache.get_catalog(), get_id(agent_id or ""), options)
