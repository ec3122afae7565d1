"""Optimisation of a domain's policy for given reward weights, and its evaluation on held-out seeds."""

from collections.abc import Mapping

from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.diagnosis.return_statistics import ReturnComparison, compare_returns
from rlvisitor.analysis.outcomes.cross_entropy import search_policy_parameters
from rlvisitor.analysis.outcomes.domain import Domain, resolve_parameters
from rlvisitor.app.workflows.outcomes.domain_agents import record_rollouts
from rlvisitor.app.workflows.outcomes.rollout_sets import (
    RolloutSetOptions,
    build_outcomes,
    build_reference_spec,
    build_set_spec,
    create_rollout_set,
)
from rlvisitor.cache.io.ids import make_id
from rlvisitor.cache.repositories.results import ResultRepository
from rlvisitor.cache.repositories.rollout_sets import RolloutSetSpec
from rlvisitor.cache.store import Store

ITERATION_COUNT = 16
# Disjoint from the evaluation seeds, and from those of the transition database.
FIRST_SEED = 2**41
RECORDED_EPISODES = 5


class PolicySearchResult(FrozenModel):
    """The optimised policy, compared with the initial policy on held-out seeds."""

    parameters: dict[str, float]
    mean_return: float
    start_return: float
    """The mean return of the initial policy."""
    against_start: ReturnComparison
    """The paired comparison of the optimised policy with the initial policy."""
    set: str
    """The id of the rollout set that evaluated the optimised policy."""
    start_set: str
    """The id of the rollout set that evaluated the initial policy."""
    agent: str
    """The id of the agent that stores the optimised policy."""

    @property
    def summary(self) -> str:
        comparison = self.against_start
        if not comparison.is_significant:
            conclusion = "no significant change"
        else:
            conclusion = "a gain" if comparison.difference.value > 0 else "a loss"
        return (
            f"On {comparison.episodes:,} held-out seeds, the mean return is "
            f"{format_number(self.mean_return)}, against {format_number(self.start_return)} for the initial "
            f"policy: {conclusion}, {comparison.difference.to_text()}."
        )


class PolicySearchProgress(FrozenModel):
    """The stored state of a running or finished search."""

    curve: list[float]
    """The mean return at each iteration so far."""
    result: PolicySearchResult | None = None


def load_search_progress(
    store: Store, initial_spec: RolloutSetSpec, weights: Mapping[str, float]
) -> PolicySearchProgress | None:
    """Return the state of the search from `initial_spec` under `weights`, or None if it has not started."""
    file_name = _build_file_name(initial_spec, weights)
    return ResultRepository.for_policy_searches(store).read_record(file_name, PolicySearchProgress)


def optimise_policy(
    store: Store,
    domain: Domain,
    initial_spec: RolloutSetSpec,
    raw_weights: Mapping[str, object],
    progress: Progress = ignore_progress,
) -> PolicySearchResult:
    """Run the cross-entropy method from the policy of `initial_spec`.

    The optimised policy is stored as an agent, and the evaluation rollouts of both policies as rollout sets.
    """
    weights = resolve_parameters(domain.rewards, raw_weights, "reward weight")
    repository = ResultRepository.for_policy_searches(store)
    file_name = _build_file_name(initial_spec, weights)
    seed_count = domain.search_rollouts
    seed_ranges = [
        range(first_seed, first_seed + seed_count)
        for first_seed in range(FIRST_SEED, FIRST_SEED + ITERATION_COUNT * seed_count, seed_count)
    ]
    store.create()
    curve: list[float] = []
    initial_parameters = [*initial_spec.parameters.values()]
    for iteration in search_policy_parameters(
        domain, initial_parameters, weights, initial_spec.horizon, seed_ranges
    ):
        curve.append(iteration.mean_return)
        repository.write_record(file_name, PolicySearchProgress(curve=curve))
        progress(
            f"Iteration {len(curve)} of {ITERATION_COUNT}: {format_number(iteration.mean_return)}",
            0.8 * len(curve) / ITERATION_COUNT,
        )

    progress("Evaluating on held-out seeds", 0.8)
    baseline_spec = build_reference_spec(initial_spec)
    parameters = {
        name: float(f"{value:.4g}")
        for name, value in zip(initial_spec.parameters, iteration.parameters, strict=True)
    }
    options = RolloutSetOptions(
        parameters=parameters,
        rollouts=baseline_spec.rollouts,
        horizon=baseline_spec.horizon,
        seed=baseline_spec.seed,
    )
    optimised_spec = build_set_spec(domain, options)
    optimised_spec = optimised_spec.model_copy(update={"policy": f"optimised {optimised_spec.policy}"})
    baseline_returns, optimised_returns = (
        build_outcomes(domain, spec, create_rollout_set(store, domain, spec), weights).returns
        for spec in (baseline_spec, optimised_spec)
    )

    progress("Recording the agent", 0.9)
    indices = range(min(RECORDED_EPISODES, optimised_spec.rollouts))
    [episode, *_] = record_rollouts(store, domain, optimised_spec, weights, indices)
    result = PolicySearchResult(
        parameters=parameters,
        mean_return=optimised_returns.mean(),
        start_return=baseline_returns.mean(),
        against_start=compare_returns(optimised_returns, baseline_returns, paired=True),
        set=optimised_spec.id,
        start_set=baseline_spec.id,
        agent=episode.agent,
    )
    repository.write_record(file_name, PolicySearchProgress(curve=curve, result=result))
    return result


def _build_file_name(initial_spec: RolloutSetSpec, weights: Mapping[str, float]) -> str:
    sorted_weights = sorted((name, float(value)) for name, value in weights.items())
    return f"{make_id(initial_spec.id, repr(sorted_weights).encode())}.json"
