"""The catalog: a workspace's agents and their episodes, grouped by environment."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.conditions import Condition, is_standard_condition, list_episode_conditions
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.log_comparison import LogComparison, compare_with_log
from rlvisitor.analysis.core.run_identity import RunIdentity
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.core.success.judge import OutcomeJudge, infer_judge, make_simulator_key
from rlvisitor.analysis.core.success.outcome import Judgement, OutcomeSummary


class AgentNotes(FrozenModel):
    """The user's description and tags for an agent."""

    description: str = Field("", max_length=10_000)
    tags: tuple[str, ...] = Field((), max_length=100)
    authors: tuple[str, ...] = ()


@dataclass(frozen=True)
class AgentEntry:
    """A stored agent, with the metadata of its episodes."""

    id: str
    spec: AgentSpec
    added_at: float
    """The Unix time at which the agent was added to the workspace."""
    notes: AgentNotes
    episodes: tuple[EpisodeInfo, ...]
    """The episodes of all conditions. `returns`, `mean_return` and `success_rate` are of the default one."""
    judge: OutcomeJudge | None = None
    """From `assign_judges`. If None, outcomes are judged on the evidence of this agent's episodes alone."""
    run_identity: RunIdentity | None = None
    """Set for every agent of a workspace's catalog, whose `spec.run` is then the run's shown name."""
    original_spec: AgentSpec | None = None
    """Set with `run_identity`. Read it through `stored_spec`."""

    def __repr__(self) -> str:
        suffix = "" if self.mean_return is None else f", mean return {format_number(self.mean_return)}"
        return f"<AgentEntry {self.id}: {format_count(len(self.episodes), 'episode')}{suffix}>"

    @property
    def title(self) -> str:
        return self.spec.title

    @property
    def stored_spec(self) -> AgentSpec:
        """The spec with the run and checkpoint names that `id` hashes, which renaming does not change."""
        return self.original_spec or self.spec

    @property
    def run_id(self) -> str:
        """The stable id of its run, under which the run's logs are stored."""
        return self.run_identity.id if self.run_identity else self.spec.run

    @property
    def run_key(self) -> str:
        """The `AgentSpec.run` under which a new checkpoint of its run must be stored."""
        return self.run_identity.key if self.run_identity else self.spec.run

    @property
    def success_definition(self) -> str | None:
        """The query that the user defined success by, for the agent's environment."""
        return self.judge.definition.expression if self.judge and self.judge.definition else None

    @cached_property
    def steps(self) -> int:
        """The total step count of all episodes."""
        return sum(episode.length for episode in self.episodes)

    @cached_property
    def condition_by_episode(self) -> dict[str, Condition]:
        conditions = list_episode_conditions(self.spec, self.episodes)
        return {info.id: condition for info, condition in zip(self.episodes, conditions, strict=True)}

    @cached_property
    def judgement_by_episode(self) -> dict[str, Judgement]:
        judge = self.judge or infer_judge([(self.spec, self.episodes)])
        return {info.id: judge.judge_episode(self.spec, info) for info in self.episodes}

    @cached_property
    def conditions(self) -> tuple[ConditionGroup, ...]:
        """The episodes by condition: that of `record` without options, others by count, then perturbed."""
        judgements = self.judgement_by_episode
        conditions = [*self.condition_by_episode.values()]
        # The usual case. `count` compares by identity first, so it hashes no condition.
        if conditions and conditions.count(conditions[0]) == len(conditions):
            return (
                ConditionGroup(
                    conditions[0], self.episodes, OutcomeSummary.from_judgements(judgements.values())
                ),
            )
        episodes_by_condition: dict[Condition, list[EpisodeInfo]] = defaultdict(list)
        for info, condition in zip(self.episodes, conditions, strict=True):
            episodes_by_condition[condition].append(info)
        groups = (
            ConditionGroup(
                condition, tuple(infos), OutcomeSummary.from_judgements(judgements[info.id] for info in infos)
            )
            for condition, infos in episodes_by_condition.items()
        )
        return tuple(
            sorted(
                groups,
                key=lambda group: (
                    not is_standard_condition(group.condition, self.spec),
                    group.condition.is_example,
                    _get_perturbation_order(group.condition),
                    group.condition.is_interrupted,
                    -len(group.episodes),
                    group.name,
                ),
            )
        )

    @cached_property
    def listed_conditions(self) -> tuple[ConditionGroup, ...]:
        """The default and the unperturbed conditions. A stress test adds dozens of `folded_conditions`."""
        return (
            *(group for group in self.conditions[:1] if not group.condition.is_example),
            *(group for group in self.conditions[1:] if not group.condition.perturbation),
        )

    @property
    def folded_conditions(self) -> tuple[ConditionGroup, ...]:
        """The perturbed conditions and a diagnosis's examples, which a listing summarises in one row."""
        return self.conditions[len(self.listed_conditions) :]

    @property
    def folded_title(self) -> str:
        """The title of `folded_conditions`, such as "2 perturbed conditions and 1 example episode"."""
        examples = [group for group in self.folded_conditions if group.condition.is_example]
        counts = {
            "perturbed condition": len(self.folded_conditions) - len(examples),
            "example episode": sum(len(group.episodes) for group in examples),
        }
        return " and ".join(format_count(count, noun) for noun, count in counts.items() if count)

    @cached_property
    def default_group(self) -> ConditionGroup:
        """The episodes of the default condition, from which all of the agent's own statistics are taken."""
        if self.conditions:
            return self.conditions[0]
        condition = Condition(self.spec.is_greedy_by_default, None, self.spec.env.arguments)
        return ConditionGroup(condition, (), OutcomeSummary.from_judgements(()))

    def find_group(self, condition_name: str) -> ConditionGroup | None:
        return next((group for group in self.conditions if group.name == condition_name), None)

    def select_condition(self, condition_name: str | None = None) -> AgentEntry:
        """Return this agent with only the episodes of one condition, by default its default condition.

        Raises:
            VisitorError: If the agent has no episode in the condition `condition_name`.
        """
        if (group := self.find_group(condition_name) if condition_name else self.default_group) is None:
            names = ", ".join(repr(other.name) for other in self.conditions) or "none"
            raise VisitorError(f"{self.title} has no condition {condition_name!r}. Its conditions: {names}.")
        if len(group.episodes) == len(self.episodes):
            return self
        agent = replace(self, episodes=group.episodes)
        # Inferred step caps and outcomes depend on the other episodes, so they are not inferred again.
        vars(agent).update(
            condition_by_episode={info.id: group.condition for info in group.episodes},
            judgement_by_episode={info.id: self.judgement_by_episode[info.id] for info in group.episodes},
        )
        return agent

    @property
    def returns(self) -> list[float]:
        return self.default_group.returns if self.listed_conditions else []

    @property
    def mean_return(self) -> float | None:
        return self.default_group.mean_return if self.listed_conditions else None

    @property
    def success_rate(self) -> float | None:
        return self.default_group.success_rate if self.listed_conditions else None

    @property
    def ranking_score(self) -> float:
        """The sort key for ranking agents: `mean_return`, or -inf if there is none."""
        return -np.inf if self.mean_return is None else self.mean_return

    @cached_property
    def log_comparison(self) -> LogComparison | None:
        """The comparison with the training logs, in their condition. None if the run has no logs."""
        return compare_with_log(self.spec, self.conditions)

    @cached_property
    def warnings(self) -> list[str]:
        """Messages about a gap to the logged return, non-finite values and constant images."""
        comparison = self.log_comparison
        messages = [comparison.message] if comparison and comparison.has_gap else []
        if non_finite_episodes := [episode for episode in self.episodes if episode.non_finite_count]:
            value_count = sum(episode.non_finite_count for episode in non_finite_episodes)
            messages.append(
                f"The rewards or observations contain NaN or infinity: {format_count(value_count, 'value')}, "
                f"first in {non_finite_episodes[0].title}. Returns exclude non-finite rewards."
            )
        constant_episodes = {
            "image observations": [episode for episode in self.episodes if episode.constant_images],
            "frames": [episode for episode in self.episodes if episode.constant_frames],
        }
        messages += [
            f"The {subject} never change in {format_count(len(episodes), 'episode')}, first in "
            f"{episodes[0].title}. Check that the environment renders: highway-env, for example, renders "
            "nothing under SDL_VIDEODRIVER=dummy."
            for subject, episodes in constant_episodes.items()
            if episodes
        ]
        return messages


