"""The entry points for `Workspace`, which resolve a name to a domain or an agent and dispatch on it."""

from collections.abc import Mapping

from rlvisitor.analysis.core.catalog import AgentEntry, Catalog
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.outcomes.domain import Domain, resolve_parameters
from rlvisitor.analysis.outcomes.rollouts import Outcomes
from rlvisitor.app.workflows.common.validation import get_id, validate_options
from rlvisitor.app.workflows.outcomes.domain_agents import record_rollouts
from rlvisitor.app.workflows.outcomes.domain_loading import find_domain
from rlvisitor.app.workflows.outcomes.from_episodes import load_recorded_outcomes
from rlvisitor.app.workflows.outcomes.policy_search import PolicySearchResult, optimise_policy
from rlvisitor.app.workflows.outcomes.rollout_sets import (
    RolloutSetOptions,
    build_outcomes,
    build_set_spec,
    create_rollout_set,
)
from rlvisitor.cache.repositories.rollout_sets import RolloutSetRepository
from rlvisitor.cache.store import Store


def compute_outcomes(
    store: Store,
    source: str | Domain | AgentEntry,
    weights: Mapping[str, object],
    options: Mapping[str, object],
    progress: Progress,
    trust: bool,
    condition_name: str | None = None,
) -> Outcomes:
    """Generate and store a domain's rollouts, or load an agent's episodes, and apply the reward `weights`.

    `options` holds fields of `RolloutSetOptions`, and must be empty for an agent. `condition_name` applies
    only to an agent.
    """
    resolved_source = _resolve_source(catalog := store.load_catalog(), source, trust)
    if isinstance(resolved_source, AgentEntry):
        if options:
            raise VisitorError(
                f"`{min(options)}` applies only to a domain, but {resolved_source.title} is an agent, whose "
                "rollouts are its recorded episodes."
            )
        return load_recorded_outcomes(store, catalog, resolved_source.id, condition_name).reweighted(weights)
    if condition_name:
        raise VisitorError(f"`condition` applies only to an agent, but {resolved_source.name} is a domain.")
    spec = build_set_spec(resolved_source, validate_options(RolloutSetOptions, **options))
    weights = resolve_parameters(resolved_source.rewards, weights, "reward weight")
    return build_outcomes(
        resolved_source, spec, create_rollout_set(store, resolved_source, spec, progress), weights
    )


def search_best_policy(
    store: Store,
    source: str | Domain | AgentEntry,
    weights: Mapping[str, object],
    options: Mapping[str, object],
    progress: Progress,
    trust: bool,
) -> PolicySearchResult:
    """Optimise a domain's policy for `weights`, starting from the policy that `options` describes."""
    resolved_source = _resolve_source(store.load_catalog(), source, trust)
    if isinstance(resolved_source, AgentEntry):
        raise VisitorError(
            "Policy search requires a domain's simulator and parameters, "
            f"but {resolved_source.title} is an agent."
        )
    if (set_options := validate_options(RolloutSetOptions, **options)).method != "simulator":
        raise VisitorError(
            f"Policy search always uses the simulator, so `method` must be 'simulator', got "
            f"{set_options.method!r}. To stitch rollouts of the result, pass its parameters to `outcomes`."
        )
    initial_spec = build_set_spec(resolved_source, set_options)
    return optimise_policy(store, resolved_source, initial_spec, weights, progress)


def record_rollout(store: Store, source: str | Domain, outcomes: Outcomes, index: int, trust: bool) -> str:
    """Store the rollout at `index` of `outcomes` as an episode, and return its id."""
    spec = next((spec for spec in RolloutSetRepository(store).list_specs() if spec.id == outcomes.id), None)
    if spec is None:
        raise VisitorError(
            f"`outcomes` must be a stored rollout set, got {outcomes.id!r}. An agent's rollouts are already "
            "episodes."
        )
    return record_rollouts(store, find_domain(source, trust), spec, outcomes.weights, [index])[0].id


def _resolve_source(catalog: Catalog, source: str | Domain | AgentEntry, trust: bool) -> Domain | AgentEntry:
    if isinstance(source, Domain):
        return find_domain(source, trust)
    name = get_id(source)
    agents = {agent.id: agent for agent in catalog.agents}
    return agents.get(name) or find_domain(name, trust)
