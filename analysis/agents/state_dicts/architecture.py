"""A framework-independent description of a policy network, which each layout produces."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

from rlvisitor.analysis.agents.run_settings import Setting
from rlvisitor.analysis.agents.state_dicts.weights import CUSTOM_CLASS_HINT, Layer
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.network_options import ActionScaling, Activation, normalise_activation_name
from rlvisitor.analysis.envs.normaliser import NO_CLIP

DiscreteOutput = Literal["q_values", "logits", "scores"]


class Moments(NamedTuple):
    """The normalisation clip((x − mean) / std). `std` includes the framework's epsilon."""

    mean: Array
    std: Array
    clip: float = NO_CLIP


class StdTransform(NamedTuple):
    """How a raw output becomes a standard deviation. `low` and `high` bound it in the raw output's units."""

    kind: Literal["identity", "log", "tanh-log"] = "log"
    """With "tanh-log", tanh maps the output to a log standard deviation between the bounds."""
    low: float = -20.0
    high: float = 2.0


@dataclass
class Architecture:
    """A network as chains of layers that each start at the observation. Chains may share their first layers.

    An activation function follows every layer but the last of its chain.
    """

    framework: str
    policy: list[Layer]
    algorithm: str = ""
    discrete_output: DiscreteOutput = "scores"
    value_head: list[Layer] = field(default_factory=list)
    """A chain that is the critic beside logits, and the duelling stream beside Q-values."""
    duelling_value: list[Layer] = field(default_factory=list)
    """The state-value stream of a duelling head. `policy` then gives the advantages."""
    support: Array | None = None
    """The atoms of a categorical return distribution."""
    quantile_count: int = 1
    std: Array | list[Layer] | Literal["second half"] | None = None
    """A parameter, a chain, or the second half of the outputs of `policy` if it has two for each action."""
    std_transform: StdTransform | None = field(default_factory=StdTransform)
    """None if it is unknown. The policy then cannot be sampled."""
    activations: tuple[Activation, ...] = ("relu", "tanh", "elu")
    """The plausible ones for layers that have none, the most common first."""
    action_scalings: tuple[ActionScaling, ...] = ("tanh", "clip", "rescale")
    """The plausible ones, the most common first."""
    action_range: tuple[Array, Array] | None = None
    """The scale and offset after tanh, if they are not to be taken from the action bounds."""
    action_limit: float | None = None
    """The absolute value that the framework clips actions to."""
    pixel_maxima: tuple[Literal[1, 255], ...] = (1, 255)
    normaliser: Moments | None = None
    missing_normaliser: str = ""
    """Why the network probably needs a normaliser that the file lacks."""
    critic: list[Layer] = field(default_factory=list)
    critic_takes_action: bool = False
    critic_normaliser: Moments | None = None
    """The critic's observation normaliser, if it has its own."""
    value_normaliser: Moments | None = None
    """The normalisation of value targets, which is inverted."""
    reward_scale: float = 1.0
    discount: float | None = None
    """Set only if the values, after the two fields above are undone, are in reward units."""
    sources: dict[str, str] = field(default_factory=dict)
    """Where each setting came from, such as "params/agent.yaml", by its field of `NetworkOptions`."""
    notes: list[str] = field(default_factory=list)

    @property
    def atom_count(self) -> int:
        """The number of outputs for each discrete action."""
        return self.quantile_count if self.support is None else self.support.size

    def set_discrete_output(self, output: DiscreteOutput) -> None:
        """Set `discrete_output`, and the role that it implies for `value_head`."""
        self.discrete_output = output
        if self.value_head:
            self.duelling_value = self.value_head if output == "q_values" else []
            self.critic = self.value_head if output == "logits" else []


def set_activation(layers: Sequence[Layer], activation: Activation | None) -> list[Layer]:
    return [replace(layer, activation=activation) for layer in layers]


def parse_activation(setting: Setting | None) -> Activation | None:
    """Return the activation function that `setting` names, or None without a setting.

    Raises:
        VisitorError: If it is not supported.
    """
    if setting is None:
        return None
    for activation in get_args(Activation):
        if activation == normalise_activation_name(str(setting.value)):
            return activation  # type: ignore[no-any-return]
    raise VisitorError(
        f"`{setting.key}` in {setting.source} is {setting.value!r}, which is not one of "
        f"{', '.join(get_args(Activation))}. {CUSTOM_CLASS_HINT}"
    )
