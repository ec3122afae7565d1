"""The construction of a stored graph from an `Architecture` whose settings are all known."""

import math
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlvisitor.analysis.agents.action_scaling import get_action_range, scale_actions
from rlvisitor.analysis.agents.modules.adapter import NOISE_INPUT
from rlvisitor.analysis.agents.modules.agent import GRAPH_FILE
from rlvisitor.analysis.agents.network import WEIGHTS_FILE, serialise_weights, to_tensors
from rlvisitor.analysis.agents.policy_reader import EXAMPLE_COUNT, Spaces
from rlvisitor.analysis.agents.state_dicts.architecture import Architecture, Moments, StdTransform
from rlvisitor.analysis.agents.state_dicts.chains import ChainRunner, LayerOutputs, to_tensor
from rlvisitor.analysis.agents.state_dicts.space_checks import is_one_hot
from rlvisitor.analysis.agents.tracing import trace_graph
from rlvisitor.analysis.core.network_options import NetworkOptions
from rlvisitor.analysis.envs.normaliser import NO_CLIP, NORMALISER_FILE, Normaliser


def build_files(architecture: Architecture, spaces: Spaces, options: NetworkOptions) -> dict[str, bytes]:
    """Return the files of an agent of kind "module". `architecture` must have passed `fit_to_spaces`."""
    network = _Network(architecture, spaces, options)
    examples = to_tensors(spaces.make_examples())
    if spaces.action.kind == "continuous":
        examples[NOISE_INPUT] = torch.zeros(EXAMPLE_COUNT, len(spaces.action.names))
    graph, weights = trace_graph(network, examples, network.runner.parameter_names, with_activations=True)
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    files = {GRAPH_FILE: graph.model_dump_json().encode(), WEIGHTS_FILE: serialise_weights(arrays)}
    if architecture.normaliser and not network.normalises_inputs:
        files[NORMALISER_FILE] = _split_normaliser(architecture.normaliser, spaces).to_bytes()
    return files


def _split_normaliser(moments: Moments, spaces: Spaces) -> Normaliser:
    ends = np.cumsum([math.prod(part.shape) for part in spaces.observation])
    mean, std = (
        {
            part.key: piece.reshape(part.shape).astype(np.float64)
            for part, piece in zip(spaces.observation, np.split(vector.ravel(), ends[:-1]), strict=True)
        }
        for vector in (moments.mean, moments.std)
    )
    return Normaliser(mean, std, moments.clip)


