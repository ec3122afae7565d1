"""The data sources of the Outcomes page: a domain's rollout sets, or an environment's recorded agents."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from rlvisitor.analysis.core.catalog import (
    AgentEntry,
    Catalog,
    Environment,
    build_short_titles,
    sort_agents_by_return,
)
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.envs.builtin_ids import DOMAIN_ENV_IDS
from rlvisitor.analysis.outcomes.domain import Domain
from rlvisitor.analysis.outcomes.rollouts import Outcomes, RolloutSet
from rlvisitor.analysis.outcomes.simulation import ACTION
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.jobs.job_queue import Job
from rlvisitor.app.jobs.requests import RolloutSetRequest
from rlvisitor.app.url_state import OutcomesState
from rlvisitor.app.workflows.outcomes.domain_loading import is_builtin
from rlvisitor.app.workflows.outcomes.from_episodes import load_recorded_outcomes
from rlvisitor.app.workflows.outcomes.rollout_sets import (
    RolloutSetOptions,
    RolloutSetSpec,
    build_outcomes,
    build_set_spec,
    generate_rollouts,
    list_set_specs,
    load_rollout_set,
)
from rlvisitor.cache.store import Store

# A built-in domain is simulated within the request up to this many steps. Anything else runs as a job.
MAX_INLINE_STEPS = 200_000
OUTCOMES_CACHE_SIZE = 4


@dataclass(frozen=True)
class OutcomeSource:
    """Either a `domain` with its `specs`, or an `environment`, in which a set id is an agent id."""

    context: DashboardContext
    key: str
    titles: dict[str, str]
    """The title of each set, by id."""
    default_set_id: str
    domain: Domain | None = None
    specs: dict[str, RolloutSetSpec] | None = None
    environment: Environment | None = None

    @property
    def time_unit(self) -> str:
        return self.domain.time_unit if self.domain else "step"

    def get_selected_ids(self, state: OutcomesState) -> tuple[str, str | None]:
        """Return the id of the selected set, and that of the set to compare it with, if any."""
        set_id = state.set if state.set in self.titles else self.default_set_id
        return set_id, state.against if state.against in self.titles else None

    def get_spec(self, set_id: str) -> RolloutSetSpec | None:
        return (self.specs or {}).get(set_id)

    def get_agent(self, set_id: str | None) -> AgentEntry | None:
        agents = self.environment.agents if self.environment else ()
        return next((agent for agent in agents if agent.id == set_id), None)

    def get_conditions(self, state: OutcomesState) -> tuple[Condition | None, Condition | None]:
        """Return the conditions of the selected agent and of the second one, or None where there is no agent.

        The second is in the first one's condition unless `state` names another, or it lacks that one.
        """
        first_agent, second_agent = map(self.get_agent, self.get_selected_ids(state))
        if first_agent is None:
            return None, None
        first_group = first_agent.find_group(state.condition) or first_agent.default_group
        if second_agent is None:
            return first_group.condition, None
        second_group = (
            second_agent.find_group(state.against_condition)
            or second_agent.find_group(first_group.name)
            or second_agent.default_group
        )
        return first_group.condition, second_group.condition

    def get_variable_title(self, variable: str) -> str:
        """Return the name with its unit. With two actions, the action variable is named after the second."""
        if variable == ACTION and self.domain and len(self.domain.actions) == 2:
            return self.domain.actions[1].lower()
        unit = self.domain.units.get(variable) if self.domain else None
        return f"{variable} ({unit})" if unit else variable

    def load_outcomes(self, set_id: str, condition: Condition | None) -> Outcomes | Job:
        """Return a set with its default reward weights, or the job that is generating it."""
        store, spec = self.context.store, self.get_spec(set_id)
        if not (self.domain and spec):
            catalog = _CatalogKey(self.context.workspace_cache.get_catalog())
            return _load_cached_agent_outcomes(store, catalog, set_id, condition.name if condition else None)
        rollouts = load_rollout_set(store, set_id)
        if rollouts is None:
            is_small = spec.rollouts * spec.horizon <= MAX_INLINE_STEPS
            if not (is_builtin(self.domain) and spec.method == "simulator" and is_small):
                request = RolloutSetRequest(
                    domain_reference=self.context.domain_references[self.key],
                    spec=spec.model_copy(update={"created_at": 0}),
                )
                return self.context.on_demand_jobs.ensure(
                    request, f"Rollouts of {spec.title}", spec.created_at
                )
            rollouts = _simulate_cached_rollouts(
                store, self.domain, spec.model_dump_json(exclude={"created_at"})
            )
        return build_outcomes(self.domain, spec, rollouts, {})


def resolve_source(context: DashboardContext, state: OutcomesState) -> OutcomeSource:
    """Return the recorded environment or the domain that `state.domain` names, or else the default."""
    source_key = state.domain or _find_default_environment(context, state)
    for environment in context.workspace_cache.get_catalog().environments:
        if environment.key == source_key and (
            agents := [agent for agent in environment.agents if agent.episodes]
        ):
            best_agent = sort_agents_by_return(agents)[0]
            return OutcomeSource(
                context, environment.key, build_short_titles(agents), best_agent.id, environment=environment
            )
    key = state.domain if state.domain in context.domains else next(iter(context.domains))
    domain = context.domains[key]
    default_spec = build_set_spec(domain, RolloutSetOptions())
    specs = {spec.id: spec for spec in (default_spec, *list_set_specs(context.store, domain.name))}
    titles = {
        spec.id: spec.title if spec.version == default_spec.version else f"{spec.title} (outdated)"
        for spec in specs.values()
    }
    return OutcomeSource(context, key, titles, default_spec.id, domain, specs)


def apply_weights(sets: list[Outcomes], overrides: Mapping[str, float]) -> tuple[list[Outcomes], str]:
    """Reweight one or two `sets`, and return them with a note on any difference of their reward functions.

    A second set with the same reward components as the first is scored with the first one's weights.
    """

    def apply_known_weights(outcomes: Outcomes, weights: Mapping[str, float]) -> Outcomes:
        return outcomes.reweighted({name: weights[name] for name in weights if name in outcomes.weights})

    first, second = sets[0], sets[-1]
    if first.weights.keys() != second.weights.keys():
        names = ", ".join(sorted(first.weights.keys() ^ second.weights.keys()))
        note = f"Only one of them has {names}, so their reward functions may differ."
        return [apply_known_weights(outcomes, overrides) for outcomes in sets], note
    note = ""
    if names := ", ".join(name for name, weight in first.weights.items() if weight != second.weights[name]):
        note = (
            f"They were recorded with different weights of {names}. Both are scored with the displayed ones."
        )
    return [apply_known_weights(outcomes, {**first.weights, **overrides}) for outcomes in sets], note


def _find_default_environment(context: DashboardContext, state: OutcomesState) -> str | None:
    """Return the key of the environment to open, or None if the first domain is the default."""
    # Links to the first domain may omit `domain`.
    if context.settings.domains or state.set or state.against or state.weights or state.brush or state.search:
        return None
    environment = context.workspace_cache.find_environment(state.env)
    if environment is None:
        return None
    # Opening a domain's rollout records an agent, which must not replace that domain as the default.
    env_id = environment.agents[0].spec.env.id.removesuffix(", stitched")
    return None if env_id in (*DOMAIN_ENV_IDS, *DOMAIN_ENV_IDS.values()) else environment.key


@dataclass(frozen=True, eq=False)
class _CatalogKey:
    """A cache key that is equal for the same catalog object. Any change of the workspace gives a new one."""

    catalog: Catalog

    def __hash__(self) -> int:
        return id(self.catalog)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _CatalogKey) and other.catalog is self.catalog


@lru_cache(OUTCOMES_CACHE_SIZE)
def _load_cached_agent_outcomes(
    store: Store, key: _CatalogKey, agent_id: str, condition_name: str | None
) -> Outcomes:
    return load_recorded_outcomes(store, key.catalog, agent_id, condition_name)


@lru_cache(OUTCOMES_CACHE_SIZE)
def _simulate_cached_rollouts(store: Store, domain: Domain, spec_json: str) -> RolloutSet:
    return generate_rollouts(store, domain, RolloutSetSpec.model_validate_json(spec_json))
