"""The models that CleanRL's scripts save. Each script fixes its activation function."""

import numpy as np

from rlvisitor.analysis.agents.run_settings import RunSettings
from rlvisitor.analysis.agents.state_dicts.architecture import Architecture, StdTransform, set_activation
from rlvisitor.analysis.agents.state_dicts.detection import CLEANRL_SUFFIX
from rlvisitor.analysis.agents.state_dicts.layouts.plain import assign_roles, has_actor_names, take_support
from rlvisitor.analysis.agents.state_dicts.weights import Weights
from rlvisitor.analysis.core.network_options import Activation

# The widths of the hidden layers, which identify a renamed file: of dqn.py and c51.py, and of continuous PPO.
HIDDEN_WIDTHS = {"network": [120, 84], "actor_mean": [64, 64]}
MISSING_NORMALISER = "CleanRL's continuous PPO normalises observations and does not save the statistics"


def read_architecture(weights: Weights, settings: RunSettings) -> Architecture | None:
    if (prefix := weights.find_prefix(r"action_scale$")) is not None and weights.find_prefix(
        "fc_(mu|mean)"
    ) is not None:
        return _set_convention(_read_squashed_actor(weights, prefix), "relu", settings)
    if (prefix := weights.find_prefix(r"actor_mean\.0\.")) is not None:
        architecture = Architecture(
            "CleanRL",
            weights.take_layers(f"{prefix}actor_mean."),
            algorithm="PPO",
            std=weights.take_array(f"{prefix}actor_logstd"),
            std_transform=StdTransform(high=20),
            activations=("tanh", "relu", "elu"),
            action_scalings=("clip",),
            critic=weights.take_layers(f"{prefix}critic."),
            missing_normaliser=MISSING_NORMALISER,
        )
        # It also normalises rewards, so values are not in reward units, and there is no discount.
        # Scripts that are derived from it keep its names, and often change its activation function.
        is_original = _is_from_cleanrl(weights, settings, prefix)
        return _set_convention(architecture, "tanh", RunSettings()) if is_original else architecture
    prefix = weights.find_prefix(r"(network|actor)\.0\.weight$")
    if prefix is None or not _is_from_cleanrl(weights, settings, prefix):
        return None
    support = take_support(weights)
    architecture = assign_roles(weights.take_layers(prefix))
    architecture.framework, architecture.support, architecture.pixel_maxima = "CleanRL", support, (1,)
    if has_actor_names(architecture):
        architecture.algorithm = "PPO"
    else:
        architecture.algorithm = "DQN" if support is None else "C51"
        architecture.set_discrete_output("q_values")
    has_tanh = architecture.algorithm == "PPO" and not architecture.policy[0].is_convolution
    return _set_convention(architecture, "tanh" if has_tanh else "relu", settings)


def _is_from_cleanrl(weights: Weights, settings: RunSettings, prefix: str) -> bool:
    """Look for evidence beyond the keys, since anyone may name a module `network` or `actor`."""
    has_widths = any(
        [weights.arrays.get(f"{prefix}{name}.{index}.bias", np.empty(0)).size for index in (0, 2)] == widths
        for name, widths in HIDDEN_WIDTHS.items()
    )
    has_arguments = all(settings.find_setting(name) for name in ("exp_name", "torch_deterministic"))
    return weights.file_suffix == CLEANRL_SUFFIX or has_arguments or has_widths


def _read_squashed_actor(weights: Weights, prefix: str) -> Architecture:
    """Read the actor of DDPG, TD3 or SAC, and the first critic if it is next in a saved tuple."""
    body = weights.take_layers(f"{prefix}fc1.", f"{prefix}fc2.", f"{prefix}fc3.")
    std_head = weights.take_layers(f"{prefix}fc_logstd.")
    is_tuple = prefix == "0."
    architecture = Architecture(
        "CleanRL",
        [*body, *weights.take_layers(f"{prefix}fc_mu.", f"{prefix}fc_mean.")],
        algorithm="SAC" if std_head else "TD3" if weights.find_prefix(r"2\.fc1") == "" else "DDPG" * is_tuple,
        std=[*body, *std_head] if std_head else None,
        std_transform=StdTransform("tanh-log", -5, 2),
        action_scalings=("tanh",),
        action_range=(
            weights.take_required_array(f"{prefix}action_scale"),
            weights.take_required_array(f"{prefix}action_bias"),
        ),
        critic=weights.take_layers("1.") if is_tuple else [],
        critic_takes_action=True,
        sources={"action_scaling": "the file"},
    )
    weights.discard_keys(r"^[12]\.|(qf\d?|critic|target)[^.]*\.")
    return architecture


def _set_convention(
    architecture: Architecture, activation: Activation, settings: RunSettings
) -> Architecture:
    architecture.policy = set_activation(architecture.policy, activation)
    architecture.critic = set_activation(architecture.critic, activation)
    architecture.discount = settings.find_number("gamma")
    return architecture
