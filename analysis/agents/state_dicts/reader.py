"""The `PolicyReader` of a state dict, which completes its architecture with options and candidates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, override

from rlvisitor.analysis.agents.action_scaling import remove_equivalent_scalings
from rlvisitor.analysis.agents.policy_reader import UNNAMED_OUTPUTS_NOTICE, Network, PolicyReader, Spaces
from rlvisitor.analysis.agents.run_settings import RunSettings, read_run_settings
from rlvisitor.analysis.agents.state_dicts.architecture import Architecture
from rlvisitor.analysis.agents.state_dicts.convolutions import infer_atari_input, infer_geometry
from rlvisitor.analysis.agents.state_dicts.identification import identify_architecture
from rlvisitor.analysis.agents.state_dicts.network_builder import build_files
from rlvisitor.analysis.agents.state_dicts.space_checks import fit_to_spaces
from rlvisitor.analysis.agents.state_dicts.user_modules import (
    ModuleReader,
    load_into_class,
    load_pickled_module,
)
from rlvisitor.analysis.agents.state_dicts.weights import Layer, Weights
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.model_formats import reject_unsupported_model
from rlvisitor.analysis.core.network_options import ACTION_SCALING_DESCRIPTIONS, Activation, NetworkOptions

OUTPUT_TITLES = {"q_values": "Q-values", "logits": "logits", "scores": "scores"}


def open_policy(file: Path, options: NetworkOptions, trust: bool) -> PolicyReader:
    reject_unsupported_model(file)
    weights, settings = Weights.from_file(file), read_run_settings(file)
    # CleanRL's C51 and many scripts save their arguments with the weights.
    settings.add_source(
        file.name,
        {key: value for key, value in weights.scalars.items() if key.startswith(("args.", "config."))},
    )
    if options.module:
        return ModuleReader(
            load_into_class(options.module, weights, trust), options.module, settings, weights
        )
    if weights.is_pickled_module:
        return ModuleReader(load_pickled_module(file, trust), "The pickled module", settings, weights)
    return StateDictReader(identify_architecture(weights, settings, file), settings)


class StateDictReader(PolicyReader):
    def __init__(self, architecture: Architecture, settings: RunSettings) -> None:
        self._architecture = architecture
        self._lacks_activation = any(layer.activation is None for layer in architecture.policy[:-1])
        self.algorithm = architecture.algorithm or architecture.framework
        self.env_id = settings.find_env_id()
        self.image_shape = infer_atari_input(architecture.policy)
        self.has_fixed_frame_skip = architecture.framework == "CleanRL"
        self.is_saved_at_best_evaluation = architecture.framework == "Tianshou"

    @override
    def list_candidates(self, spaces: Spaces, options: NetworkOptions) -> list[NetworkOptions]:
        architecture = fit_to_spaces(_apply_outputs(self._architecture, options), spaces)
        if options.action_scaling and spaces.action.kind != "continuous":
            raise VisitorError(f"`action_scaling` needs continuous actions, got {spaces.action.kind} ones.")
        open_values: dict[str, Sequence[Any]] = {}
        if self._lacks_activation:
            open_values["activation"] = ("relu",) if self.image_shape else architecture.activations
        if spaces.action.kind == "continuous":
            open_values["action_scaling"] = remove_equivalent_scalings(
                architecture.action_scalings, spaces.action
            )
        if any(part.kind == "image" for part in spaces.observation):
            open_values["pixel_max"] = architecture.pixel_maxima
        open_values = {name: values for name, values in open_values.items() if getattr(options, name) is None}
        # A setting with one candidate stays unset, so that `build_network` can name its source.
        open_values = {name: values for name, values in open_values.items() if len(values) > 1}
        return [
            options.model_copy(update=dict(zip(open_values, values, strict=True)))
            for values in product(*open_values.values())
        ]

    @override
    def build_network(self, spaces: Spaces, options: NetworkOptions) -> Network:
        architecture = fit_to_spaces(_apply_outputs(self._architecture, options), spaces)
        architecture = _apply_activation(architecture, options)
        defaults = {
            "action_scaling": architecture.action_scalings[0],
            "pixel_max": architecture.pixel_maxima[0],
        }
        settings = options.model_copy(
            update=defaults | options.model_dump(include={*defaults}, exclude_none=True)
        )
        files = build_files(architecture, spaces, settings)
        is_discrete = spaces.action.kind != "continuous"
        has_scores = is_discrete and architecture.discrete_output == "scores"
        notices = [UNNAMED_OUTPUTS_NOTICE] if has_scores else []
        if self._lacks_activation and not options.activation:
            architecture.sources = architecture.sources | {"activation": "DQN's convention"}
            notices.append(
                "The file does not hold its activation. ReLU is assumed, as in DQN. "
                "For another, pass --activation"
            )
        has_value = architecture.critic or (is_discrete and architecture.discrete_output == "q_values")
        return Network(
            files,
            (*_describe_network(architecture, spaces, options, settings), *architecture.notes),
            tuple(notices),
            architecture.discount if has_value else None,
            architecture.missing_normaliser,
        )


def _apply_activation(architecture: Architecture, options: NetworkOptions) -> Architecture:
    """Give every layer an activation. A critic keeps one that its config states apart from the policy's."""
    policy_activations = {layer.activation for layer in architecture.policy}
    default_activation: Activation = next(
        (layer.activation for layer in architecture.policy if layer.activation), "relu"
    )

    def activate_layers(layers: list[Layer]) -> list[Layer]:
        return [
            replace(layer, activation=options.activation or layer.activation or default_activation)
            if layer.activation is None or layer.activation in policy_activations
            else layer
            for layer in layers
        ]

    return replace(
        architecture,
        policy=activate_layers(architecture.policy),
        critic=activate_layers(architecture.critic),
        duelling_value=activate_layers(architecture.duelling_value),
        std=activate_layers(architecture.std) if isinstance(architecture.std, list) else architecture.std,
    )