@dataclass(frozen=True)
class Environment:
    """The agents with one environment id and state shape. They share an embedding."""

    key: str
    """A stable identifier. Unlike `title`, it does not depend on the workspace's other environments."""
    title: str
    agents: tuple[AgentEntry, ...]

    @property
    def added_at(self) -> float:
        """The Unix time at which its latest agent was added."""
        return max(agent.added_at for agent in self.agents)

    @property
    def success_definition(self) -> str | None:
        """The query that the user defined success by."""
        return self.agents[0].success_definition

    @cached_property
    def episodes(self) -> tuple[EpisodeInfo, ...]:
        return tuple(episode for agent in self.agents for episode in agent.episodes)

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        return list_conditions(self.agents)

    @cached_property
    def listed_conditions(self) -> tuple[Condition, ...]:
        """Those of `conditions` that are among the `listed_conditions` of any agent."""
        conditions = {group.condition for agent in self.agents for group in agent.listed_conditions}
        return tuple(condition for condition in self.conditions if condition in conditions)


@dataclass(frozen=True)
class Catalog:
    """An immutable snapshot of a workspace's agents."""

    agents: tuple[AgentEntry, ...]
    """Ordered by the time at which their run was added, then by training step."""
    load_errors: tuple[str, ...] = ()
    """One message per stored item that could not be read."""

    @classmethod
    def from_agents(cls, agents: Iterable[AgentEntry], load_errors: Iterable[str] = ()) -> Catalog:
        """Build a catalog from `agents` in any order."""
        agents_by_run: dict[tuple[str, str], list[AgentEntry]] = defaultdict(list)
        for agent in sorted(agents, key=lambda agent: (agent.added_at, agent.id)):
            agents_by_run[agent.spec.env.id, agent.spec.run].append(agent)
        sorted_agents = (
            agent
            for run_agents in agents_by_run.values()
            for agent in sorted(run_agents, key=lambda agent: agent.spec.training_step or 0)
        )
        return cls(tuple(sorted_agents), tuple(load_errors))

    @cached_property
    def environments(self) -> tuple[Environment, ...]:
        groups: dict[tuple[str, str], list[AgentEntry]] = defaultdict(list)
        for agent in self.agents:
            groups[agent.spec.env.id, _format_state_shape(agent.spec)].append(agent)
        shape_counts = Counter(env_id for env_id, _ in groups)
        return tuple(
            Environment(
                key=make_environment_key(agents[0].spec),
                title=f"{env_id} ({shape})" if shape_counts[env_id] > 1 else env_id,
                agents=tuple(agents),
            )
            for (env_id, shape), agents in groups.items()
        )

    @property
    def max_env_step_count(self) -> int:
        """The step count of the environment with the most steps."""
        return max((sum(agent.steps for agent in env.agents) for env in self.environments), default=0)

    def get_agent(self, agent_id: str) -> AgentEntry:
        """Return the agent with the full id `agent_id`, or raise `VisitorError`."""
        for agent in self.agents:
            if agent.id == agent_id:
                return agent
        raise VisitorError(f"The workspace has no agent {agent_id!r}. `rlvisitor agents` lists them.")

    def get_agent_environment(self, agent_id: str) -> Environment:
        agent = self.get_agent(agent_id)
        return next(env for env in self.environments if any(member is agent for member in env.agents))

    def get_environment(self, name: str | None = None) -> Environment:
        """Return the environment whose key or title is `name`. The default is that of the latest agent.

        Raises:
            VisitorError: If the workspace is empty, or no environment matches `name`.
        """
        if not self.agents:
            raise VisitorError(
                "The workspace is empty. Add agents with `rlvisitor record` or `rlvisitor demo`."
            )
        if not name:
            return max(self.environments, key=lambda env: env.added_at)
        for environment in self.environments:
            if name in (environment.key, environment.title):
                return environment
        titles = ", ".join(environment.title for environment in self.environments)
        raise VisitorError(f"The workspace has no environment {name!r}. Available environments: {titles}.")