class _Network:
    """The function from stored observations to tensors named after the fields of `ForwardOutput`."""

    def __init__(self, architecture: Architecture, spaces: Spaces, options: NetworkOptions) -> None:
        self._architecture, self._spaces, self._options = architecture, spaces, options
        std_layers = architecture.std if isinstance(architecture.std, list) else []
        layers = [*architecture.policy, *architecture.duelling_value, *std_layers, *architecture.critic]
        # Names omit the containers that all layers share, but keep the word before an index: "network.0".
        paths = [layer.name.rstrip("0123456789.").split(".")[:-1] for layer in layers]
        shared_parts = takewhile(lambda parts: len({*parts}) == 1, zip(*paths, strict=False))
        self.runner = ChainRunner(layers, "".join(f"{parts[0]}." for parts in shared_parts))
        # As for an SB3 zip, the simulator normalises vectors, so that their raw values are stored too.
        self.normalises_inputs = any(part.kind != "vector" for part in spaces.observation)

    def __call__(self, observations: dict[str, Tensor]) -> dict[str, Tensor]:
        inputs, layer_outputs = self._prepare_inputs(observations), LayerOutputs()
        policy_output = self.runner.run_chain(self._architecture.policy, inputs, layer_outputs)
        if self._spaces.action.kind == "continuous":
            outputs = self._compute_gaussian(policy_output, inputs, observations[NOISE_INPUT], layer_outputs)
        else:
            scores = self._compute_scores(policy_output, inputs, layer_outputs)
            outputs = {self._architecture.discrete_output: scores}
        if self._architecture.critic:
            outputs["value"] = self._compute_value(inputs, outputs.get("mean"), layer_outputs)
        return outputs

    def _prepare_inputs(self, observations: dict[str, Tensor]) -> Tensor:
        first_layer, parts = self._architecture.policy[0], []
        for part in self._spaces.observation:
            values = observations[part.key]
            if part.kind == "discrete" and is_one_hot(self._spaces, first_layer.input_size):
                columns = values.long().reshape(-1, len(part.categories))
                encodings = [
                    functional.one_hot(columns[:, index], count)
                    for index, count in enumerate(part.categories)
                ]
                values = torch.cat(encodings, 1)
            values = values.float()
            if part.kind == "image" and self._options.pixel_max == 1:
                values = values / 255
            if not first_layer.is_convolution and values.dim() != 2:
                values = values.flatten(1) if values.dim() > 2 else values.unsqueeze(1)
            parts.append(values)
        inputs = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
        if self.normalises_inputs and (moments := self._architecture.normaliser):
            mean, std = (to_tensor(array).reshape(inputs.shape[1:]) for array in (moments.mean, moments.std))
            inputs = _clip_values((inputs - mean) / std, moments.clip)
        return inputs

    def _compute_scores(self, scores: Tensor, inputs: Tensor, layer_outputs: LayerOutputs) -> Tensor:
        architecture = self._architecture
        if (atom_count := architecture.atom_count) > 1:
            scores = torch.unflatten(scores, 1, (-1, atom_count))
        if architecture.duelling_value:
            value = self.runner.run_chain(architecture.duelling_value, inputs, layer_outputs)
            scores = scores - scores.mean(1, keepdim=True) + (value.unsqueeze(1) if atom_count > 1 else value)
        if atom_count > 1 and architecture.support is not None:
            return (scores.softmax(2) * to_tensor(architecture.support.ravel())).sum(2)
        return scores.mean(2) if atom_count > 1 else scores

    def _compute_gaussian(
        self, mean: Tensor, inputs: Tensor, noise: Tensor, layer_outputs: LayerOutputs
    ) -> dict[str, Tensor]:
        architecture, scaling = self._architecture, self._options.action_scaling or "clip"
        raw_std = None
        if isinstance(architecture.std, str):
            mean, raw_std = mean.chunk(2, 1)
        elif isinstance(architecture.std, list):
            raw_std = self.runner.run_chain(architecture.std, inputs, layer_outputs)
        elif architecture.std is not None:
            raw_std = to_tensor(architecture.std.ravel())
        transform = architecture.std_transform
        std = None if raw_std is None or transform is None else _compute_std(raw_std, transform)
        action_range = get_action_range(self._spaces.action)
        if architecture.action_range and scaling == "tanh":
            scale, offset = architecture.action_range
            action_range = to_tensor(scale.ravel()), to_tensor(offset.ravel())
        if std is not None and std.dim() == 2 and scaling.startswith("tanh"):
            # As in SAC, the sample is squashed. With a constant deviation, frameworks squash only the mean.
            mean, std = mean + std * noise, None
        actions = _clip_values(
            scale_actions(mean, scaling, action_range), architecture.action_limit or NO_CLIP
        )
        if std is None:
            return {"mean": actions}
        if action_range and scaling in ("rescale", "tanh") and not architecture.action_range:
            std = std * action_range[0]
        # A constant has no `expand_as` in a trace, so it is broadcast by addition.
        return {"mean": actions, "std": std if std.dim() == 2 else actions * 0 + std}

    def _compute_value(self, inputs: Tensor, actions: Tensor | None, layer_outputs: LayerOutputs) -> Tensor:
        architecture = self._architecture
        own, shared = architecture.critic_normaliser, architecture.normaliser
        if own and not (shared and all(map(np.array_equal, own, shared, strict=True))):  # type: ignore[arg-type]
            if shared:
                inputs = inputs * to_tensor(shared.std.ravel()) + to_tensor(shared.mean.ravel())
            inputs = _clip_values(
                (inputs - to_tensor(own.mean.ravel())) / to_tensor(own.std.ravel()), own.clip
            )
        if architecture.critic_takes_action and actions is not None:
            inputs = torch.cat([inputs, actions], 1)
        value = self.runner.run_chain(architecture.critic, inputs, layer_outputs)[:, 0]
        if moments := architecture.value_normaliser:
            value = _clip_values(value, moments.clip) * float(moments.std.flat[0]) + float(
                moments.mean.flat[0]
            )
        return value if architecture.reward_scale == 1 else value / architecture.reward_scale


def _compute_std(raw_std: Tensor, transform: StdTransform) -> Tensor:
    kind, low, high = transform
    if kind == "tanh-log":
        return ((raw_std.tanh() + 1) * ((high - low) / 2) + low).exp()
    return raw_std.clamp(low, high).exp() if kind == "log" else raw_std.clamp(low, high)


def _clip_values(values: Tensor, limit: float) -> Tensor:
    return values if limit >= NO_CLIP else values.clamp(-limit, limit)
