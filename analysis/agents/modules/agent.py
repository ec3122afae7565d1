"""The agent for a torch module, and its serialisation."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import override

import torch
from numpy.random import Generator
from torch import Tensor, nn

from rlvisitor.analysis.agents.graph import STATE_INPUT, Graph, GraphModule
from rlvisitor.analysis.agents.modules.action_inference import make_probe_noise
from rlvisitor.analysis.agents.modules.adapter import NOISE_INPUT, ModuleAdapter
from rlvisitor.analysis.agents.modules.fast_inference import create_fast_path, draw_noise
from rlvisitor.analysis.agents.network import (
    WEIGHTS_FILE,
    ForwardOutput,
    load_weights,
    select_actions,
    serialise_weights,
    to_tensors,
)
from rlvisitor.analysis.agents.tracing import trace_graph
from rlvisitor.analysis.core.agent_protocol import FastInferencePath, PolicyOutput
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import AgentSpec

GRAPH_FILE = "graph.json"


class ModuleAgent:
    """An agent whose `policy` returns tensors named after the fields of `ForwardOutput`.

    If `takes_noise`, `policy` samples its action internally from the input `NOISE_INPUT`.
    """

    def __init__(self, policy: nn.Module, spec: ActionSpec, takes_noise: bool) -> None:
        self._takes_noise = takes_noise
        self.policy = policy
        self._spec = spec

    def act(
        self,
        observations: Observation,
        hidden_state: object = None,
        rngs: Sequence[Generator] | None = None,
        masks: Array | None = None,
    ) -> PolicyOutput:
        if self._takes_noise and rngs:
            observations = observations | {NOISE_INPUT: draw_noise(self._spec, rngs, len(rngs))}
        with torch.inference_mode():
            outputs = self.forward(to_tensors(observations), hidden_state)
            return PolicyOutput(*select_actions(outputs, self._spec, rngs), outputs.hidden_state)

    def forward(self, observations: dict[str, Tensor], hidden_state: object = None) -> ForwardOutput:
        if self._takes_noise and NOISE_INPUT not in observations:
            batch_size = len(next(iter(observations.values())))
            observations = observations | {NOISE_INPUT: torch.zeros(batch_size, len(self._spec.names))}
        return ForwardOutput(**self.policy(observations))


class GraphAgent(ModuleAgent):
    """The agent for a stored graph, which may have recurrent state."""

    def __init__(self, graph: Graph, weights: Mapping[str, Tensor], spec: AgentSpec) -> None:
        super().__init__(GraphModule(graph, weights), spec.action, graph.has_input(NOISE_INPUT))
        self._graph, self._weights, self._parts = graph, weights, spec.observation

    @cached_property
    def fast_path(self) -> FastInferencePath | None:
        """Action-only inference, or None if the graph does not support it."""
        if STATE_INPUT in self._weights:
            return None
        return create_fast_path(self._graph, self._weights, self._spec, self._parts)

    @override
    def forward(self, observations: dict[str, Tensor], hidden_state: object = None) -> ForwardOutput:
        if STATE_INPUT in self._weights:
            state = hidden_state if isinstance(hidden_state, Tensor) else self._weights[STATE_INPUT]
            batch_size = len(next(iter(observations.values())))
            observations = observations | {STATE_INPUT: state.expand(batch_size, -1)}
        return super().forward(observations)


def serialise_module(adapter: ModuleAdapter, examples: Observation, spec: ActionSpec) -> dict[str, bytes]:
    """Trace `adapter`, and return the contents of the graph and weights files by name.

    Raises:
        VisitorError: If the module cannot be traced, or the graph's outputs differ from its own on
            `examples`.
    """
    inputs = to_tensors(examples)
    if adapter.takes_noise:
        inputs[NOISE_INPUT] = make_probe_noise(len(next(iter(examples.values()))), spec)
    tensors = (*adapter.module.named_parameters(), *adapter.module.named_buffers())
    graph, weights = trace_graph(
        adapter, inputs, {id(tensor): name for name, tensor in tensors}, with_activations=True
    )
    graph_module = GraphModule(graph, weights)
    with torch.no_grad():
        for rows in (slice(-1, None), slice(None)):
            adapter_inputs, graph_inputs = (
                {key: part[rows].clone() for key, part in inputs.items()} for _ in range(2)
            )
            actual = graph_module(graph_inputs)
            for name, expected in adapter(adapter_inputs).items():
                if actual[name].shape != expected.shape or not torch.allclose(
                    actual[name], expected, rtol=1e-4, atol=1e-6, equal_nan=True
                ):
                    raise VisitorError(f"the traced graph does not reproduce the module's output {name!r}.")
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    return {GRAPH_FILE: graph.model_dump_json().encode(), WEIGHTS_FILE: serialise_weights(arrays)}


def load_agent(spec: AgentSpec, files: Mapping[str, bytes], trust: bool) -> GraphAgent:
    return GraphAgent(Graph.model_validate_json(files[GRAPH_FILE]), to_tensors(load_weights(files)), spec)
