"""Episode metadata, the names of per-step signals, and the interface for recording an episode."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.arguments import Arguments
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.perturbation import Perturbation

# For environments without a time limit, where a strong agent may never terminate: 30 minutes of Atari.
DEFAULT_STEP_CAP = 27_000
NO_STEP_CAP = 0

# Signals with one scalar per step. They become columns of the step table.
VALUE = "value"
ENTROPY = "entropy"
LIFE_LOST = "life_lost"
INFO_PREFIX = "info_"
WRAPPED_REWARD = INFO_PREFIX + "wrapped_reward"
SUCCESS_SIGNALS = (INFO_PREFIX + "is_success", INFO_PREFIX + "success", INFO_PREFIX + "next.success")

# Signals with one vector per step.
PROBABILITIES = "probabilities"
Q_VALUES = "q_values"
PREFERENCES = "preferences"
"""The action scores of an agent that was trained from feedback. They are not return estimates."""
ACTION_MEAN = "action_mean"
ACTION_STD = "action_std"
ACTIVATIONS = "activations"
VECTOR_SIGNALS = (PROBABILITIES, Q_VALUES, PREFERENCES, ACTION_MEAN, ACTION_STD, ACTIVATIONS)
ACTION_MASK = "action_mask"


class EndingSummary(NamedTuple):
    """The values from which an episode's outcome is judged. None stands for a value that it lacks."""

    final_reward: float | None
    min_reward: float | None
    max_reward: float | None
    """`min_reward` and `max_reward` are those of the steps before the last."""
    reported_success: bool | None
    """The last value of the first of `SUCCESS_SIGNALS` that the episode has."""


class EpisodeInfo(FrozenModel):
    """The metadata of a stored episode."""

    id: str
    agent: str
    seed: int | None
    greedy: bool | None
    """Whether actions were deterministic."""
    length: int
    total_reward: float | None
    """The sum of the finite rewards. None for an imported episode without rewards."""
    rewarded_steps: int
    terminated: bool
    truncated: bool
    capped: bool = False
    """Whether the recorder's step cap ended it, rather than the environment."""
    no_frames_reason: str = ""
    has_deferred_frames: Annotated[bool, Field(alias="drawn_later")] = False
    """Whether frames are rendered from a replay instead of being stored."""
    constant_frames: bool = False
    """Whether the frames never change, and are blank or contradict changing observations."""
    constant_images: bool = False
    """Whether the image observations never change, and are blank or contradict changing frames."""
    has_final_observation: bool = True
    """If False, the last step's observation is repeated as the final observation."""
    non_finite_count: Annotated[int, Field(alias="non_finite")] = 0
    """The number of rewards and observation values that are NaN or infinite."""
    name: str = ""
    """The episode's name in the file that it was imported from."""
    step_cap: int | None = None
    """The requested `max_steps`, or `NO_STEP_CAP`. None if it is not stored, as in formats 1 and 2."""
    is_step_cap_inferred: bool = False
    """Whether `step_cap` was inferred for an episode of format 1 or 2, and added to its header later."""
    step_limit: int | None = None
    """The environment's own time limit. None if it has none, or in formats 1 and 2."""
    env_args: Arguments | None = None
    """All arguments of the environment, if they differ from those of the agent's config."""
    perturbation: Perturbation | None = Field(None, exclude_if=lambda perturbation: perturbation is None)
    """If set, the stored actions are the policy's, and a replay must apply it to them again."""
    ending: EndingSummary | None = None
    """Formats 1 and 2 do not store it, so the episode index computes it from the steps."""

    @property
    def has_own_environment(self) -> bool:
        """Whether the environment had the arguments of the agent's config, and no perturbation."""
        return self.env_args is None and self.perturbation is None

    @property
    def end_reason(self) -> str:
        return "terminated" if self.terminated else "truncated" if self.truncated else "last step"

    @property
    def title(self) -> str:
        """A display name that distinguishes it from the agent's other episodes."""
        if self.seed is not None and not self.name:
            return f"seed {self.seed}"
        return f"episode {self.name or self.id.rpartition('_')[2].rpartition('-')[2]}"


