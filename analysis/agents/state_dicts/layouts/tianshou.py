"""The state dicts of Tianshou's policies (to 1.x) and algorithms (from 2.0), built from its `Net`."""

import numpy as np

from rlvisitor.analysis.agents.run_settings import RunSettings
from rlvisitor.analysis.agents.state_dicts.architecture import Architecture, Moments, StdTransform
from rlvisitor.analysis.agents.state_dicts.weights import Layer, Weights

DEFAULT_EPSILON = float(np.finfo(np.float32).eps)
# Target networks, and the second reference to the actor and the critic that an optimiser holds.
COPY_KEY = r"\w+_old\.|_actor_critic\.|critic[12]\.|_?(log_)?alpha(\.|$)"
Q_NETWORK_KEY = r"model\.(model\.model|[QV]\.model|net)\.\d"


def read_architecture(weights: Weights, settings: RunSettings) -> Architecture | None:
    if weights.find_prefix(rf"preprocess\.(model\.model|net)\.\d|{Q_NETWORK_KEY}") is None:
        return None
    has_actor = weights.find_prefix(r"preprocess\.") is not None
    # `model.net.0` alone is as likely to be anyone's network, under the key "model".
    if not has_actor and weights.find_prefix(r"model_old\.|model\.model\.model\.") is None:
        return None
    is_off_policy = weights.find_prefix(r"critic\d?_old\.") is not None
    weights.discard_keys(COPY_KEY)
    architecture = _read_actor(weights, is_off_policy) if has_actor else _read_q_network(weights)
    architecture.normaliser = _take_moments(weights)
    if architecture.policy and architecture.policy[0].is_convolution and not has_actor:
        architecture.pixel_maxima = (255, 1)
    if not has_actor:
        architecture.discount = settings.find_number("gamma")
    return architecture


def _read_actor(weights: Weights, is_off_policy: bool) -> Architecture:
    prefix = weights.find_prefix(r"(?<!critic\.)preprocess\.") or ""
    body = weights.take_layers(f"{prefix}preprocess.")
    head = weights.take_layers(f"{prefix}last.", f"{prefix}mu.")
    architecture = Architecture(
        "Tianshou", [*body, *head], discrete_output="logits", action_scalings=("tanh",)
    )
    if std_head := weights.take_layers(f"{prefix}sigma."):
        architecture.std = [*body, *std_head]
    elif (std := weights.take_array(f"{prefix}sigma_param")) is not None:
        architecture.std, architecture.std_transform = std, StdTransform(high=20)
        # The file holds neither `unbounded`, `action_bound_method` nor `action_scaling`.
        architecture.action_scalings = ("rescale", "tanh", "clip")
    if is_off_policy:
        weights.discard_keys(r"critic\.")
    elif (critic_prefix := weights.find_prefix(r"critic\.")) is not None:
        architecture.critic = weights.take_layers(
            f"{critic_prefix}critic.preprocess.", f"{critic_prefix}critic.last."
        )
    return architecture


def _read_q_network(weights: Weights) -> Architecture:
    support, quantiles = (_take_named_array(weights, name) for name in ("support", "tau_hat"))
    layers = weights.take_layers("")

    def select_stream(name: str) -> list[Layer]:
        return [layer for layer in layers if name in layer.name.split(".")]

    body = [layer for layer in layers if not {"Q", "V"} & {*layer.name.split(".")}]
    return Architecture(
        "Tianshou",
        [*body, *select_stream("Q")],
        algorithm="C51" if support is not None else "QR-DQN" if quantiles is not None else "DQN",
        discrete_output="q_values",
        duelling_value=[*body, *select_stream("V")] if select_stream("V") else [],
        support=support,
        quantile_count=1 if quantiles is None else quantiles.size,
    )


def _take_named_array(weights: Weights, name: str) -> np.ndarray | None:
    prefix = weights.find_prefix(f"{name}$")
    return None if prefix is None else weights.take_array(prefix + name)


def _take_moments(weights: Weights) -> Moments | None:
    """Read the pickled `RunningMeanStd` that Tianshou's MuJoCo examples save as `obs_rms`."""
    if (mean := weights.take_array("obs_rms.mean")) is None:
        return None
    epsilon, clip = (
        weights.scalars.get("obs_rms.eps", DEFAULT_EPSILON),
        weights.scalars.get("obs_rms.clip_max"),
    )
    moments = Moments(mean, np.sqrt(weights.take_required_array("obs_rms.var") + epsilon))
    return moments._replace(clip=float(clip)) if clip else moments
