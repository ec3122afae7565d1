"""The action space of an attached network, from imported actions whose true bounds are unknown."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.envs.normaliser import NO_CLIP

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-NO_CLIP, NO_CLIP)


def list_action_specs(data_spec: ActionSpec, count: int | None, bounds: Bounds | None) -> list[ActionSpec]:
    """Return the plausible action spaces for a network that declares none, the default first.

    The recorded extremes are not bounds, so continuous actions are unbounded by default. The other candidates
    are ±1, and ± the largest recorded magnitude of each dimension.

    Raises:
        VisitorError: If `count` does not fit the recorded actions.
    """
    if data_spec.kind == "discrete" and bounds is None:
        if count is not None and count < len(data_spec.names):
            raise VisitorError(f"`action_count` must be at least {len(data_spec.names)}, got {count}.")
        added_names = (f"action {data_spec.start + i}" for i in range(len(data_spec.names), count or 0))
        return [data_spec.model_copy(update={"names": (*data_spec.names, *added_names)})]
    if count is not None:
        raise VisitorError("`action_count` applies to discrete actions, and excludes `action_bounds`.")
    # A column of integers is imported as discrete.
    names = data_spec.names if data_spec.kind == "continuous" else ("action 0",)
    candidates = [
        (np.full(len(names), low), np.full(len(names), high)) for low, high in [bounds or UNBOUNDED]
    ]
    if bounds is None:
        magnitudes = np.abs([data_spec.low, data_spec.high]).max(axis=0)
        if magnitudes.max() <= 1:
            candidates.append((-np.ones(len(names)), np.ones(len(names))))
        if magnitudes.all() and (magnitudes != 1).any():
            candidates.append((-magnitudes, magnitudes))
    return [
        ActionSpec(kind="continuous", names=names, low=low.tolist(), high=high.tolist())
        for low, high in candidates
    ]


def fit_action_spec(data_spec: ActionSpec, network_spec: ActionSpec) -> ActionSpec:
    """Return the declared `network_spec`, with the data's action names if there are as many.

    Raises:
        VisitorError: If the recorded actions cannot be those of `network_spec`.
    """
    if network_spec.kind == "discrete":
        fits = (
            data_spec.kind == "discrete"
            and network_spec.start <= data_spec.start
            and data_spec.start + len(data_spec.names) <= network_spec.start + len(network_spec.names)
        )
    else:
        fits = len(network_spec.names) == (1 if data_spec.kind == "discrete" else len(data_spec.names))
    if not fits:
        raise VisitorError(
            f"the network has {len(network_spec.names)} {network_spec.kind} actions, but the data has "
            f"{len(data_spec.names)} {data_spec.kind} ones."
        )
    has_same_size = len(data_spec.names) == len(network_spec.names)
    return network_spec.model_copy(update={"names": data_spec.names}) if has_same_size else network_spec


def compute_recorded_ranges(data_spec: ActionSpec, spec: ActionSpec) -> Array | None:
    """Return the `ranges` of `compute_action_errors` for a network with the actions `spec`."""
    if spec.kind != "continuous":
        return None
    is_discrete = data_spec.kind == "discrete"
    ranges = (
        np.array([len(data_spec.names) - 1]) if is_discrete else np.subtract(data_spec.high, data_spec.low)
    )
    return np.where(ranges > 0, ranges, 1.0)


def format_bounds(spec: ActionSpec) -> str:
    """Format the bounds of continuous actions, such as "bounds -1 to 1"."""
    if min(spec.high) >= NO_CLIP:
        return "no bounds"
    suffix = "" if len({*spec.low}) == len({*spec.high}) == 1 else " at most"
    return f"bounds {min(spec.low):.4g} to {max(spec.high):.4g}{suffix}"
