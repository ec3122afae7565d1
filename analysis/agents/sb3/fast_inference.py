"""Traced inference that runs only the operations that determine the action.

Python overhead dominates a single step, so the other signals are computed afterwards in batches.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from rlvisitor.analysis.agents.graph import GraphModule
from rlvisitor.analysis.agents.network import ForwardOutput, is_near_tie, select_actions, to_tensors
from rlvisitor.analysis.agents.sb3.policy_runner import PolicyRunner
from rlvisitor.analysis.agents.tracing import trace_graph
from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array, Observation
from rlvisitor.analysis.envs.space_specs import iter_leaf_spaces

ForwardFunction = Callable[[dict[str, Tensor]], ForwardOutput]


class _TracedPath:
    """The base of the fast paths, which traces `forward` for deterministic actions and for sampling."""

    def __init__(self, runner: PolicyRunner, forward: ForwardFunction, examples: Observation) -> None:
        def compute_action_outputs(is_stochastic: bool, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
            outputs = forward(inputs)
            name, tensor = outputs.action_output
            if not is_stochastic:
                return {"scores" if runner.spec.kind == "discrete" else name: tensor}
            return {name: tensor} | ({} if outputs.std is None else {"std": outputs.std})

        self._runner, self._forward = runner, forward
        self._deterministic_forward, self._stochastic_forward = (
            GraphModule(
                *trace_graph(partial(compute_action_outputs, is_stochastic), to_tensors(examples), {}),
                supports_hooks=False,
            ).forward
            for is_stochastic in (False, True)
        )

    def compute_signals(self, intermediates: Observation) -> dict[str, Array]:
        with torch.inference_mode():
            return self._runner.build_policy_output(self._forward(to_tensors(intermediates))).signals

    def _compute_outputs(self, inputs: Observation, rngs: Sequence[Generator] | None) -> ForwardOutput:
        forward = self._stochastic_forward if rngs else self._deterministic_forward
        return ForwardOutput(**forward(to_tensors(inputs)))

    def _select_actions(self, outputs: ForwardOutput, rngs: Sequence[Generator] | None) -> Array:
        runner = self._runner
        return select_actions(outputs, runner.spec, rngs, runner.epsilon, runner.policy.squash_output)[0]


class VectorFastPath(_TracedPath):
    """The fast path for policies without images. Its intermediates are the observations."""

    def __init__(self, runner: PolicyRunner) -> None:
        examples = {
            ".".join(map(str, key_path)): np.zeros((1, *(leaf.shape or ())), leaf.dtype)
            for key_path, leaf in iter_leaf_spaces(runner.policy.observation_space)
        }
        super().__init__(runner, lambda observations: runner.forward(observations), examples)

    def select_action(
        self, observations: Observation, rngs: Sequence[Generator] | None, is_first: bool
    ) -> tuple[Array, Observation]:
        return self._select_actions(self._compute_outputs(observations, rngs), rngs), observations


class ImageFastPath(_TracedPath):
    """The fast path for NatureCNN policies. Its intermediates are the features from `IncrementalCNN`."""

    def __init__(self, runner: PolicyRunner) -> None:
        self._feature_keys: dict[Any, str] = {}

        def create_zero_features(extractor: Any) -> Tensor:
            self._feature_keys.setdefault(extractor, str(len(self._feature_keys)))
            return torch.zeros(1, extractor.features_dim)

        runner.head(create_zero_features, None)
        super().__init__(
            runner,
            lambda features: runner.head(lambda extractor: features[self._feature_keys[extractor]], None),
            {name: create_zero_features(extractor).numpy() for extractor, name in self._feature_keys.items()},
        )

    def select_action(
        self, observations: Observation, rngs: Sequence[Generator] | None, is_first: bool
    ) -> tuple[Array, Observation]:
        runner, images = self._runner, observations[DEFAULT_OBSERVATION_KEY]
        features = {
            name: runner.extract_features_incrementally(extractor, images, is_first)
            for extractor, name in self._feature_keys.items()
        }
        outputs = self._compute_outputs(features, rngs)
        if is_near_tie(outputs):
            extract_exactly = partial(runner.extract_features, to_tensors(observations))
            features = {
                name: extract_exactly(extractor).numpy() for extractor, name in self._feature_keys.items()
            }
            outputs = self._compute_outputs(features, rngs)
        return self._select_actions(outputs, rngs), features
