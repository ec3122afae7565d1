"""Inference with a stored graph that runs only the operations that determine the action.

As for an SB3 policy, the other signals are computed afterwards in batches, and a Nature-style CNN is updated
from the pixels that changed.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from rlvisitor.analysis.agents.graph import Graph, GraphModule
from rlvisitor.analysis.agents.modules.adapter import NOISE_INPUT
from rlvisitor.analysis.agents.modules.cnn_matching import find_cnns
from rlvisitor.analysis.agents.network import ForwardOutput, is_near_tie, select_actions, to_tensors
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart

if TYPE_CHECKING:
    from rlvisitor.analysis.agents.incremental_cnn import IncrementalCNN

SIGNAL_OUTPUTS = ("activations", "value")


def draw_noise(spec: ActionSpec, rngs: Sequence[Generator] | None, batch_size: int) -> Array:
    """Return the value of `NOISE_INPUT`: standard normal samples, or zeros without `rngs`."""
    if not rngs:
        return np.zeros((batch_size, len(spec.names)), np.float32)
    return np.array([rng.standard_normal(len(spec.names), np.float32) for rng in rngs])


class GraphFastPath:
    """The fast path of any graph without recurrent state. Its intermediates are the graph's inputs."""

    def __init__(self, graph: Graph, weights: Mapping[str, Tensor], spec: ActionSpec) -> None:
        self._spec, self._takes_noise = spec, graph.has_input(NOISE_INPUT)
        sampling_outputs = {
            name: value for name, value in graph.outputs.items() if name not in SIGNAL_OUTPUTS
        }
        mode_outputs = {
            "scores" if spec.kind == "discrete" else name: value
            for name, value in sampling_outputs.items()
            if name != "std"
        }
        self._deterministic_forward, self._stochastic_forward, self._full_forward = (
            GraphModule(graph.extract_subgraph(outputs), weights, supports_hooks=False).forward
            for outputs in (mode_outputs, sampling_outputs, graph.outputs)
        )

    def select_action(
        self, observations: Observation, rngs: Sequence[Generator] | None, is_first: bool
    ) -> tuple[Array, Observation]:
        if self._takes_noise:
            observations = observations | {NOISE_INPUT: draw_noise(self._spec, rngs, 1)}
        return select_actions(self._compute_outputs(observations, rngs), self._spec, rngs)[0], observations

    def compute_signals(self, intermediates: Observation) -> dict[str, Array]:
        outputs = ForwardOutput(**self._full_forward(to_tensors(intermediates)))
        return select_actions(outputs, self._spec, None)[1]

    def _compute_outputs(self, inputs: Observation, rngs: Sequence[Generator] | None) -> ForwardOutput:
        forward = self._stochastic_forward if rngs else self._deterministic_forward
        return ForwardOutput(**forward(to_tensors(inputs)))


class CnnFastPath(GraphFastPath):
    """The fast path for discrete actions from the results of `cnns`, which are its intermediates.

    Args:
        cnns: By the index of the operation whose result each computes.
        part: The image that they take.
    """

    def __init__(
        self,
        graph: Graph,
        weights: Mapping[str, Tensor],
        spec: ActionSpec,
        cnns: Mapping[int, IncrementalCNN],
        part: ObservationPart,
    ) -> None:
        super().__init__(_extract_head(graph, cnns), weights, spec)
        self._cnns, self._image_key = {str(index): cnn for index, cnn in cnns.items()}, part.key
        feature_graph = graph.extract_subgraph({str(index): {"result": index} for index in cnns})
        self._extract_exactly = GraphModule(feature_graph, weights, supports_hooks=False).forward

    def select_action(
        self, observations: Observation, rngs: Sequence[Generator] | None, is_first: bool
    ) -> tuple[Array, Observation]:
        if is_first:
            for cnn in self._cnns.values():
                cnn.reset()
        if (image := observations[self._image_key][0]).dtype == np.uint8:
            features = {key: cnn(image) for key, cnn in self._cnns.items()}
            if not is_near_tie(outputs := self._compute_outputs(features, rngs)):
                return select_actions(outputs, self._spec, rngs)[0], features
        features = {
            key: part.numpy() for key, part in self._extract_exactly(to_tensors(observations)).items()
        }
        return super().select_action(features, rngs, is_first)


def _extract_head(graph: Graph, cnns: Mapping[int, object]) -> Graph:
    return graph.extract_subgraph(graph.outputs, {index: str(index) for index in cnns})


def create_fast_path(
    graph: Graph, weights: Mapping[str, Tensor], spec: ActionSpec, parts: Sequence[ObservationPart]
) -> GraphFastPath | None:
    """Return None for images that `CnnFastPath` does not apply to, whose batches would fill the memory."""
    if all(part.kind != "image" for part in parts):
        return GraphFastPath(graph, weights, spec)
    if len(parts) > 1 or spec.kind != "discrete" or len(spec.names) == 1:
        return None
    with torch.inference_mode():
        cnns = find_cnns(graph, weights, parts[0])
    if not cnns or _extract_head(graph, cnns).has_input(parts[0].key):
        return None
    return CnnFastPath(graph, weights, spec, cnns, parts[0])
