"""The settings of a network that its file may not hold."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rlvisitor.analysis.core.frozen_model import FrozenModel

Activation = Literal[
    "relu",
    "tanh",
    "elu",
    "leaky_relu",
    "selu",
    "gelu",
    "silu",
    "mish",
    "sigmoid",
    "softplus",
    "celu",
    "identity",
]
"""A function of `torch.nn.functional` with its default arguments, or the identity."""
ActionScaling = Literal["clip", "rescale", "tanh", "tanh-unscaled"]
"""How a continuous output becomes an action: see `ACTION_SCALING_DESCRIPTIONS`."""

CHOICE_FILE = "trial.json"
ACTION_SCALING_DESCRIPTIONS: dict[ActionScaling, str] = {
    "clip": "clipped to the action bounds",
    "rescale": "clipped to ±1 and scaled to the action bounds",
    "tanh": "squashed by tanh and scaled to the action bounds",
    "tanh-unscaled": "squashed by tanh and not scaled",
}
ACTIVATION_ALIASES = {
    "leakyrelu": "leaky_relu",
    "lrelu": "leaky_relu",
    "crelu": "celu",
    "swish": "silu",
    "none": "identity",
}


def normalise_activation_name(name: object) -> object:
    """Convert another spelling, such as "ReLU()" or "<class 'torch.nn.ELU'>", to that of `Activation`."""
    if not isinstance(name, str):
        return name
    short_name = name.strip(" '>()").rpartition(".")[2].lower()
    return ACTIVATION_ALIASES.get(short_name, short_name)


def _split_names(value: object) -> object:
    return tuple(map(str.strip, value.split(","))) if isinstance(value, str) and value else value or ()


def _parse_integer(value: object) -> object:
    return int(value) if isinstance(value, str) else value


class NetworkOptions(FrozenModel):
    """The user's settings for a policy file that is not an SB3 zip. Each overrides the run's config."""

    activation: Annotated[Activation | None, BeforeValidator(normalise_activation_name)] = None
    action_scaling: ActionScaling | None = None
    pixel_max: Annotated[Literal[1, 255] | None, BeforeValidator(_parse_integer)] = None
    """The value that the network receives for a white pixel."""
    outputs: Annotated[tuple[str, ...], BeforeValidator(_split_names)] = ()
    """What each of the network's outputs is, such as "q_values" or "logits"."""
    discount: float | None = Field(None, ge=0, le=1)
    module: str | None = None
    """The user's class, as "module:Class" or "module:Class(a=1)", into which a state dict is loaded."""


class NetworkChoice(FrozenModel):
    """The result of a trial, which each agent of the run stores as `CHOICE_FILE`."""

    given_options: NetworkOptions
    options: NetworkOptions
    """`given_options` with the chosen settings."""
    alternatives: tuple[NetworkOptions, ...] = ()
    """The other candidates that the trial did not reject."""
    notes: tuple[str, ...]
    """Pipeline lines with every candidate's return."""
    file_name: str
    file_digest: str
    """The SHA-256 digest of the checkpoint that was played."""
