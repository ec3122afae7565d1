"""The resolution of a check to the agents, conditions and seeds that it measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rlvisitor.analysis.checks.check_file import CheckFile
from rlvisitor.analysis.checks.spec import DEFAULT_EPISODES, CheckSpec, describe_unknown_name
from rlvisitor.analysis.checks.suggestions import remove_example_mark
from rlvisitor.analysis.core.catalog import AgentEntry, Catalog, Environment
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS
from rlvisitor.app.workflows.checks.options import CheckOptions
from rlvisitor.app.workflows.checks.samples import Sample
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.runs.groups import list_run_groups
from rlvisitor.app.workflows.runs.metrics import list_run_agents
from rlvisitor.app.workflows.stress.planning import get_stress_test_error
from rlvisitor.cache.store import Store

PathAgents = Mapping[str, dict[str, Any] | None]
"""By agent id, the `EpisodeInfo.env_args` of each checkpoint that was loaded from a path."""
NO_AGENTS_MESSAGE = (
    "The workspace has no agents to check. Record some, or give the path of a run: "
    "`rlvisitor check FILE.toml PATH`."
)


@dataclass(frozen=True)
class Target:
    """One check on one agent."""

    check: CheckSpec
    environment: Environment
    sample: Sample
    earlier_samples: tuple[Sample, ...]
    """Under `max_drop`, those of the run's earlier checkpoints."""

    @property
    def samples(self) -> tuple[Sample, ...]:
        return self.sample, *self.earlier_samples

    @property
    def unrecorded_samples(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.can_record and sample.missing_seeds]


