"""The comparison of an architecture's shapes with an environment's spaces."""

import math
from dataclasses import replace

import numpy as np

from rlvisitor.analysis.agents.policy_reader import Spaces
from rlvisitor.analysis.agents.state_dicts.architecture import Architecture
from rlvisitor.analysis.core.errors import VisitorError

OBSERVATION_HINT = (
    "Check --env. If it was trained with wrappers or stacked frames, pass --wrapper or --frame-stack."
)


def count_features(spaces: Spaces, one_hot: bool = False) -> int:
    return sum(
        sum(part.categories) if one_hot and part.kind == "discrete" else math.prod(part.shape)
        for part in spaces.observation
    )


def is_one_hot(spaces: Spaces, input_size: int) -> bool:
    """Return whether a first layer of `input_size` takes discrete observations in one-hot encoding."""
    return count_features(spaces) != input_size == count_features(spaces, one_hot=True)


def fit_to_spaces(architecture: Architecture, spaces: Spaces) -> Architecture:
    """Return `architecture` without the parts that `spaces` cannot supply, with a note for each.

    Raises:
        VisitorError: If the policy's input or output does not fit.
    """
    architecture = replace(architecture, notes=[*architecture.notes])
    input_size = _check_input(architecture, spaces)
    _fit_output(architecture, spaces)
    if architecture.critic and (reason := _find_critic_mismatch(architecture, spaces, input_size)):
        architecture.notes.append(f"The critic was not loaded: {reason}")
        architecture.critic = []
    if len(spaces.observation) > 1:
        keys = ", ".join(part.key for part in spaces.observation)
        architecture.notes.append(f"Observations are concatenated in the order {keys}")
    return architecture


def _check_input(architecture: Architecture, spaces: Spaces) -> int:
    """Return the number of input features."""
    layer, [part, *other_parts] = architecture.policy[0], spaces.observation
    feature_count = count_features(spaces, is_one_hot(spaces, layer.input_size))
    if layer.is_convolution:
        fits = not other_parts and len(part.shape) == 3 and part.shape[0] == layer.input_size
        expected = f"one image of {layer.input_size} channels"
    else:
        fits, expected = feature_count == layer.input_size, f"{layer.input_size} numbers"
    if not fits:
        shapes = ", ".join(f"{other.key} {other.shape}".strip() for other in spaces.observation)
        raise VisitorError(
            f"'{layer.name}.weight' has the shape {layer.weight.shape}, so it takes {expected}, but the "
            f"observation has the shape {shapes}. {OBSERVATION_HINT}"
        )
    if (moments := architecture.normaliser) and not moments.mean.size == moments.std.size == feature_count:
        raise VisitorError(
            f"the observation normaliser has the shape {moments.mean.shape}, but the observation has "
            f"{feature_count} numbers."
        )
    return feature_count


def _fit_output(architecture: Architecture, spaces: Spaces) -> None:
    layer, action_count = architecture.policy[-1], len(spaces.action.output_names)
    is_continuous = spaces.action.kind == "continuous"
    if isinstance(architecture.std, str) and not (is_continuous and layer.output_size == 2 * action_count):
        architecture.std = None
    outputs_per_action = 2 if isinstance(architecture.std, str) else architecture.atom_count
    if layer.weight.ndim != 2 or layer.output_size != action_count * outputs_per_action:
        raise VisitorError(
            f"'{layer.name}.weight' has the shape {layer.weight.shape}, so it has {layer.output_size} "
            f"outputs, but {action_count} {spaces.action.kind} actions need "
            f"{action_count * outputs_per_action}. Check --env."
        )
    has_q_head = bool(architecture.duelling_value) or architecture.atom_count > 1
    if (has_q_head and spaces.action.kind != "discrete") or (
        architecture.std is not None and not is_continuous
    ):
        raise VisitorError(
            f"the network is for {'discrete' if has_q_head else 'continuous'} actions, but the environment's "
            f"are {spaces.action.kind}. Check --env."
        )
    if (stream := architecture.duelling_value) and stream[-1].output_size != architecture.atom_count:
        raise VisitorError(
            f"'{stream[-1].name}.weight' has the shape {stream[-1].weight.shape}, but a duelling head's "
            f"value needs {architecture.atom_count} outputs."
        )
    std = architecture.std
    sizes = {"standard deviation": std[-1].output_size} if isinstance(std, list) else {}
    sizes |= {"standard deviation": std.size} if isinstance(std, np.ndarray) else {}
    sizes |= {"action scale": architecture.action_range[0].size} if architecture.action_range else {}
    for name, size in sizes.items():
        if size not in (1, action_count):
            raise VisitorError(f"the {name} has {size} entries, but there are {action_count} actions.")


def _find_critic_mismatch(architecture: Architecture, spaces: Spaces, input_size: int) -> str | None:
    first_layer, last_layer = architecture.critic[0], architecture.critic[-1]
    expected_size = architecture.policy[0].input_size + architecture.critic_takes_action * len(
        spaces.action.names
    )
    moments = architecture.critic_normaliser
    if first_layer.input_size != expected_size or (moments and moments.mean.size != input_size):
        return (
            f"{first_layer.name} takes {first_layer.input_size} inputs, so it needs more than the observation"
        )
    for layer, next_layer in zip(architecture.critic, architecture.critic[1:], strict=False):
        if layer.weight.ndim == 2 and next_layer.input_size != layer.output_size:
            return (
                f"{next_layer.name} takes {next_layer.input_size} inputs, and not the outputs of {layer.name}"
            )
    return None if last_layer.output_size == 1 else f"{last_layer.name} has {last_layer.output_size} outputs"
