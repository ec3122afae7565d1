"""Serialisable specifications from which an agent and its environment are rebuilt."""

from typing import Annotated, Literal

from pydantic import Field

from rlvisitor.analysis.core.arguments import Arguments
from rlvisitor.analysis.core.attachment import Attachment
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.run_log import LoggedReturn, TrainingCurve
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart

# VecEnv wrappers that do not change the policy's input.
PASSIVE_VEC_WRAPPERS = ("VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecTransposeImage")
IMPORTED_KIND = "imported"
# Starts the line of `AgentSpec.pipeline` that names what training had and the recording lacks.
TRAINING_MISMATCH_PREFIX = "Trained under"
# The `AgentSpec.algorithm` of an agent from an ONNX file.
EXPORT_ALGORITHM = "ONNX"
# The line of `AgentSpec.pipeline` for an export that passes vectors to its first layer unchanged.
NO_NORMALISER_NOTE = "The ONNX graph holds no observation normaliser"
SOFT_ALGORITHMS = ("SAC", "TQC", "CrossQ")


HeldObjectKey = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


def _is_none(value: object) -> bool:
    """Omit a newer field that is not set, so that the JSON which ids hash stays the same."""
    return value is None


class WrapperConfig(FrozenModel):
    """A wrapper's name or import path, and its keyword arguments."""

    path: str
    arguments: Arguments = Field(default_factory=dict)


class EnvConfig(FrozenModel):
    """An environment's id, keyword arguments and wrappers."""

    id: str
    arguments: Arguments = Field(default_factory=dict)
    wrappers: tuple[WrapperConfig, ...] = ()
    frame_stack: int = Field(1, ge=1, le=64)
    imports: tuple[str, ...] = ()
    """Modules that register the environment. Importing them runs the user's code."""
    factory: str | None = Field(None, exclude_if=_is_none)
    """The "module:name" of a class or a function that creates the environment. `id` then only names it."""
    object_key: HeldObjectKey | None = Field(None, exclude_if=_is_none)
    """Instead of `factory`, the key under which the recording process holds one that cannot be imported."""

    @property
    def is_custom(self) -> bool:
        """Whether a class or a factory creates the environment, and not Gymnasium's registry."""
        return bool(self.factory or self.object_key)

    @property
    def reference(self) -> str:
        """The value of `--env` that selects the environment, unless it was a Python object."""
        return self.factory or ":".join((*self.imports[-1:], self.id))


class CriticUnits(FrozenModel):
    """The definition of the return that a critic estimates."""

    discount: float
    reward_transform: Literal["none", "sign", "unknown"] = "none"
    terminal_on_life_loss: Annotated[bool, Field(alias="life_ends_return")] = False
    entropy_coefficient: float | None = None
    """For a soft critic, the reward bonus per nat of policy entropy, in reward units."""


class AgentSpec(FrozenModel):
    """An agent's identity, environment, spaces and training metadata."""

    kind: str
    """The key of the loader that rebuilds the agent."""
    name: str
    """A short name that is unique within the run, such as "3.75M steps"."""
    run: str
    """The training run that the agent is a checkpoint of, such as "DQN Seaquest 1"."""
    fingerprint: str = ""
    """A digest of the weights and normalisation statistics. It distinguishes agents with the same name."""
    source: str = ""
    """The location that the run was read from. It distinguishes runs with the same name."""
    algorithm: str = ""
    recurrent: bool = False
    training_step: int | None = None
    env: EnvConfig
    replayable: bool = True
    """False if `env` names the environment but cannot rebuild it from Gymnasium's registry."""
    policy_key: HeldObjectKey | None = Field(None, exclude_if=_is_none)
    """For a callable, the key under which the recording process holds it."""
    wrapper_classes: Annotated[tuple[str, ...], Field(alias="wrapped_in")] = ()
    """For an environment that was a Python object, its wrappers' classes, innermost first."""
    atari: bool = False
    observation: tuple[ObservationPart, ...]
    action: ActionSpec
    critic: CriticUnits | None = None
    pipeline: tuple[str, ...] = ()
    """Display lines that describe the preprocessing between simulator and network, and any substitutions."""
    is_stochastic: Annotated[bool, Field(alias="samples")] = False
    """Whether the policy is meant to be sampled, which makes sampling the default."""
    uses_action_masks: Annotated[bool, Field(alias="masked")] = False
    logged: LoggedReturn | None = None
    curve: TrainingCurve | None = None
    text_categories: Annotated[dict[str, tuple[str, ...]], Field(alias="texts")] = Field(default_factory=dict)
    """For each imported text column, the strings that its stored codes index."""
    coordinates: tuple[str, str] | None = None
    """The keys of two imported columns that are a precomputed embedding."""
    attachment: Attachment | None = Field(None, exclude_if=_is_none)
    """Set if the episodes are copies of imported ones, on which the network was only evaluated."""

    @property
    def is_imported(self) -> bool:
        """Whether another program recorded the episodes."""
        return self.kind == IMPORTED_KIND or self.attachment is not None

    @property
    def is_off_policy(self) -> bool:
        """Whether another policy selected the episodes' actions, so that no result of theirs is its own."""
        return self.attachment is not None and not self.attachment.reproduces_actions

    @property
    def has_registered_env(self) -> bool:
        """Whether `env` states the whole environment: a registered id, its arguments and its wrappers."""
        return self.replayable and not self.env.is_custom

    def has_same_env_source(self, other: AgentSpec) -> bool:
        """Return whether both environments are registered, or come from one factory with equal arguments."""
        if self.env.is_custom:
            fields = {"factory", "object_key", "arguments"}
            return self.env.model_dump(include=fields) == other.env.model_dump(include=fields)
        return self.has_registered_env and other.has_registered_env

    @property
    def has_image_observations(self) -> bool:
        return any(part.kind == "image" for part in self.observation)

    @property
    def is_greedy_by_default(self) -> bool:
        """Whether `record` acts deterministically. As in RL Zoo, it samples on Atari and MiniGrid."""
        return not (self.atari or self.is_stochastic)

    @property
    def has_comparable_critic(self) -> bool:
        """Whether the return that the critic estimates can be computed from a recorded episode."""
        if self.critic is None or self.critic.reward_transform == "unknown":
            return False
        # Workspace formats 1 and 2 store no entropy coefficient.
        return self.algorithm not in SOFT_ALGORITHMS or self.critic.entropy_coefficient is not None

    @property
    def title(self) -> str:
        return self.name if self.run == self.name else f"{self.run} · {self.name}"
