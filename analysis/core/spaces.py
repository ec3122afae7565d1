"""Serialisable descriptions of observation and action spaces, which need no simulator."""

import math
from typing import Literal

import numpy as np

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel

_MAX_FORMATTED_DIMENSIONS = 4


class ObservationPart(FrozenModel):
    """One array of an observation, as the policy network receives it. Images are channels-first."""

    key: str = DEFAULT_OBSERVATION_KEY
    kind: Literal["image", "vector", "discrete"]
    shape: tuple[int, ...]
    stack: int = 1
    """The number of stacked frames, oldest first: on the first axis for an image, else on the last."""
    categories: tuple[int, ...] = ()
    """For a discrete part, the number of values that each feature can take."""
    factors: tuple[int, ...] = ()
    """For a discrete state that is a flat index into a grid, the grid's shape."""
    names: tuple[str, ...] = ()
    """The feature names of one unstacked frame, if known."""

    @property
    def unstacked_shape(self) -> tuple[int, ...]:
        """The shape without frame stacking."""
        if self.stack == 1:
            return self.shape
        if self.kind == "image":
            return (self.shape[0] // self.stack, *self.shape[1:])
        return (*self.shape[:-1], self.shape[-1] // self.stack)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """`names`, or else names generated from `key` and each feature's index."""
        feature_count = len(self.factors) or math.prod(self.unstacked_shape)
        if self.names:
            return self.names
        if feature_count == 1:
            return (self.key or "state",)
        return tuple(f"{self.key} {index}".strip() for index in range(feature_count))

    @property
    def feature_titles(self) -> tuple[str, ...]:
        """`feature_names` for use in a sentence: "3" becomes "observation 3"."""
        return tuple(f"observation {name}" if name.isdigit() else name for name in self.feature_names)

    def get_last_frame(self, observation: Array) -> Array:
        """Return the most recent frame of one stacked `observation`, with `unstacked_shape`."""
        if self.stack == 1:
            return observation
        if self.kind == "image":
            return observation[-self.unstacked_shape[0] :]
        return observation[..., -self.unstacked_shape[-1] :]

    def to_features(self, states: Array) -> Array:
        """Convert a batch of unstacked `states` to a matrix with one column per `feature_names` entry."""
        if self.factors:
            return np.column_stack(np.unravel_index(states, self.factors))
        return states.reshape(len(states), -1)


class ActionSpec(FrozenModel):
    """An action space, with names for its actions or dimensions."""

    kind: Literal["discrete", "multi-discrete", "multi-binary", "continuous", "none"]
    """Only imported episodes can have the kind "none"."""
    names: tuple[str, ...]
    """One name per action if discrete, else one per dimension."""
    start: int = 0
    """The value of the first discrete action."""
    categories: tuple[int, ...] = ()
    """For multi-discrete actions, the number of values in each dimension."""
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @property
    def output_names(self) -> tuple[str, ...]:
        """One name per policy output. A multi-discrete space has an output per dimension and value."""
        if self.kind != "multi-discrete":
            return self.names
        return tuple(
            f"{name} = {value}"
            for name, value_count in zip(self.names, self.categories, strict=True)
            for value in range(value_count)
        )

    def format_action(self, action: Array) -> str:
        """Return a discrete action's name, or the leading values of any other action."""
        values = np.ravel(action).tolist()
        if self.kind == "discrete":
            return self.names[int(values[0]) - self.start]
        text = ", ".join(map(format_number, values[:_MAX_FORMATTED_DIMENSIONS]))
        return f"{text}, …" if len(values) > _MAX_FORMATTED_DIMENSIONS else text

    def get_output_index(self, name: str, error_suffix: str = "") -> int:
        """Return the index of `name` in `output_names`, ignoring case.

        Raises:
            VisitorError: If there is no match. `error_suffix` follows its list of valid names.
        """
        for index, output_name in enumerate(self.output_names):
            if output_name.casefold() == name.casefold():
                return index
        raise VisitorError(
            f"There is no action {name!r}. Choose from: {', '.join(self.output_names)}{error_suffix}."
        )
