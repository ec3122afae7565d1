"""The adapter between a stored network and the attribution methods."""

from pkgutil import resolve_name

import numpy as np
import torch

from rlvisitor.analysis.agents.graph import POST_LAYER_ROLE, GraphModule
from rlvisitor.analysis.agents.layers import get_layer_role
from rlvisitor.analysis.agents.network import NetworkAgent
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.explanations.attribution_input import AttributionInput, NetworkOutput
from rlvisitor.analysis.explanations.methods import METHODS, VALUE_TARGET, Attribution


def compute_attribution(
    agent: NetworkAgent,
    agent_spec: AgentSpec,
    observation: Observation,
    recorded_action: Array,
    method: str,
    target: str | None,
    mask: Array | None = None,
) -> Attribution:
    """Attribute one output of `agent` to the features of `observation`.

    Args:
        agent: The network.
        agent_spec: Its observation and action spaces.
        observation: One observation, without a batch dimension.
        recorded_action: The action that was taken on it.
        method: A key of `METHODS`.
        target: An action's name, or "value". None selects `recorded_action`, or its first dimension.
        mask: The action mask of the step, if the agent uses one.

    Raises:
        VisitorError: If `method` does not apply to this agent or to `target`.
    """
    if agent_spec.recurrent:
        raise VisitorError(
            "Attribution does not support recurrent policies, whose actions also depend on the hidden state."
        )
    if all(part.kind == "discrete" for part in agent_spec.observation):
        raise VisitorError("Attribution needs an image or vector observation, and this one is discrete.")
    spec = agent_spec.action
    output_index = _get_target_index(spec, recorded_action, target)
    if method in ("sarfa", "grad-cam-advantage") and spec.kind != "discrete":
        raise VisitorError(f"{METHODS[method].label} needs discrete actions, got {spec.kind} ones.")

    # The network also scores masked actions, but those scores do not affect the policy.
    if mask is None or spec.kind == "multi-binary":
        mask = np.ones(len(spec.output_names), np.bool_)
    valid_indices = np.flatnonzero(mask).tolist()
    if output_index is not None and output_index not in valid_indices:
        raise VisitorError(f"The target {spec.output_names[output_index]} is masked at this step.")

    def forward(observations: dict[str, torch.Tensor]) -> NetworkOutput:
        outputs = agent.forward(observations)
        _, all_scores = outputs.action_output
        if spec.kind == "multi-binary" and agent_spec.uses_action_masks:
            scores = all_scores[:, 1::2] - all_scores[:, ::2]
        else:
            scores = all_scores[:, valid_indices]
        value = outputs.value if outputs.q_values is None else outputs.q_values.amax(dim=1)
        if output_index is None and value is None:
            raise VisitorError('The target "value" needs a critic or Q-values, and this agent has neither.')
        return NetworkOutput(scores, value)

    inputs = AttributionInput(
        network=forward,
        observation=observation,
        parts=agent_spec.observation,
        action=None if output_index is None else valid_indices.index(output_index),
        convolution=_find_last_convolution(agent.policy, for_value=output_index is None),
    )
    parts = resolve_name(METHODS[method].function)(inputs)
    target_name = VALUE_TARGET if output_index is None else spec.output_names[output_index]
    return Attribution(method, target_name, parts)


def _get_target_index(spec: ActionSpec, recorded_action: Array, target: str | None) -> int | None:
    """Return the index of `target` in `spec.output_names`, or None for the value."""
    if target is None:
        return int(recorded_action.flat[0]) - spec.start if spec.kind in ("discrete", "multi-discrete") else 0
    if target.casefold() == VALUE_TARGET:
        return None
    return spec.get_output_index(target, error_suffix=", or value")


def _find_last_convolution(policy: torch.nn.Module, for_value: bool) -> torch.nn.Module | None:
    """Return the last convolution of the actor's or the critic's feature extractor, or its activation."""
    # An agent that was trained from feedback wraps its base network.
    while isinstance(policy, torch.nn.ModuleDict) and "base" in policy:
        policy = policy["base"]
    if isinstance(policy, GraphModule):
        output_name = "value" if for_value and "value" in policy.outputs else next(iter(policy.outputs))
        layers = policy.list_dependencies(output_name)
    else:
        names = ("vf_features_extractor", "critic") if for_value else ("pi_features_extractor", "actor")
        extractor = next(
            (getattr(policy, name) for name in (*names, "q_net", "quantile_net") if hasattr(policy, name)),
            policy,
        )
        layers = [layer for layer in extractor.modules() if not any(layer.children())]
    last_index = max(
        (index for index, layer in enumerate(layers) if get_layer_role(layer) == "Convolution"), default=None
    )
    if last_index is None:
        return None
    while last_index + 1 < len(layers) and get_layer_role(layers[last_index + 1]) == POST_LAYER_ROLE:
        last_index += 1
    return layers[last_index]
