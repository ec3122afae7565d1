"""The interface that a format of policy files implements. It needs spaces, but no simulator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Observation
from rlvisitor.analysis.core.network_options import NetworkOptions
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart

EXAMPLE_COUNT = 12
UNNAMED_OUTPUTS_NOTICE = (
    "The file does not say whether its outputs are Q-values or logits, so neither values nor probabilities "
    "are recorded. Pass --outputs q_values or --outputs logits"
)


@dataclass(frozen=True)
class Spaces:
    """The observations and actions that a network must fit."""

    observation: tuple[ObservationPart, ...]
    action: ActionSpec
    raw_shapes: Mapping[str, tuple[int, ...]]
    """Each part's shape by key, in the environment's own layout and after frame stacking."""

    def make_examples(self) -> Observation:
        """Return a fixed batch of random observations."""
        rng = np.random.default_rng(0)
        examples: Observation = {}
        for part in self.observation:
            shape = (EXAMPLE_COUNT, *part.shape)
            if part.kind == "discrete":
                examples[part.key] = rng.integers(np.reshape(part.categories, part.shape), size=shape)
            elif part.kind == "image":
                examples[part.key] = rng.integers(256, size=shape, dtype=np.uint8)
            else:
                examples[part.key] = rng.standard_normal(shape, np.float32)
        return examples


@dataclass(frozen=True)
class Network:
    """A converted network."""

    files: dict[str, bytes]
    """The files of an agent of kind "module": graph and weights, and `NORMALISER_FILE` if it has one."""
    notes: tuple[str, ...] = ()
    """Lines for the agent's pipeline that say what was read, and where each setting came from."""
    notices: tuple[str, ...] = ()
    """Lines for the pipeline that the command also prints."""
    discount: float | None = None
    """Set if the values estimate the discounted return in reward units."""
    missing_normaliser: str = ""
    """Why the network probably needs an observation normaliser that the file lacks."""
    is_recurrent: bool = False
    verify: Callable[[Observation], str] | None = None
    """Checks the conversion on a batch against an independent evaluation, and returns a pipeline line."""


class TrainingProgress(NamedTuple):
    """A checkpoint's position on the horizontal axis of its run's curves."""

    step: int
    unit: str = "steps"


class PolicyReader(ABC):
    """One opened policy file. It is created in a worker process, so it may import torch."""

    algorithm: str = ""
    """The algorithm or else the framework, if the file shows it."""
    env_id: str = ""
    """The environment that the file or its config names."""
    image_shape: tuple[int, int, int] | None = None
    """The input as (channels, height, width), if it is an image. It determines Atari preprocessing."""
    has_fixed_frame_skip: bool = True
    """Whether each action is repeated four times on Atari even if the environment does so too, as in SB3."""
    is_saved_at_best_evaluation: bool = False
    """Whether the framework overwrites this file whenever an evaluation improves."""

    def list_candidates(self, spaces: Spaces, options: NetworkOptions) -> list[NetworkOptions]:
        """Return `options` completed in each plausible way, the most common first.

        If there are several, a trial chooses one for the whole run.
        """
        return [options]

    @abstractmethod
    def build_network(self, spaces: Spaces, options: NetworkOptions) -> Network:
        """Convert the file with `options`, which are one of `list_candidates`.

        Raises:
            VisitorError: If the network does not fit `spaces`.
        """
