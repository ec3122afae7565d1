"""The mapping from a network's continuous output to action units, written for the tracer."""

import numpy as np
import torch
from torch import Tensor

from rlvisitor.analysis.core.network_options import ActionScaling
from rlvisitor.analysis.core.spaces import ActionSpec

# Larger bounds stand for an unbounded space.
MAX_BOUND = 1e30

ActionRange = tuple[Tensor, Tensor]
"""The scale and the offset that map [-1, 1] to actions."""


def get_action_range(spec: ActionSpec) -> ActionRange | None:
    """Return the range of the action bounds, or None if they are ±1, unbounded or unknown."""
    low, high = np.array(spec.low), np.array(spec.high)
    if not low.size or np.abs([low, high]).max() > MAX_BOUND or ((low == -1).all() and (high == 1).all()):
        return None
    return torch.tensor((high - low) / 2).float(), torch.tensor((high + low) / 2).float()


def remove_equivalent_scalings(
    scalings: tuple[ActionScaling, ...], spec: ActionSpec
) -> tuple[ActionScaling, ...]:
    """Return `scalings` without those that equal an earlier one, as they do for bounds of ±1."""
    if get_action_range(spec):
        return scalings
    equivalents: dict[ActionScaling, ActionScaling] = {"rescale": "clip", "tanh-unscaled": "tanh"}
    return tuple(dict.fromkeys(equivalents.get(scaling, scaling) for scaling in scalings))


def scale_actions(outputs: Tensor, scaling: ActionScaling, action_range: ActionRange | None) -> Tensor:
    """Convert `outputs` to action units. The agent clips the result to the action bounds."""
    outputs = torch.tanh(outputs) if scaling.startswith("tanh") else outputs
    if action_range is None or scaling in ("clip", "tanh-unscaled"):
        return outputs
    scale, offset = action_range
    return outputs * scale + offset if offset.any() else outputs * scale