class EpisodeEnd(NamedTuple):
    """The fields of `EpisodeInfo` that are known only when a recording ends."""

    terminated: bool
    truncated: bool
    capped: bool = False
    no_frames_reason: str = ""
    has_deferred_frames: bool = False
    constant_frames: bool = False
    constant_images: bool = False
    step_cap: int | None = None
    step_limit: int | None = None


def normalise_step_cap(max_steps: int | None, step_limit: int | None) -> int:
    """Return `max_steps`, or `NO_STEP_CAP` if it changes nothing under the time limit `step_limit`."""
    if not max_steps or (max_steps >= step_limit if step_limit else max_steps == DEFAULT_STEP_CAP):
        return NO_STEP_CAP
    return max_steps


def zero_out_non_finite(rewards: Array) -> Array:
    return np.where(np.isfinite(rewards), rewards, 0.0)


def count_non_finite(rows: Array) -> Array:
    """Return the number of NaN or infinite values in each row."""
    if rows.dtype.kind != "f" or (is_finite := np.isfinite(rows)).all():
        return np.zeros(len(rows), np.int64)
    return np.asarray((~is_finite).reshape(len(rows), -1).sum(axis=1))


def summarise_endings(scalars: Mapping[str, Array], lengths: Array) -> list[EndingSummary]:
    """Summarise concatenated episodes with the given `lengths`, from their scalar signals and "reward"."""
    ends = np.cumsum(lengths)
    starts = ends - lengths
    final_rewards = min_rewards = max_rewards = flags = np.full(len(lengths), np.nan)
    if "reward" in scalars:
        rewards = np.where(np.isfinite(scalars["reward"]), scalars["reward"], np.nan)
        final_rewards = rewards[ends - 1]
        rewards[ends - 1] = np.nan
        min_rewards, max_rewards = np.fmin.reduceat(rewards, starts), np.fmax.reduceat(rewards, starts)
    for name in SUCCESS_SIGNALS:
        if name in scalars:
            values = np.asarray(scalars[name], np.float64)
            last_rows = np.maximum.reduceat(np.where(np.isnan(values), -1, np.arange(len(values))), starts)
            flags = np.where(np.isnan(flags) & (last_rows >= 0), values[last_rows], flags)
    columns = (
        np.where(np.isnan(source), None, values).tolist()  # type: ignore[call-overload]
        for source, values in (
            *((column, column) for column in (final_rewards, min_rewards, max_rewards)),
            (flags, flags > 0),
        )
    )
    return [*map(EndingSummary, *columns, strict=True)]


def summarise_rewards(scalars: Mapping[str, Array], non_finite_observation_count: int = 0) -> dict[str, Any]:
    """Return the fields of `EpisodeInfo` that follow from one episode's scalar signals and "reward"."""
    rewards = scalars["reward"]
    return {
        "length": len(rewards),
        "total_reward": float(zero_out_non_finite(rewards).sum()),
        "rewarded_steps": int((rewards > 0).sum()),
        "non_finite_count": int(count_non_finite(rewards).sum()) + non_finite_observation_count,
        "ending": summarise_endings(scalars, np.array([len(rewards)]))[0],
    }


class EpisodeSink(Protocol):
    """A consumer of one episode: `observe`, then `step` and `observe` alternately. It copies its inputs."""

    def observe(
        self, observation: Observation, frame: Array | None = None, state: Observation | None = None
    ) -> None:
        """Append an observation.

        Args:
            observation: The observation as the policy receives it.
            frame: The rendered RGB frame, if any.
            state: The unstacked observation before normalisation, for the parts that are normalised.
        """

    def step(self, action: Array | int, reward: float, signals: Mapping[str, Array | float]) -> None:
        """Append a step. A scalar signal may be missing from some steps; such a vector signal is dropped."""

    def backfill_signals(self, signals: Mapping[str, Array]) -> None:
        """Add signals, with one row per step, to the latest steps, which were appended without them."""
