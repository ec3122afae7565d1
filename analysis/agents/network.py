"""The interface of agents with a torch network: forward passes, layer activations and stored weights."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rlvisitor.analysis.agents.action_selection import (
    ActionsAndSignals,
    Rngs,
    select_from_gaussian,
    select_from_logits,
    select_from_q_values,
    unscale_actions,
)
from rlvisitor.analysis.agents.layers import capture_layer_outputs, format_layer_titles
from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.episode import ACTIVATIONS, VALUE
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec

WEIGHTS_FILE = "weights.npz"
# The relative rounding error of `IncrementalCNN` is at most about a tenth of this. When the two best actions
# are closer, torch recomputes the outputs, so that deterministic actions equal those of the whole network.
NEAR_TIE_TOLERANCE = 5e-5


@dataclass
class ForwardOutput:
    """The result of a forward pass, with one row per observation.

    Exactly one of `logits`, `q_values`, `scores`, `mean` and `unit_action` is set.
    """

    activations: Tensor | None = None
    """The output of the actor's last hidden layer."""
    logits: Tensor | None = None
    q_values: Tensor | None = None
    scores: Tensor | None = None
    """Scores that rank discrete actions, but are neither logits nor Q-values."""
    mean: Tensor | None = None
    std: Tensor | None = None
    unit_action: Tensor | None = None
    """A deterministic action in [-1, 1]."""
    value: Tensor | None = None
    hidden_state: Any = None

    @property
    def action_output(self) -> tuple[str, Tensor]:
        """The name and value of the field that determines the action."""
        names = ("q_values", "logits", "scores", "mean", "unit_action")
        return next((name, getattr(self, name)) for name in names if getattr(self, name) is not None)


class NetworkAgent(Agent, Protocol):
    """An agent that exposes its torch module and a differentiable forward pass."""

    @property
    def policy(self) -> torch.nn.Module: ...

    def forward(self, observations: dict[str, Tensor], hidden_state: object = None) -> ForwardOutput: ...


def is_near_tie(outputs: ForwardOutput) -> bool:
    """Return whether the first row's two best actions are within `NEAR_TIE_TOLERANCE` of each other."""
    scores = sorted(outputs.action_output[1].tolist()[0])
    return not scores[-1] - scores[-2] > NEAR_TIE_TOLERANCE * max(scores[-1], -scores[0])


def to_tensors(observations: Observation) -> dict[str, Tensor]:
    return {key: torch.from_numpy(part) for key, part in observations.items()}


def serialise_weights(weights: Mapping[str, Array]) -> bytes:
    """Return `weights` as the contents of an .npz file."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **weights)
    return buffer.getvalue()


def compute_fingerprint(weights: Mapping[str, Array], files: Mapping[str, bytes]) -> str:
    """Hash the weights and the other `files` in name order. Agent ids depend on the result."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    for name in sorted(files.keys() - {WEIGHTS_FILE}):
        digest.update(files[name])
    return digest.hexdigest()


def load_weights(files: Mapping[str, bytes]) -> dict[str, Array]:
    return dict(np.load(io.BytesIO(files[WEIGHTS_FILE])))


def select_actions(
    outputs: ForwardOutput,
    spec: ActionSpec,
    rngs: Rngs,
    epsilon: float = 0.0,
    is_squashed: bool = False,
    masks: Array | None = None,
) -> ActionsAndSignals:
    """Return the actions for `outputs`, and every signal that `outputs` provides.

    Args:
        outputs: The result of a forward pass.
        spec: The action space.
        rngs: One generator per row to sample with, or None for deterministic actions.
        epsilon: The exploration rate when sampling from Q-values.
        is_squashed: Whether Gaussian samples pass through tanh.
        masks: The valid actions of each row. They apply only to logits.
    """
    signals: dict[str, Array] = {}
    if outputs.q_values is not None:
        actions, signals = select_from_q_values(outputs.q_values.numpy(), spec, epsilon, rngs)
    elif outputs.logits is not None:
        actions, signals = select_from_logits(outputs.logits.numpy(), spec, rngs, masks)
    elif outputs.scores is not None:
        actions = outputs.scores.numpy().argmax(axis=1) + spec.start
    elif outputs.unit_action is not None:
        actions = unscale_actions(outputs.unit_action.numpy(), spec)
    else:
        assert outputs.mean is not None
        std = None if outputs.std is None else outputs.std.numpy()
        actions, signals = select_from_gaussian(outputs.mean.numpy(), std, spec, is_squashed, rngs)
    if outputs.value is not None:
        signals[VALUE] = outputs.value.numpy()
    if outputs.activations is not None:
        signals[ACTIVATIONS] = outputs.activations.flatten(1).float().numpy()
    return actions, signals


def list_layers(agent: NetworkAgent, observations: Observation) -> dict[str, str]:
    """Return the display title of each layer by name, from a forward pass on `observations`."""
    outputs = capture_layer_outputs(agent.policy, lambda: agent.forward(to_tensors(observations)))
    return format_layer_titles(agent.policy, outputs)


def compute_activations(
    agent: NetworkAgent, layer: str | None, observations: Observation, hidden_state: object
) -> tuple[Array, object]:
    """Return a layer's flattened output for each observation, and the next hidden state.

    `layer=None` selects the actor's last hidden layer.

    Raises:
        VisitorError: If the network has no such layer.
    """
    forward_outputs: list[ForwardOutput] = []
    outputs = capture_layer_outputs(
        agent.policy, lambda: forward_outputs.append(agent.forward(to_tensors(observations), hidden_state))
    )
    if layer and layer not in outputs:
        raise VisitorError(f"The network has no layer {layer!r}. Its layers are: {', '.join(outputs)}.")
    activations = outputs[layer] if layer else forward_outputs[0].activations
    if activations is None:
        raise VisitorError("The network has no dense layer to take activations from. Name another layer.")
    return activations.reshape(len(activations), -1).float().numpy(), forward_outputs[0].hidden_state
