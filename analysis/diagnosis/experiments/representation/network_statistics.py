"""The statistics of every layer of a torch network on a batch of observations."""

import numpy as np
from torch import Tensor

from rlvisitor.analysis.agents.layer_structure import ACTIVATION_BOUNDS, trace_layer_structure
from rlvisitor.analysis.agents.layers import capture_layer_outputs, format_layer_titles
from rlvisitor.analysis.agents.network import NetworkAgent
from rlvisitor.analysis.core.agent_protocol import PolicyOutput
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.episode import Q_VALUES
from rlvisitor.analysis.diagnosis.experiments.representation.layer_statistics import (
    Layer,
    NetworkStatistics,
    compute_layer_statistics,
)

MAX_POSITION_COUNT = 64
ACTION_TOLERANCE = 1e-4


def compute_network_statistics(agent: NetworkAgent, observations: Observation) -> NetworkStatistics:
    """Evaluate `agent` on two or more `observations`, each with a recurrent policy's initial hidden state."""
    structures = trace_layer_structure(agent, {key: part[:1] for key, part in observations.items()})
    policy_outputs: list[PolicyOutput] = []
    outputs = capture_layer_outputs(agent.policy, lambda: policy_outputs.append(agent.act(observations)))
    titles = format_layer_titles(agent.policy, outputs)
    layers = {}
    for name, structure in structures.items():
        weights = structure.parameters[0].detach().float().numpy()
        statistics = compute_layer_statistics(
            _reshape_by_unit(outputs[name], structure.kind),
            weights.reshape(len(weights), -1),
            all(parameter.isfinite().all() for parameter in structure.parameters),
            ACTIVATION_BOUNDS.get(structure.activation),
        )
        layers[name] = Layer(
            titles[name],
            structure.is_actor,
            structure.is_hidden,
            not structure.upstream_layers,
            structure.activation in ACTIVATION_BOUNDS,
            statistics,
        )
    actions, signals = policy_outputs[0].actions, policy_outputs[0].signals
    has_constant_action = np.allclose(actions, actions[0], atol=ACTION_TOLERANCE, equal_nan=True)
    return NetworkStatistics(layers, len(actions), Q_VALUES in signals, has_constant_action)


def _reshape_by_unit(output: Tensor, kind: str) -> Array:
    """Reshape a layer's output to (states, positions, units), with at most `MAX_POSITION_COUNT` positions."""
    output = output.movedim(1, -1) if kind == "Convolution" else output
    values = output.float().numpy().reshape(len(output), -1, output.shape[-1])
    positions = np.random.default_rng(0).permutation(values.shape[1])[:MAX_POSITION_COUNT]
    return values[:, positions]
