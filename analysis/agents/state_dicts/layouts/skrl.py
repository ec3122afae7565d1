"""The checkpoints of skrl's agents, whose models come from its instantiators or from the user's classes."""

import re
from dataclasses import replace

import numpy as np

from rlvisitor.analysis.agents.run_settings import RunSettings
from rlvisitor.analysis.agents.state_dicts.architecture import (
    Architecture,
    Moments,
    StdTransform,
    parse_activation,
)
from rlvisitor.analysis.agents.state_dicts.layouts.plain import assign_roles
from rlvisitor.analysis.agents.state_dicts.weights import Layer, Weights

EPSILON = 1e-8
CLIP = 5.0
SKRL_KEY = r"\w+_container\.|log_std_parameter$|(observation|state)_preprocessor\.running_variance$"
# An instantiator's `output` with tanh, such as "2 * tanh(ACTIONS)".
TANH_OUTPUT = re.compile(r"(?:(\d+\.?\d*)\*)?tanh\(ACTIONS\)")


def read_architecture(weights: Weights, settings: RunSettings) -> Architecture | None:
    if weights.find_prefix(SKRL_KEY) is None:
        return None
    # With `store_separately`, a file holds one model, without its role as a prefix.
    role = "q_network" if weights.find_prefix(r"q_network\.") == "" else "policy"
    prefix = f"{role}." if weights.find_prefix(rf"{role}\.") == "" else ""
    std = weights.take_array(f"{prefix}log_std_parameter")
    architecture = assign_roles(weights.take_layers(prefix))
    architecture.framework, architecture.std = "skrl", architecture.std if std is None else std
    architecture.algorithm = str(settings.find_value("agent.class") or "")
    architecture.set_discrete_output("logits" if role == "policy" else "q_values")
    architecture.std_transform = StdTransform(
        "log",
        settings.find_number("policy.min_log_std") or -20.0,
        2.0 if (max_log_std := settings.find_number("policy.max_log_std")) is None else max_log_std,
    )
    architecture.policy = _apply_activations(architecture.policy, role, settings)
    # A shared model is stored under both roles, and `assign_roles` has then found its value head.
    if architecture.critic:
        architecture.critic = _apply_activations(architecture.critic, role, settings)
    else:
        architecture.critic = _apply_activations(weights.take_layers("value."), "value", settings)
    if activations := settings.find_setting(f"models.{role}.network.0.activations"):
        architecture.sources["activation"] = activations.source
    _read_action_output(settings, architecture)
    # From 2.0, `state_preprocessor` belongs to the critic's privileged input if there are both.
    architecture.normaliser = _take_moments(weights, "observation_preprocessor")
    architecture.critic_normaliser = _take_moments(weights, "state_preprocessor")
    if architecture.normaliser is None:
        architecture.normaliser, architecture.critic_normaliser = architecture.critic_normaliser, None
    if not prefix:
        architecture.missing_normaliser = "skrl stores a preprocessor in another file than a single model"
    architecture.value_normaliser = _take_moments(weights, "value_preprocessor")
    architecture.reward_scale = settings.find_number("agent.rewards_shaper_scale") or 1.0
    architecture.discount = settings.find_number("agent.discount_factor")
    weights.discard_keys(r"(value|target_\w+|critic(_\d)?|discriminator|amp_\w+_preprocessor)\.")
    return architecture


def _apply_activations(layers: list[Layer], role: str, settings: RunSettings) -> list[Layer]:
    """Set each layer's activation from the config of its container, which has one name or one per layer."""
    activated_layers = []
    for layer in layers:
        for index, name in enumerate(_list_container_names(role, settings)):
            container = [other.name for other in layers if f"{name}_container" in other.name.split(".")]
            setting = settings.find_setting(f"models.{role}.network.{index}.activations")
            if setting and layer.name in container:
                names = setting.value if isinstance(setting.value, list) else [setting.value]
                value = names[min(container.index(layer.name), len(names) - 1)] if names else "identity"
                layer = replace(
                    layer, activation=parse_activation(setting._replace(value=value or "identity"))
                )
        activated_layers.append(layer)
    return activated_layers


def _list_container_names(role: str, settings: RunSettings) -> list[str]:
    names: list[str] = []
    while name := settings.find_value(f"models.{role}.network.{len(names)}.name"):
        names.append(name)
    return names


def _read_action_output(settings: RunSettings, architecture: Architecture) -> None:
    architecture.action_scalings = ("clip", "tanh", "tanh-unscaled")
    if (output := settings.find_setting("models.policy.output")) is None:
        return
    if output.value == "ACTIONS":
        architecture.action_scalings = ("clip",)
    elif match := TANH_OUTPUT.fullmatch(str(output.value).replace(" ", "")):
        architecture.action_scalings = ("tanh",)
        architecture.action_range = np.array(float(match[1] or 1)), np.array(0.0)
    else:
        return
    architecture.sources["action_scaling"] = output.source


def _take_moments(weights: Weights, name: str) -> Moments | None:
    if (mean := weights.take_array(f"{name}.running_mean")) is None:
        return None
    weights.take_array(f"{name}.current_count")
    return Moments(mean, np.sqrt(weights.take_required_array(f"{name}.running_variance")) + EPSILON, CLIP)
