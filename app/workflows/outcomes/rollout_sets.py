"""Creation and loading of a domain's rollout sets, by simulation or by trajectory stitching."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.outcomes.domain import Domain, resolve_parameters
from rlvisitor.analysis.outcomes.mfmc import (
    DISTANCE_VARIABLE,
    HIT_DISTANCE,
    TransitionDatabase,
    build_database,
    stitch_rollouts,
)
from rlvisitor.analysis.outcomes.rollouts import Outcomes, RolloutSet
from rlvisitor.analysis.outcomes.simulation import simulate_rollouts
from rlvisitor.app.workflows.outcomes.domain_loading import compute_domain_version
from rlvisitor.cache.derived.transitions import TransitionCache
from rlvisitor.cache.repositories.rollout_sets import RolloutMethod, RolloutSetRepository
from rlvisitor.cache.repositories.rollout_sets import RolloutSetSpec as RolloutSetSpec
from rlvisitor.cache.store import Store

DEFAULT_ROLLOUTS = 1000
DEFAULT_STITCHED_ROLLOUTS = 100
MAX_TOTAL_STEPS = 5_000_000
MAX_RECORDS = 5_000_000
# The default database size. With fewer records, close matches are exhausted and the estimate is biased.
RECORDS_PER_STEP = 60
MIN_DEFAULT_RECORDS = 200_000
ROLLOUT_CACHE_SIZE = 4


class RolloutSetOptions(FrozenModel):
    """The policy, size and method of a rollout set. None selects the default."""

    policy: str | None = None
    """The name of one of `Domain.policies`, in any letter case."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    """Overrides of the parameters of `policy`, or of the domain's defaults."""
    rollouts: int | None = Field(None, ge=1, le=100_000)
    horizon: int | None = Field(None, ge=1, le=10_000)
    seed: int = Field(0, ge=0, lt=2**32)
    method: RolloutMethod = "simulator"
    records: int | None = Field(None, ge=1, le=MAX_RECORDS)
    """The size of the transition database, for the stitching methods."""


class StitchingStatistics(FrozenModel):
    """The distances between a stitched set's states and their matched records, in standard deviations."""

    records: int
    hits: int
    """The number of steps whose distance is at most `HIT_DISTANCE`."""
    misses: int
    mean_distance: float
    worst_distance: float

    @classmethod
    def from_rollouts(cls, spec: RolloutSetSpec, rollouts: RolloutSet) -> StitchingStatistics:
        distances = rollouts.steps[DISTANCE_VARIABLE]
        distances = distances[np.isfinite(distances)]
        return cls(
            records=spec.records,
            hits=np.count_nonzero(distances <= HIT_DISTANCE),
            misses=np.count_nonzero(distances > HIT_DISTANCE),
            mean_distance=distances.mean(),
            worst_distance=distances.max(),
        )

    @property
    def summary(self) -> str:
        return (
            f"Stitched from {self.records:,} records: {self.hits:,} hits within {HIT_DISTANCE} σ and "
            f"{self.misses:,} misses. The mean distance is {format_number(self.mean_distance)} σ, and the "
            f"maximum is {format_number(self.worst_distance)} σ."
        )


def build_set_spec(domain: Domain, options: RolloutSetOptions) -> RolloutSetSpec:
    """Validate `options` against `domain`, and fill in the defaults."""
    overrides = _get_preset_parameters(domain, options.policy) if options.policy else {}
    parameters = resolve_parameters(domain.parameters, overrides | options.parameters, "policy parameter")
    is_stitched = options.method != "simulator"
    rollouts = options.rollouts or (DEFAULT_STITCHED_ROLLOUTS if is_stitched else DEFAULT_ROLLOUTS)
    horizon = options.horizon or domain.horizon
    if rollouts * horizon > MAX_TOTAL_STEPS:
        raise VisitorError(
            f"`rollouts * horizon` must be <= {MAX_TOTAL_STEPS:,}, "
            f"got rollouts={rollouts}, horizon={horizon}."
        )
    if options.records and not is_stitched:
        raise VisitorError(f"`records` requires the method 'mfmci' or 'mfmc', got {options.method!r}.")
    records = 0
    if is_stitched:
        records = options.records or max(MIN_DEFAULT_RECORDS, RECORDS_PER_STEP * rollouts * horizon)
    if records > MAX_RECORDS:
        raise VisitorError(
            f"Stitching with rollouts={rollouts}, horizon={horizon} needs {records:,} records by default, "
            f"but the limit is {MAX_RECORDS:,}. "
            f"Use at most {max(1, MAX_RECORDS // RECORDS_PER_STEP // horizon):,} rollouts."
        )
    matching_presets = (
        name for name, values in domain.policies.items() if [*values] == [*parameters.values()]
    )
    return RolloutSetSpec(
        domain=domain.name,
        version=compute_domain_version(domain),
        policy=next(matching_presets, f"({', '.join(f'{value:g}' for value in parameters.values())})"),
        parameters=parameters,
        rollouts=rollouts,
        horizon=horizon,
        seed=options.seed,
        method=options.method,
        records=records,
    )


