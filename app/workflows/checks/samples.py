"""The episodes on which a check measures one agent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rlvisitor.analysis.checks.measurement import UnknownValueError
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.app.workflows.stress.planning import get_stress_test_error


@dataclass(frozen=True)
class Sample:
    """Episodes of one agent and condition, which the workspace may lack."""

    agent: AgentEntry
    condition: Condition
    seeds: Sequence[int]
    """The seeds that it must have."""
    uses_all_stored: bool = False
    """Whether the condition's other stored episodes count too."""

    @property
    def key(self) -> tuple[str, str]:
        return self.agent.id, self.condition.name

    @property
    def can_record(self) -> bool:
        # A callable selects its own actions, and no other policy plays "as recorded".
        fits_policy = (self.condition.greedy is None) == (self.agent.spec.policy_key is not None)
        return fits_policy and get_stress_test_error(self.agent) is None

    @cached_property
    def episodes(self) -> tuple[EpisodeInfo, ...]:
        """Those that are stored. Imported ones have no seeds, so the first ones stand in for `seeds`."""
        group = self.agent.find_group(self.condition.name)
        if group is None or self.uses_all_stored:
            return group.episodes if group else ()
        if all(info.seed is None for info in group.episodes):
            return group.episodes[: len(self.seeds)]
        seeds = set(self.seeds)
        return tuple(info for info in group.episodes if info.seed in seeds)

    @cached_property
    def missing_seeds(self) -> list[int]:
        stored_seeds = {info.seed for info in self.episodes}
        if stored_seeds == {None}:
            return [*self.seeds[len(self.episodes) :]]
        return [seed for seed in self.seeds if seed not in stored_seeds]

    def select_episodes(self) -> AgentEntry:
        """Return the agent with only these episodes, or raise `UnknownValueError` if any is missing."""
        if self.missing_seeds or not self.episodes:
            count_text = format_count(len(self.missing_seeds), "episode") if self.seeds else "episodes"
            raise UnknownValueError(
                f"The workspace lacks {count_text} in the condition {self.condition.name!r}. "
                f"{get_stress_test_error(self.agent) or ''}".strip()
            )
        agent = replace(self.agent, episodes=self.episodes)
        # As in `select_condition`, step caps and outcomes are not inferred again from fewer episodes.
        vars(agent).update(
            condition_by_episode={info.id: self.condition for info in self.episodes},
            judgement_by_episode={
                info.id: self.agent.judgement_by_episode[info.id] for info in self.episodes
            },
        )
        return agent

    def repeat_for(self, agent: AgentEntry) -> Sample:
        """Return the sample of `agent` in the same condition, and on the same seeds if there are any."""
        if any(info.seed is None for info in self.episodes):
            return replace(self, agent=agent)
        seeds = {*self.seeds, *(info.seed for info in self.episodes if info.seed is not None)}
        return Sample(agent, self.condition, sorted(seeds))
