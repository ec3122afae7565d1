"""The weights, activation function and dependencies of each layer of a network."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlvisitor.analysis.agents.graph import POST_LAYER_ROLE, OperationModule
from rlvisitor.analysis.agents.layers import LAYER_KINDS, get_layer_role, is_critic_layer, iter_leaf_modules
from rlvisitor.analysis.agents.network import NetworkAgent, to_tensors
from rlvisitor.analysis.core.arrays import Observation

# The range of each saturating activation function, by lower-case name.
ACTIVATION_BOUNDS = {"tanh": (-1.0, 1.0), "softsign": (-1.0, 1.0), "sigmoid": (0.0, 1.0)}


@dataclass
class LayerStructure:
    """One weighted layer, as a forward pass executes it."""

    kind: str
    """A value of `LAYER_KINDS`."""
    parameters: list[Tensor]
    """The weights of the layer's input, then its other weights and biases."""
    activation: str = ""
    """The lower-case name of its last activation function or normalisation."""
    is_actor: bool = False
    """Whether the action depends on it. The other layers belong to the critic or the action noise."""
    upstream_layers: set[str] = field(default_factory=set)
    """The names of the layers that its output depends on."""
    is_hidden: bool = False
    """Whether another layer with the same `is_actor` depends on it."""


def trace_layer_structure(agent: NetworkAgent, observations: Observation) -> dict[str, LayerStructure]:
    """Return the layers of `capture_layer_outputs` by name, in execution order.

    Dependencies are read from the autograd graph of one forward pass, so they need no naming convention.
    """
    layers: dict[str, LayerStructure] = {}
    names_by_node: dict[object, str] = {}
    current_layer: LayerStructure | None = None

    def trace_module(name: str, module: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
        nonlocal current_layer
        role = get_layer_role(module)
        if role is None or role not in LAYER_KINDS.values() or name in layers:
            if current_layer and role == POST_LAYER_ROLE:
                function = module.function if isinstance(module, OperationModule) else type(module)
                current_layer.activation = function.__name__.lower()
            else:
                current_layer = None
            return None
        operands = [value for value in (*args[1:], *kwargs.values()) if isinstance(value, Tensor)]
        parameters: list[Tensor] = operands if isinstance(module, OperationModule) else [*module.parameters()]
        layers[name] = current_layer = LayerStructure(role, parameters)
        is_recurrent = isinstance(module, nn.RNNBase)
        # The parameters are frozen, so the output is added to the graph explicitly.
        traced_output = (output[0] if is_recurrent else output) + torch.zeros((), requires_grad=True)
        current_layer.upstream_layers = {*_iter_upstream_layers(traced_output, names_by_node)}
        names_by_node[traced_output.grad_fn] = name
        return (traced_output, *output[1:]) if is_recurrent else traced_output

    with ExitStack() as hooks, torch.enable_grad():
        for name, module in iter_leaf_modules(agent.policy):
            hooks.enter_context(module.register_forward_hook(partial(trace_module, name), with_kwargs=True))
        _, action_output = agent.forward(to_tensors(observations)).action_output
    # A module that detaches its action has no graph.
    actor_names = {*_iter_upstream_layers(action_output, names_by_node)} or {
        name for name in layers if not is_critic_layer(name)
    }
    for name, layer in layers.items():
        layer.is_actor = name in actor_names
        for upstream_name in layer.upstream_layers:
            layers[upstream_name].is_hidden |= layers[upstream_name].is_actor == layer.is_actor
    return layers


def _iter_upstream_layers(tensor: Tensor, names_by_node: Mapping[object, str]) -> Iterator[str]:
    pending_nodes: list[Any] = [tensor.grad_fn]
    visited_nodes = {None}
    while pending_nodes:
        if (node := pending_nodes.pop()) not in visited_nodes:
            visited_nodes.add(node)
            pending_nodes += (parent for parent, _ in node.next_functions)
            if node in names_by_node:
                yield names_by_node[node]