def assign_judges(agents: Sequence[AgentEntry]) -> list[AgentEntry]:
    """Return `agents`, each with a judge that is inferred from all agents that share its simulator."""
    keys = [make_simulator_key(agent.spec) for agent in agents]
    groups: dict[Hashable, list[tuple[AgentSpec, Sequence[EpisodeInfo]]]] = defaultdict(list)
    for key, agent in zip(keys, agents, strict=True):
        groups[key].append((agent.spec, agent.episodes))
    judges = {key: infer_judge(group) for key, group in groups.items()}
    return [replace(agent, judge=judges[key]) for key, agent in zip(keys, agents, strict=True)]


def list_conditions(agents: Iterable[AgentEntry]) -> tuple[Condition, ...]:
    """Return the conditions of `agents`, first the default ones of the most agents, perturbed ones last."""
    default_counts: dict[Condition, int] = defaultdict(int)
    for agent in agents:
        for index, group in enumerate(agent.conditions):
            default_counts[group.condition] += index == 0
    return tuple(
        sorted(
            default_counts, key=lambda condition: (-default_counts[condition], bool(condition.perturbation))
        )
    )


def select_common_condition(
    agents: Sequence[AgentEntry], condition_name: str | None = None
) -> list[AgentEntry]:
    """Restrict each of `agents` to one condition, the same for all if they share one.

    An agent without episodes in that condition gets its default one, so a caller that compares them must
    still check `default_group.condition`.

    Args:
        condition_name: The condition. By default, the first of `list_conditions` that most agents have.
    """
    if not condition_name and (conditions := list_conditions(agents)):
        agent_counts = Counter(group.condition for agent in agents for group in agent.conditions)
        condition_name = max(conditions, key=agent_counts.__getitem__).name
    return [
        agent.select_condition(condition_name if agent.find_group(condition_name or "") else None)
        for agent in agents
    ]