def build_reference_spec(spec: RolloutSetSpec) -> RolloutSetSpec:
    """Return the spec of a simulated set with the same policy, large enough to be a reference for `spec`."""
    rollouts = min(max(spec.rollouts, DEFAULT_ROLLOUTS), MAX_TOTAL_STEPS // spec.horizon)
    return spec.model_copy(update={"method": "simulator", "records": 0, "rollouts": rollouts})


def register_rollout_set(store: Store, spec: RolloutSetSpec) -> RolloutSetSpec | None:
    """Store `spec` without generating its rollouts. If it is stitched, store and return its reference."""
    repository = RolloutSetRepository(store)
    reference_spec = None if spec.method == "simulator" else build_reference_spec(spec)
    if reference_spec:
        repository.save_spec(reference_spec)
    repository.save_spec(spec)
    return reference_spec


def list_set_specs(store: Store, domain_name: str) -> list[RolloutSetSpec]:
    """Return the specs of a domain's stored sets, oldest first."""
    return RolloutSetRepository(store).list_specs(domain_name)


def has_rollout_set(store: Store, set_id: str) -> bool:
    return RolloutSetRepository(store).exists(set_id)


def create_rollout_set(
    store: Store, domain: Domain, spec: RolloutSetSpec, progress: Progress = ignore_progress
) -> RolloutSet:
    """Generate the rollouts of `spec`, and store them with it."""
    rollouts = generate_rollouts(store, domain, spec, progress)
    repository = RolloutSetRepository(store)
    repository.save_spec(spec)
    repository.write_rollouts(spec.id, rollouts)
    return rollouts


def generate_rollouts(
    store: Store, domain: Domain, spec: RolloutSetSpec, progress: Progress = ignore_progress
) -> RolloutSet:
    """Simulate or stitch the rollouts of `spec`. Only a new transition database is stored."""
    validate_domain_version(domain, spec)
    parameters = [*spec.parameters.values()]
    if spec.method == "simulator":
        seeds = range(spec.seed, spec.seed + spec.rollouts)
        return simulate_rollouts(domain, parameters, seeds, spec.horizon, progress)
    database = _load_or_build_database(store, domain, spec, progress)
    use_mfmci = spec.method == "mfmci"
    rollouts, _ = stitch_rollouts(
        domain, database, parameters, spec.rollouts, spec.horizon, spec.seed, use_mfmci, progress
    )
    return rollouts


def validate_domain_version(domain: Domain, spec: RolloutSetSpec) -> None:
    """Raise `VisitorError` if `spec` was created with another version of `domain`."""
    if spec.version != compute_domain_version(domain):
        raise VisitorError(
            f"The domain {domain.name} has changed since this rollout set was created. Restart, and generate "
            "new rollouts."
        )


def load_rollout_set(store: Store, set_id: str) -> RolloutSet | None:
    """Return the stored rollouts of a set, or None if they must be generated."""
    return _read_cached_rollouts(store, set_id, RolloutSetRepository(store).get_mtime_ns(set_id))


def build_outcomes(
    domain: Domain, spec: RolloutSetSpec, rollouts: RolloutSet, weights: Mapping[str, object]
) -> Outcomes:
    """Combine `rollouts` with the domain's default reward weights, overridden by `weights`."""
    defaults = {reward.name: reward.default for reward in domain.rewards}
    default_weights = {name: defaults.get(name, 0) for name in rollouts.cumulative_rewards}
    return Outcomes(rollouts, default_weights, id=spec.id).reweighted(weights)


def _get_preset_parameters(domain: Domain, policy: str) -> dict[str, float]:
    presets = {name.lower(): values for name, values in domain.policies.items()}
    if policy.lower() not in presets:
        valid_names = ", ".join(domain.policies) or "none"
        raise VisitorError(f"Unknown policy {policy!r} in {domain.name}. Valid names: {valid_names}.")
    return dict(
        zip((parameter.name for parameter in domain.parameters), presets[policy.lower()], strict=True)
    )


@lru_cache(ROLLOUT_CACHE_SIZE)
def _read_cached_rollouts(store: Store, set_id: str, _mtime_ns: int | None) -> RolloutSet | None:
    return RolloutSetRepository(store).read_rollouts(set_id)


def _load_or_build_database(
    store: Store, domain: Domain, spec: RolloutSetSpec, progress: Progress
) -> TransitionDatabase:
    cache = TransitionCache(store, domain.name, spec.version, spec.records, spec.horizon)
    if (database := cache.read()) is not None:
        return database
    database = build_database(domain, spec.records, spec.horizon, progress)
    cache.write(database)
    return database