@dataclass(frozen=True)
class Planner:
    """The planner of the checks of `file`, on one state of the workspace."""

    store: Store
    catalog: Catalog
    initial_catalog: Catalog
    """The state before any recording, so that a sample does not count as stored after its first episode."""
    file: CheckFile
    options: CheckOptions = field(default_factory=CheckOptions)
    path_agents: PathAgents = field(default_factory=dict)
    """If there are any, only these agents are checked by default."""

    def plan_check(self, check: CheckSpec) -> list[Target]:
        """Return at least one target.

        Raises:
            CheckFileError: If `check` names what the workspace lacks, or its perturbation does not fit.
        """
        targets = []
        for environment, agent in self._select_agents(check):
            sample = self._plan_sample(check, environment, agent)
            earlier_agents = () if check.max_drop is None else list_earlier_checkpoints(environment, agent)
            targets.append(Target(check, environment, sample, tuple(map(sample.repeat_for, earlier_agents))))
        return targets

    @cached_property
    def _initial_keys(self) -> set[tuple[str, str]]:
        return {(agent.id, group.name) for agent in self.initial_catalog.agents for group in agent.conditions}

    def _select_agents(self, check: CheckSpec) -> list[tuple[Environment, AgentEntry]]:
        environments = self._select_environments(check)
        if check.agents is None:
            pairs = [
                (environment, agent)
                for environment in environments
                for run_agents in list_run_agents(environment)
                if (agent := self._find_last_checkpoint(run_agents))
                and (agent.id in self.path_agents or not self.path_agents)
            ]
            if not pairs:
                raise self.file.create_error(check, "env", f"No run of the paths is of {check.env}.")
        else:
            pairs = [pair for name in check.agents for pair in self._find_agents(check, environments, name)]
        return [*{agent.id: (environment, agent) for environment, agent in pairs}.values()]

    def _select_environments(self, check: CheckSpec) -> Sequence[Environment]:
        environments, name = self.catalog.environments, check.env or self.options.env
        if not environments:
            raise self.file.create_error(check, "agents", NO_AGENTS_MESSAGE)
        # With paths, these two say how to load them.
        if not name or (self.path_agents and name in (self.file.settings.env, self.options.env)):
            return environments
        if matches := [
            env for env in environments if name in (env.key, env.title, env.agents[0].spec.env.id)
        ]:
            return matches
        titles = [environment.title for environment in environments]
        raise self.file.create_error(check, "env", describe_unknown_name("environment", name, titles))

    def _find_last_checkpoint(self, run_agents: Sequence[AgentEntry]) -> AgentEntry:
        return ([agent for agent in run_agents if agent.id in self.path_agents] or run_agents)[-1]

    def _find_agents(
        self, check: CheckSpec, environments: Sequence[Environment], name: str
    ) -> list[tuple[Environment, AgentEntry]]:
        """Return the agent whose id, title or id prefix is `name`, or the last of that run or group."""
        pairs = [(environment, agent) for environment in environments for agent in environment.agents]
        if matches := [pair for pair in pairs if name == pair[1].id]:
            return matches
        runs = [
            (environment, run, (run.name, group.name, run.id))
            for environment in environments
            for group in list_run_groups(self.store, environment)
            for run in group.runs
        ]
        if matches := [
            (env, self._find_last_checkpoint(run.agents)) for env, run, names in runs if name in names
        ]:
            return matches
        matches = [pair for pair in pairs if name == pair[1].title or pair[1].id.startswith(f"{name}-")]
        if len(matches) == 1:
            return matches
        if matches:
            ids = ", ".join(agent.id for _, agent in matches[:5])
            raise self.file.create_error(check, "agents", f"{name!r} is ambiguous. It matches {ids}.")
        valid_names = [*(item for *_, names in runs for item in names), *(agent.id for _, agent in pairs)]
        message = describe_unknown_name("agent, run or group", name, dict.fromkeys(valid_names))
        raise self.file.create_error(check, "agents", message)

    def _plan_sample(self, check: CheckSpec, environment: Environment, agent: AgentEntry) -> Sample:
        is_playable = get_stress_test_error(agent) is None
        count = check.episodes or self.options.episodes
        if is_playable and (check.changes_condition or agent.id in self.path_agents):
            count = count or DEFAULT_EPISODES
        if check.condition:
            condition = self._find_condition(check, environment)
        else:
            condition = self._build_condition(check, agent, is_playable, has_fixed_seeds=bool(count))
        if count:
            return Sample(agent, condition, range(count))
        is_new = is_playable and (agent.id, condition.name) not in self._initial_keys
        return Sample(agent, condition, range(DEFAULT_EPISODES if is_new else 0), uses_all_stored=True)

    def _find_condition(self, check: CheckSpec, environment: Environment) -> Condition:
        conditions = {item.name: item for item in map(remove_example_mark, environment.conditions)}
        if check.condition not in conditions:
            message = describe_unknown_name("condition", check.condition or "", conditions)
            raise self.file.create_error(check, "condition", message)
        return conditions[check.condition]

    def _build_condition(
        self, check: CheckSpec, agent: AgentEntry, is_playable: bool, has_fixed_seeds: bool
    ) -> Condition:
        spec, condition = agent.spec, agent.default_group.condition
        if is_playable and (has_fixed_seeds or condition.perturbation):
            path_arguments = self.path_agents.get(agent.id)
            arguments = spec.env.arguments if path_arguments is None else path_arguments
            condition = Condition(RecordOptions().get_stored_greedy(spec), None, arguments)
        if not check.changes_condition:
            return condition
        greedy = condition.greedy if check.greedy is None else check.greedy
        condition = Condition(greedy, None, {**condition.env_args, **(check.env_args or {})})
        if (sweep := check.sweep) is None:
            return condition
        kind = PERTURBATIONS.get(sweep.name)
        if kind and is_playable and not kind.inspects_simulator and (reason := kind.get_fit_error(spec)):
            message = f"{sweep.name} does not fit {agent.title}: {reason.rstrip('.')}."
            raise self.file.create_error(check, "perturbation", message)
        return sweep.get_condition(condition, check.strength)


def list_earlier_checkpoints(environment: Environment, agent: AgentEntry) -> list[AgentEntry]:
    """Return the agents of the same run and wrappers that have a smaller training step."""
    spec = agent.spec
    return [
        other
        for other in environment.agents
        if other.spec.run == spec.run
        and other.spec.env.wrappers == spec.env.wrappers
        and other.spec.training_step is not None
        and other.spec.training_step < (spec.training_step or 0)
    ]
