"""Inference with a rebuilt Stable-Baselines3 policy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.random import Generator
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import NatureCNN

from rlvisitor.analysis.agents.network import ForwardOutput, is_near_tie, select_actions, to_tensors
from rlvisitor.analysis.agents.sb3.entropy import compute_squashed_entropy
from rlvisitor.analysis.agents.sb3.heads import FeatureFunction, get_head, has_entropy_bonus
from rlvisitor.analysis.core.agent_protocol import PolicyOutput
from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array, Observation
from rlvisitor.analysis.core.episode import ENTROPY, Q_VALUES, VALUE
from rlvisitor.analysis.core.spaces import ActionSpec

if TYPE_CHECKING:
    from rlvisitor.analysis.agents.incremental_cnn import IncrementalCNN


class PolicyRunner:
    """Forward passes and action selection for an SB3 policy, with all its signals.

    Args:
        policy: The policy, in evaluation mode.
        spec: The action space.
        epsilon: The exploration rate when sampling from Q-values.
        reward_scale: The factor from the critic's output to the environment's reward units.
    """

    def __init__(self, policy: BasePolicy, spec: ActionSpec, epsilon: float, reward_scale: float) -> None:
        self.policy, self.spec, self.epsilon = policy, spec, epsilon
        self.head: Callable[[FeatureFunction, object], ForwardOutput] = partial(get_head(policy), policy)
        self.has_entropy_bonus = has_entropy_bonus(policy)
        self._reward_scale = reward_scale
        self._incremental_cnns: dict[NatureCNN, IncrementalCNN] = {}
        self._supports_incremental_cnn = (
            spec.kind == "discrete"
            and len(spec.names) > 1
            and policy.features_extractor_class is NatureCNN
            and policy.normalize_images
            and policy.observation_space.dtype == np.uint8
        )

    def act(
        self,
        observations: Observation,
        hidden_state: object = None,
        rngs: Sequence[Generator] | None = None,
        masks: Array | None = None,
    ) -> PolicyOutput:
        with torch.inference_mode():
            outputs = self._forward_incrementally(observations, hidden_state) if masks is None else None
            if outputs is None:
                outputs = self.forward(to_tensors(observations), hidden_state)
        return self.build_policy_output(outputs, rngs, masks)

    def build_policy_output(
        self, outputs: ForwardOutput, rngs: Sequence[Generator] | None = None, masks: Array | None = None
    ) -> PolicyOutput:
        """Select actions from `outputs`, and convert the value and Q-values to reward units."""
        actions, signals = select_actions(
            outputs, self.spec, rngs, self.epsilon, self.policy.squash_output, masks
        )
        if self.has_entropy_bonus and outputs.mean is not None and outputs.std is not None:
            signals[ENTROPY] = compute_squashed_entropy(outputs.mean.numpy(), outputs.std.numpy())
        if self._reward_scale != 1:
            for name in signals.keys() & {VALUE, Q_VALUES}:
                signals[name] = signals[name] * self._reward_scale
        return PolicyOutput(actions, signals, outputs.hidden_state or ())

    def forward(self, observations: dict[str, torch.Tensor], hidden_state: object = None) -> ForwardOutput:
        """Run a differentiable forward pass through the policy's torch modules."""
        return self.head(partial(self.extract_features, observations), hidden_state)

    def extract_features(self, observations: dict[str, torch.Tensor], extractor: Any) -> torch.Tensor:
        inputs: Any = observations.get(DEFAULT_OBSERVATION_KEY, observations)
        return BaseModel.extract_features(self.policy, inputs, extractor)

    def extract_features_incrementally(self, extractor: NatureCNN, images: Array, is_first: bool) -> Array:
        """Compute the features of a batch of one image from its difference to the previous image.

        `is_first` marks the first step of an episode, and discards the previous image.
        """
        if extractor not in self._incremental_cnns:
            from rlvisitor.analysis.agents.incremental_cnn import IncrementalCNN, LayerWeights

            modules: list[Any] = [*extractor.cnn, *extractor.linear]
            layers = [
                LayerWeights(module.weight.numpy(), module.bias.numpy(), getattr(module, "stride", [1])[0])
                for module in modules
                if isinstance(module, torch.nn.Conv2d | torch.nn.Linear) and module.bias is not None
            ]
            self._incremental_cnns[extractor] = IncrementalCNN(layers, images.shape[1:], 1 / 255)
        if is_first:
            self._incremental_cnns[extractor].reset()
        return self._incremental_cnns[extractor](images[0])

    def _forward_incrementally(self, observations: Observation, hidden_state: object) -> ForwardOutput | None:
        """Run a forward pass with `IncrementalCNN`. Return None if unsupported, or on a near tie."""
        images = observations.get(DEFAULT_OBSERVATION_KEY)
        if (
            not self._supports_incremental_cnn
            or images is None
            or len(images) > 1
            or images.dtype != np.uint8
        ):
            return None
        is_first = hidden_state is None
        outputs = self.head(
            lambda extractor: torch.from_numpy(
                self.extract_features_incrementally(extractor, images, is_first)
            ),
            hidden_state,
        )
        return None if is_near_tie(outputs) else outputs
