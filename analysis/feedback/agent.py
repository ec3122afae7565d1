"""A policy trained from feedback, as a stored agent: a linear head on an optional frozen base agent."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from rlvisitor.analysis.agents import loaders
from rlvisitor.analysis.agents.action_selection import select_from_q_values
from rlvisitor.analysis.agents.network import (
    ForwardOutput,
    NetworkAgent,
    select_actions,
    serialise_weights,
    to_tensors,
)
from rlvisitor.analysis.core.agent_protocol import PolicyOutput
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.episode import ACTIVATIONS, PREFERENCES
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.envs.normaliser import NORMALISER_FILE
from rlvisitor.analysis.feedback.coach import LOGIT_SCALE
from rlvisitor.analysis.feedback.features import (
    FeatureMap,
    encode_one_hot_states,
    flatten_observations,
    get_table_size,
)

CONFIG_FILE = "taught.json"
HEAD_FILE = "head.npz"
BASE_FILE_PREFIX = "base."
# Added to the output scale of a base agent with logits, so that a head output of 1 dominates equal logits.
MIN_LOGIT_OUTPUT_SCALE = 4


class FeedbackAgentConfig(FrozenModel):
    """The contents of `CONFIG_FILE`."""

    base: str | None = None
    """The `AgentSpec.kind` of the base agent, if there is one."""
    softmax: bool = False
    """Without a base agent, whether the head outputs logits (COACH) instead of action scores."""


class FeatureBatch(NamedTuple):
    """The inputs of the head for a batch of observations."""

    features: Tensor
    """The flattened or one-hot states or, for images, the base agent's last hidden layer."""
    base_output: ForwardOutput | None
    output_scale: Tensor | float
    """The factor on the head's output: twice the range of the base outputs, so that ½ overrides them."""
    prior: Tensor
    """The base outputs minus their maximum, divided by `output_scale`. Zeros without a base agent."""


class FeatureExtractor:
    """The frozen part of a feedback policy, which maps observations to a `FeatureBatch`.

    Attributes:
        table_size: The number of states if the representation is tabular, else None.
    """

    def __init__(self, spec: AgentSpec, base_agent: NetworkAgent | None) -> None:
        self.spec = spec
        self.base_agent = base_agent
        self.table_size = get_table_size(spec.observation)

    def __call__(self, observations: dict[str, Tensor], hidden_state: object = None) -> FeatureBatch:
        output = self.base_agent.forward(observations, hidden_state) if self.base_agent else None
        if not self.spec.has_image_observations:
            features = (
                encode_one_hot_states(self.spec.observation, observations, self.table_size)
                if self.table_size
                else flatten_observations(self.spec.observation, observations)
            )
        elif output and output.activations is not None:
            features = output.activations.flatten(1)
        else:
            raise VisitorError(
                "Learning from image observations requires the activations of the base agent's last hidden "
                "layer, but its network has no hidden layer."
            )
        if not output:
            return FeatureBatch(features, None, 1.0, torch.zeros(len(features), len(self.spec.action.names)))
        action_values = output.action_output[1]
        advantages = action_values - action_values.amax(dim=1, keepdim=True)
        min_scale = 1e-6 if output.logits is None else MIN_LOGIT_OUTPUT_SCALE
        output_scale = -2 * advantages.amin(dim=1, keepdim=True) + min_scale
        return FeatureBatch(features, output, output_scale, advantages / output_scale)


class FeedbackAgent:
    """An agent that adds a linear head to its base agent's outputs. A zero head reproduces the base agent.

    Args:
        extractor: The feature extractor, which holds the base agent.
        feature_parameters: The arrays of the `FeatureMap` between the extractor and the head.
        head_weights: The head's weights, of shape (actions, features).
        softmax: See `FeedbackAgentConfig.softmax`.
    """

    def __init__(
        self,
        extractor: FeatureExtractor,
        feature_parameters: Mapping[str, Array],
        head_weights: Array,
        softmax: bool,
    ) -> None:
        self._extractor = extractor
        self._feature_map = FeatureMap(feature_parameters)
        self._softmax = softmax
        self._head = nn.Linear(head_weights.shape[1], len(head_weights), bias=False, device="meta")
        self._head.weight = nn.Parameter(torch.tensor(head_weights, dtype=torch.float32), requires_grad=False)
        base_modules = {"base": extractor.base_agent.policy} if extractor.base_agent else {}
        self.policy = nn.ModuleDict(base_modules | {"head": self._head})
        self.epsilon: float = getattr(extractor.base_agent, "epsilon", 0.0)

    def forward(self, observations: dict[str, Tensor], hidden_state: object = None) -> ForwardOutput:
        features, base_output, output_scale, _ = self._extractor(observations, hidden_state)
        head_output = output_scale * self._head(self._feature_map(features))
        if base_output is None:
            if self._softmax:
                return ForwardOutput(features, logits=LOGIT_SCALE * head_output)
            return ForwardOutput(features, scores=head_output)
        # The base agent's value estimate is for another policy, and shifted Q-values are no longer Q-values.
        combined_output = base_output.action_output[1] + head_output
        activations, next_hidden_state = base_output.activations, base_output.hidden_state
        if base_output.logits is None:
            return ForwardOutput(activations, scores=combined_output, hidden_state=next_hidden_state)
        return ForwardOutput(activations, logits=combined_output, hidden_state=next_hidden_state)

    def act(
        self,
        observations: Observation,
        hidden_state: object = None,
        rngs: Sequence[Generator] | None = None,
        masks: Array | None = None,
    ) -> PolicyOutput:
        action_spec = self._extractor.spec.action
        with torch.inference_mode():
            output = self.forward(to_tensors(observations), hidden_state)
        actions, signals = select_actions(output, action_spec, rngs)
        if output.scores is not None:
            signals[PREFERENCES] = output.scores.numpy()
            actions, _ = select_from_q_values(signals[PREFERENCES], action_spec, self.epsilon, rngs)
        if self._extractor.table_size and not self._extractor.base_agent:
            del signals[ACTIVATIONS]
        return PolicyOutput(actions, signals, output.hidden_state)


def serialise_agent(
    config: FeedbackAgentConfig,
    feature_parameters: Mapping[str, Array],
    head_weights: Array,
    base_files: Mapping[str, bytes],
) -> dict[str, bytes]:
    """Return the files of a `FeedbackAgent` by name, including a copy of the base agent's `base_files`."""
    copied_files = {
        name if name == NORMALISER_FILE else BASE_FILE_PREFIX + name: content
        for name, content in base_files.items()
    }
    weights = serialise_weights({**feature_parameters, "head": head_weights.astype(np.float32)})
    return copied_files | {CONFIG_FILE: config.model_dump_json().encode(), HEAD_FILE: weights}


def load_agent(spec: AgentSpec, files: Mapping[str, bytes], trust: bool) -> FeedbackAgent:
    """Load a `FeedbackAgent` from the output of `serialise_agent`."""
    config = FeedbackAgentConfig.model_validate_json(files[CONFIG_FILE])
    feature_parameters = dict(np.load(io.BytesIO(files[HEAD_FILE])))
    head_weights = feature_parameters.pop("head")
    base_agent = None
    if config.base:
        base_files = {
            name.removeprefix(BASE_FILE_PREFIX): content
            for name, content in files.items()
            if name.startswith(BASE_FILE_PREFIX)
        }
        base_agent = loaders.load_agent(spec.model_copy(update={"kind": config.base}), base_files, trust)
    extractor = FeatureExtractor(spec, cast("NetworkAgent | None", base_agent))
    return FeedbackAgent(extractor, feature_parameters, head_weights, config.softmax)
