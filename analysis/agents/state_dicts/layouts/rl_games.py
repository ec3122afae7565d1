"""The checkpoints of rl_games' actor-critic network."""

import numpy as np

from rlvisitor.analysis.agents.run_settings import RunSettings
from rlvisitor.analysis.agents.state_dicts.architecture import (
    Architecture,
    Moments,
    StdTransform,
    parse_activation,
    set_activation,
)
from rlvisitor.analysis.agents.state_dicts.weights import Layer, Weights
from rlvisitor.analysis.core.errors import VisitorError

EPSILON = 1e-5
CLIP = 5.0


def read_architecture(weights: Weights, settings: RunSettings) -> Architecture | None:
    if (prefix := weights.find_prefix(r"a2c_network\.")) is None:
        return None
    weights.discard_keys(r"assymetric_vf_nets\.|central_val_stats\.|advantage_mean_std\.|env_state\.")
    network = f"{prefix}a2c_network."
    mlp_activation = settings.find_setting("network.mlp.activation")

    def take_body(role: str) -> list[Layer]:
        cnn_activation = parse_activation(settings.find_setting("network.cnn.activation"))
        return [
            *set_activation(weights.take_layers(f"{network}{role}_cnn."), cnn_activation),
            *set_activation(weights.take_layers(f"{network}{role}_mlp."), parse_activation(mlp_activation)),
        ]

    body, critic_body = take_body("actor"), take_body("critic")
    # A multi-discrete policy has one layer of logits for each dimension.
    heads = weights.take_layers(f"{network}logits.", f"{network}mu.")
    std_head = weights.take_layers(f"{network}sigma.")
    value_head = weights.take_layers(f"{network}value.")
    architecture = Architecture(
        "rl_games",
        policy=[*body, *_concatenate_heads(heads)],
        discrete_output="logits",
        std=[*body, *std_head] if std_head else weights.take_array(f"{network}sigma"),
        std_transform=StdTransform("log", high=20),
        action_scalings=("rescale",),
        pixel_maxima=(1,),
        normaliser=_take_moments(weights, "running_mean_std"),
        critic=[*(critic_body or body), *value_head] if value_head else [],
        value_normaliser=_take_moments(weights, "value_mean_std")
        or _take_moments(weights, "reward_mean_std"),
        reward_scale=settings.find_number("reward_shaper.scale_value") or 1.0,
        discount=None
        if settings.find_number("reward_shaper.shift_value")
        else settings.find_number("config.gamma"),
        sources={"activation": mlp_activation.source} if mlp_activation else {},
    )
    if settings.find_value("central_value_config.network.name") or "assymetric" in " ".join(weights.arrays):
        architecture.critic = []
        architecture.notes.append("The critic was not loaded: training used a central value network")
    is_clipped = settings.find_value("config.clip_actions") is not False
    mean_activation = settings.find_setting("continuous.mu_activation")
    if mean_activation and parse_activation(mean_activation) == "tanh":
        architecture.action_scalings = ("tanh" if is_clipped else "tanh-unscaled",)
        architecture.sources["action_scaling"] = mean_activation.source
    elif mean_activation and parse_activation(mean_activation) != "identity":
        raise VisitorError(f"`mu_activation` must be None or tanh, got {mean_activation.value!r}.")
    elif not is_clipped:
        architecture.action_scalings = ("clip",)
        architecture.sources["action_scaling"] = "its config"
    if settings.find_value("model.name") == "continuous_a2c":
        architecture.std_transform = None
    return architecture


def _concatenate_heads(heads: list[Layer]) -> list[Layer]:
    if len(heads) < 2 or len({head.input_size for head in heads}) > 1:
        return heads
    weight = np.concatenate([head.weight for head in heads])
    bias = np.concatenate([np.zeros(head.output_size) if head.bias is None else head.bias for head in heads])
    return [Layer(heads[0].name.rpartition(".")[0], weight, bias)]


def _take_moments(weights: Weights, name: str) -> Moments | None:
    if (prefix := weights.find_prefix(rf"{name}\.running_mean$")) is None:
        return None
    weights.take_array(f"{prefix}{name}.count")
    mean, variance = (weights.take_required_array(f"{prefix}{name}.running_{key}") for key in ("mean", "var"))
    return Moments(mean, np.sqrt(variance + EPSILON), CLIP)
