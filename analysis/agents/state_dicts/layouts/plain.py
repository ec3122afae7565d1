"""Anyone's MLP or CNN. The names of its layers say which of them are heads."""

import re
from contextlib import suppress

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
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError

VALUE_WORDS = frozenset({"critic", "value", "val", "v", "vf", "baseline"})
ADVANTAGE_WORDS = frozenset({"advantage", "advantages", "adv", "a"})
STD_WORDS = frozenset({"std", "logstd", "sigma", "logsigma"})
POLICY_WORDS = frozenset({"actor", "policy", "pi", "action", "logits", "mu", "mean"})
# The words that only a policy's layers have. A DQN may be a `policy_net` with an `action` head.
LOGITS_WORDS = frozenset({"actor", "pi", "logits"})
TARGET_KEY = r"[^.]*(target|_old)[^.]*\."
Q_CRITIC_KEY = r"(qf\d?|q\d|critic_?\d)(_[^.]*)?\."
NORMALISER_KEY = r"(?:obs|observation|state)_(?:rms|norm|normali[sz]er)\."
# The epsilon of Gymnasium's `NormalizeObservation`, and of SB3's `VecNormalize`.
EPSILON = 1e-8


def read_architecture(weights: Weights, settings: RunSettings) -> Architecture:
    # The target networks of an actor-critic algorithm, such as discrete SAC, do not make its actor a DQN.
    has_target = weights.find_prefix(r"[^.]*target") is not None and weights.find_prefix(Q_CRITIC_KEY) is None
    weights.discard_keys(TARGET_KEY)
    if weights.find_prefix("(actor|policy|pi)") is not None:
        weights.discard_keys(Q_CRITIC_KEY)
    support = take_support(weights)
    layers = weights.take_layers("")
    architecture = assign_roles(layers)
    architecture.support = support
    is_named_q = any(re.search(r"(?<![a-z])(q_?net|dqn)", layer.name.lower()) for layer in layers)
    if support is not None or ((has_target or is_named_q) and not has_actor_names(architecture)):
        architecture.set_discrete_output("q_values")
    for key in weights.unused_keys:
        if re.fullmatch(r"(\w+_)?log_?std", key.rpartition(".")[2]):
            architecture.std, architecture.std_transform = weights.take_array(key), StdTransform(high=20)
            architecture.action_scalings = ("clip", "tanh", "rescale")
    weights.discard_keys(r"log_alpha$")
    architecture.normaliser = _take_moments(weights)
    activations = [*settings.list_matches("activation"), *settings.list_matches("activation_fn")]
    if len({str(setting.value) for setting in activations}) == 1:
        # In an unknown config, the key may mean something else. A trial or the option then decides.
        with suppress(VisitorError):
            architecture.policy = set_activation(architecture.policy, parse_activation(activations[0]))
            architecture.sources["activation"] = activations[0].source
    if architecture.discrete_output == "q_values":
        architecture.discount = settings.find_number("gamma", "discount", "discount_factor")
    return architecture


def assign_roles(layers: list[Layer]) -> Architecture:
    """Split `layers` into chains by the words of their names."""
    words = {layer.name: _list_words(layer) for layer in layers}
    # A container such as `actor_critic` names no role.
    common_words = set.intersection(*words.values()) if words else set()

    def select_layers(candidates: list[Layer], role_words: frozenset[str]) -> list[Layer]:
        return [layer for layer in candidates if (words[layer.name] - common_words) & role_words]

    def remove_layers(candidates: list[Layer], removed: list[Layer]) -> list[Layer]:
        return [layer for layer in candidates if all(layer is not other for other in removed)]

    value_head, std_head = select_layers(layers, VALUE_WORDS), select_layers(layers, STD_WORDS)
    policy = remove_layers(layers, [*value_head, *std_head])
    head = select_layers(policy, POLICY_WORDS | ADVANTAGE_WORDS) or policy[-1:]
    body = remove_layers(policy, head)
    architecture = Architecture("", [*body, *head])
    if std_head:
        architecture.std = [*architecture.policy[:-1], *std_head]
        if not any(word.startswith("log") for word in words[std_head[-1].name]):
            architecture.std_transform = None
    if value_head:
        # A head that has its own first layer does not read the shared body.
        is_separate = bool(body) and (
            value_head[0].is_convolution
            or (value_head[0].input_size == body[0].input_size != body[-1].output_size)
        )
        architecture.value_head = value_head if is_separate else [*body, *value_head]
    if select_layers(head, ADVANTAGE_WORDS - {"a"}):
        architecture.set_discrete_output("q_values" if value_head else "scores")
    elif has_actor_names(architecture) or (value_head and not select_layers(head, ADVANTAGE_WORDS)):
        architecture.set_discrete_output("logits")
    return architecture


def has_actor_names(architecture: Architecture) -> bool:
    """Return whether the names of the layers show that discrete outputs are logits, and not Q-values."""
    layers = [*architecture.policy, *architecture.value_head]
    return any(_list_words(layer) & (LOGITS_WORDS | {"critic"}) for layer in layers)


def _list_words(layer: Layer) -> set[str]:
    """Return the words of the name of `layer`, which may be in snake case or camel case."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", layer.name)}


def take_support(weights: Weights) -> Array | None:
    """Return the atoms of a categorical return distribution, if the network has them as a buffer."""
    keys = (key for key in weights.unused_keys if key.rpartition(".")[2] in ("atoms", "support", "supports"))
    return weights.take_array(next(keys, ""))


def _take_moments(weights: Weights) -> Moments | None:
    for key in weights.unused_keys:
        if match := re.search(rf"{NORMALISER_KEY}mean$", key):
            prefix = match.string.removesuffix("mean")
            weights.take_array(f"{prefix}count")
            mean, variance = (weights.take_required_array(prefix + name) for name in ("mean", "var"))
            return Moments(mean, np.sqrt(variance + EPSILON))
    return None