def _apply_outputs(architecture: Architecture, options: NetworkOptions) -> Architecture:
    architecture = replace(architecture)
    if options.outputs and options.outputs[0] != "mean":
        if options.outputs[0] not in OUTPUT_TITLES:
            raise VisitorError(
                f"for a state dict, `outputs` must be one of {', '.join(OUTPUT_TITLES)}, "
                f"got {options.outputs[0]!r}."
            )
        architecture.set_discrete_output(options.outputs[0])  # type: ignore[arg-type]
    return architecture


def _describe_network(
    architecture: Architecture, spaces: Spaces, options: NetworkOptions, settings: NetworkOptions
) -> Iterator[str]:
    """Yield pipeline lines. `settings` are `options` with the architecture's defaults."""

    def format_source(name: str) -> str:
        if getattr(options, name):
            return ""
        convention = (
            f"{architecture.framework}'s convention" if architecture.framework else "the usual convention"
        )
        return f", from {architecture.sources.get(name, convention)}"

    layers = [layer for layer in architecture.policy if not layer.is_normalisation]
    sizes = " → ".join(map(str, [layers[0].input_size, *(layer.output_size for layer in layers)]))
    kind = "CNN" if layers[0].is_convolution else "MLP"
    critic = ", with a critic" if architecture.critic else ""
    yield f"{architecture.framework or 'Plain'} state dict: {kind} {sizes}{critic}"
    if activations := dict.fromkeys(str(layer.activation) for layer in layers[:-1]):
        yield f"Activation {' and '.join(activations)}{format_source('activation')}"
    if layers[0].is_convolution:
        geometry = infer_geometry(layers, spaces.observation[0].shape[1:])
        yield f"Strides {geometry.strides}{' with padding' * geometry.is_padded}, {geometry.source}"
    if any(part.kind == "image" for part in spaces.observation):
        yield f"Pixels from 0 to {settings.pixel_max}{format_source('pixel_max')}"
    if spaces.action.kind == "continuous":
        assert settings.action_scaling
        description = ACTION_SCALING_DESCRIPTIONS[settings.action_scaling]
        if architecture.action_range and settings.action_scaling == "tanh":
            description = "squashed by tanh and scaled"
        yield f"Outputs {description}{format_source('action_scaling')}"
        if architecture.std is not None and architecture.std_transform is None:
            yield "Actions cannot be sampled: the file does not say how its standard deviation is computed"
    elif architecture.discrete_output != "scores":
        source = "" if options.outputs else f", from {architecture.sources.get('outputs', "the file's keys")}"
        yield f"Outputs are {OUTPUT_TITLES[architecture.discrete_output]}{source}"
    if architecture.value_head and architecture.discrete_output == "scores":
        yield f"{architecture.value_head[-1].name} was not loaded: it is a critic or a duelling stream"
    if architecture.duelling_value:
        yield "A duelling head, with the mean advantage subtracted"
    if architecture.atom_count > 1:
        yield f"Q-values are the means of distributions of {architecture.atom_count} atoms"
    if architecture.critic and (architecture.value_normaliser or architecture.reward_scale != 1):
        yield "Values are converted back from the scale of training"
