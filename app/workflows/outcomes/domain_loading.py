"""Lookup of domains by name, and validation and versioning of custom domains."""

import inspect
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.outcomes.builtin_domains import BUILTIN_DOMAINS
from rlvisitor.analysis.outcomes.domain import Domain
from rlvisitor.analysis.outcomes.rollouts import RETURN, REWARD
from rlvisitor.analysis.outcomes.simulation import ACTION, BatchStep, RolloutNoise, iterate_steps
from rlvisitor.cache.io.ids import make_id

VALIDATION_BATCH_SIZE = 3


def find_domain(source: str | Domain, trust: bool) -> Domain:
    """Return a validated domain.

    Args:
        source: The name of a built-in domain, an import path "module:Class", or an instance.
        trust: Whether an import path may be loaded, which executes its module.

    Raises:
        VisitorError: If the domain cannot be found or loaded, or does not implement `Domain` correctly.
    """
    if isinstance(source, Domain):
        _validate_domain(source)
        return source
    if source.lower() in BUILTIN_DOMAINS:
        return _get_builtin_domain(source.lower())
    if ":" not in source:
        raise VisitorError(
            f"There is no domain or agent {source!r}. Expected {', '.join(BUILTIN_DOMAINS)}, an agent id or "
            "module:Class."
        )
    if not trust:
        raise VisitorError(f"Loading {source} executes its code. If you trust it, pass --trust.")
    try:
        domain = resolve_name(source)()
    except Exception as error:
        raise VisitorError(
            f"Cannot load {source}: {format_error(error)}. Its directory must be on PYTHONPATH."
        ) from error
    if not isinstance(domain, Domain):
        raise VisitorError(f"{source} is not an rlvisitor.Domain.")
    _validate_domain(domain)
    return domain


def is_builtin(domain: Domain) -> bool:
    return type(domain) in BUILTIN_DOMAINS.values()


def compute_domain_version(domain: Domain) -> str:
    """Return the version that identifies outdated rollout sets.

    For a custom domain, it is a hash of `version`, the module's source and the instance's plain attributes.
    """
    if is_builtin(domain):
        return str(domain.version)
    mutable_names = getattr(domain, "_mutable_attribute_names", ())
    attributes = sorted(item for item in _get_attribute_reprs(domain).items() if item[0] not in mutable_names)
    return make_id("", _read_module_source(type(domain)), repr([domain.version, attributes]).encode())


@cache
def _read_module_source(domain_class: type) -> bytes:
    """Return the source as of the first call, since this process does not run later edits to the file."""
    with suppress(OSError, TypeError):
        return inspect.getsource(inspect.getmodule(domain_class) or domain_class).encode()
    return b""


def _get_attribute_reprs(domain: Domain) -> dict[str, str]:
    """Return the repr of each public instance attribute that holds plain data."""
    plain_types = (str, int, float, tuple, list, dict, np.generic, np.ndarray)
    return {
        name: repr(value.tolist() if isinstance(value, np.ndarray) else value)
        for name, value in vars(domain).items()
        if isinstance(value, plain_types) and not name.startswith("_")
    }


@cache
def _get_builtin_domain(name: str) -> Domain:
    return BUILTIN_DOMAINS[name]()


def _validate_domain(domain: Domain) -> None:
    """Check the required attributes, and the result of one step on a small batch."""
    class_name = type(domain).__name__
    for attribute in ("name", "actions", "rewards", "parameters"):
        if not getattr(domain, attribute, None):
            raise VisitorError(f"The domain {class_name} must define a non-empty `{attribute}`.")
    if domain.name in BUILTIN_DOMAINS and not is_builtin(domain):
        raise VisitorError(
            f"The domain name {domain.name!r} is reserved. Set another `name` in {class_name}."
        )
    parameters = np.tile([parameter.default for parameter in domain.parameters], (VALIDATION_BATCH_SIZE, 1))
    initial_attributes = _get_attribute_reprs(domain)
    try:
        for name, column in domain.start(np.full((1, domain.start_draws), 0.5)).items():
            if not np.ndim(column):
                raise VisitorError(f"the state's {name!r} must be an array with one row per rollout.")
        noise = RolloutNoise.from_seeds(domain, range(VALIDATION_BATCH_SIZE), 1)
        step = next(iterate_steps(domain, parameters, noise))
        scores = domain.scores(parameters, step.observations)
    except Exception as error:
        raise VisitorError(
            f"The domain {class_name} failed on a batch of {VALIDATION_BATCH_SIZE}: {format_error(error)}"
        ) from error
    # An attribute that a step changes, such as a call counter, is not configuration and is not versioned.
    vars(domain)["_mutable_attribute_names"] = {
        name for name, value in _get_attribute_reprs(domain).items() if initial_attributes.get(name) != value
    }
    if message := _get_step_error(domain, step, scores):
        raise VisitorError(f"In the domain {class_name}, {message}.")


def _get_step_error(domain: Domain, step: BatchStep, scores: Array) -> str | None:
    """Return how the first `step` and its `scores` violate the `Domain` interface, or None."""
    for name, column in (step.observations | step.outputs).items():
        if (shape := np.shape(column)) != (VALIDATION_BATCH_SIZE,):
            return f"{name!r} must have shape (rollouts,) = ({VALIDATION_BATCH_SIZE},), got {shape}"
    names = [*step.observations, *step.outputs, RETURN, REWARD, ACTION]
    for name in names:
        if names.count(name) > 1:
            return f"the name {name!r} is reserved, or is returned by both `observe` and `step`"
    for reward in domain.rewards:
        if reward.name not in step.outputs:
            return f"{reward.name!r} is in `rewards`, but `step` does not return it"
    for name in (*domain.lasting, *domain.passing):
        if name not in step.observations:
            return f"{name!r} is in `lasting` or `passing`, but `observe` does not return it"
    if scores.shape != (expected_shape := (VALIDATION_BATCH_SIZE, len(domain.actions))):
        return f"`scores` must return shape {expected_shape}, one score per action, got {scores.shape}"
    return None
