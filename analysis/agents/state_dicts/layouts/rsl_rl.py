"""The checkpoints of rsl_rl: one `model_state_dict` up to 3.1, and one state dict for each model from 4.0."""

import numpy as np

from rlvisitor.analysis.agents.run_settings import RunSettings
from rlvisitor.analysis.agents.state_dicts.architecture import (
    Architecture,
    Moments,
    StdTransform,
    parse_activation,
    set_activation,
)
from rlvisitor.analysis.agents.state_dicts.weights import CUSTOM_CLASS_HINT, Weights
from rlvisitor.analysis.core.errors import VisitorError

EPSILON = 1e-2
# The prefixes of the actor's layers, and of its normaliser, by version. A distilled policy is a student.
ACTOR_PREFIXES = (
    "actor_state_dict.mlp.", "student_state_dict.mlp.",
    "model_state_dict.actor.", "model_state_dict.student.",
)  # fmt: skip
ACTOR_NORMALISER_PREFIXES = (
    "actor_state_dict.obs_normalizer.", "student_state_dict.obs_normalizer.", "obs_norm_state_dict.",
    "model_state_dict.actor_obs_normalizer.", "model_state_dict.student_obs_normalizer.",
)  # fmt: skip
CRITIC_NORMALISER_PREFIXES = (
    "critic_state_dict.obs_normalizer.", "model_state_dict.critic_obs_normalizer.",
    "privileged_obs_norm_state_dict.", "critic_obs_norm_state_dict.",
)  # fmt: skip
LOG_STD = StdTransform("log", high=20)
PLAIN_STD = StdTransform("identity", 1e-6, 1e6)


def read_architecture(weights: Weights, settings: RunSettings) -> Architecture | None:
    if "iter" not in weights.scalars or not (actor := weights.take_layers(*ACTOR_PREFIXES)):
        return None
    distribution = settings.find_value("distribution_cfg.class_name") or "Gaussian"
    if "Gaussian" not in str(distribution):
        raise VisitorError(
            f"rsl_rl's {distribution} is not supported. Record its TorchScript or ONNX export."
        )
    if weights.find_prefix(r"mlp\.blocks\.") is not None or actor[0].is_normalisation:
        raise VisitorError(f"rsl_rl's ResidualMLP is not supported. {CUSTOM_CLASS_HINT}")
    activation = settings.find_setting("actor.activation", "student.activation", "policy.activation")
    critic_activation = settings.find_setting("critic.activation", "policy.activation")
    critic = weights.take_layers("critic_state_dict.mlp.", "model_state_dict.critic.")
    architecture = Architecture(
        "rsl_rl",
        policy=set_activation(actor, parse_activation(activation)),
        discrete_output="logits",
        activations=("elu", "relu", "tanh"),
        action_scalings=("clip",),
        action_limit=settings.find_number("clip_actions"),
        normaliser=_take_moments(weights, ACTOR_NORMALISER_PREFIXES),
        critic=set_activation(critic, parse_activation(critic_activation)),
        critic_normaliser=_take_moments(weights, CRITIC_NORMALISER_PREFIXES),
        discount=settings.find_number("algorithm.gamma"),
        sources={"activation": activation.source} if activation else {},
    )
    # From 3.0, each network has its own switch for normalisation.
    if (moments := architecture.normaliser) and not architecture.critic_normaliser:
        architecture.critic_normaliser = Moments(np.zeros_like(moments.mean), np.ones_like(moments.std))
    actor_groups = settings.find_value("obs_groups.actor", "obs_groups.policy")
    if (settings.find_value("obs_groups.critic") or actor_groups) != actor_groups:
        architecture.critic = []
        architecture.notes.append("The critic was not loaded: it has other observation groups than the actor")
    _take_distribution(weights, settings, architecture)
    weights.discard_keys(
        r"(target_critic|critic|teacher|rnd|return_normalizer)_state_dict\.|log_alpha$|max_abs_return$|infos\."
        r"|teacher(_obs_normalizer)?\."
    )
    return architecture


def _take_distribution(weights: Weights, settings: RunSettings, architecture: Architecture) -> None:
    for name in ("std", "log_std", "distribution.std_param", "distribution.log_std_param"):
        for container in ("actor_state_dict", "student_state_dict", "model_state_dict"):
            if (std := weights.take_array(f"{container}.{name}")) is not None:
                architecture.std = std
                architecture.std_transform = LOG_STD if "log" in name else PLAIN_STD
                return
    # Otherwise the last layer gives the mean and then the standard deviation, if there is one.
    architecture.std, architecture.std_transform = "second half", None
    if (scale := weights.take_array("actor_state_dict.distribution.range_scale")) is not None:
        architecture.action_scalings = ("tanh",)
        architecture.action_range = (
            scale,
            weights.take_required_array("actor_state_dict.distribution.range_offset"),
        )
        architecture.sources["action_scaling"] = "the file"
    elif std_type := settings.find_value("distribution_cfg.std_type", "policy.noise_std_type"):
        architecture.std_transform = LOG_STD if std_type == "log" else PLAIN_STD


def _take_moments(weights: Weights, prefixes: tuple[str, ...]) -> Moments | None:
    for prefix in prefixes:
        if (mean := weights.take_array(f"{prefix}_mean")) is not None:
            weights.take_array(f"{prefix}_var")
            weights.take_array(f"{prefix}count")
            return Moments(mean, weights.take_required_array(f"{prefix}_std") + EPSILON)
    return None