def sort_agents_by_return(agents: Sequence[AgentEntry]) -> list[AgentEntry]:
    """Return the agents that have episodes, by descending mean return.

    Returns are compared only within a default condition, and the most common one comes first. Ties put the
    later agent first. Agents without rewards come last.
    """
    ranks = {condition: rank for rank, condition in enumerate(list_conditions(agents))}
    return sorted(
        (agent for agent in agents if agent.episodes),
        key=lambda agent: (
            agent.mean_return is not None,
            -ranks[agent.default_group.condition],
            agent.ranking_score,
        ),
    )[::-1]


def build_short_titles(agents: Sequence[AgentEntry]) -> dict[str, str]:
    """Map each agent id to the shortest of its run, name and title that is unique among `agents`."""
    agent_counts = Counter(agent.spec.run for agent in agents)

    def get_short_title(agent: AgentEntry) -> str:
        if agent_counts[agent.spec.run] == 1:
            return agent.spec.run
        return agent.spec.name if len(agent_counts) == 1 else agent.title

    return {agent.id: get_short_title(agent) for agent in agents}


def make_environment_key(spec: AgentSpec) -> str:
    """Return the `Environment.key` of an agent."""
    return f"{spec.env.id}:{_format_state_shape(spec)}"


def _get_perturbation_order(condition: Condition) -> tuple[str, float]:
    perturbation = condition.perturbation
    return (perturbation.name, perturbation.strength) if perturbation else ("", 0)


def _format_state_shape(spec: AgentSpec) -> str:
    return ",".join(
        f"{part.key} {'x'.join(map(str, part.categories or part.unstacked_shape))}".strip()
        for part in spec.observation
    )
