"""Conversion of raw observations to network inputs: channels first, normalised and stacked."""

from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.analysis.envs.space_specs import (
    Env,
    Space,
    describe_observations,
    iter_leaf_spaces,
    to_channels_first,
    to_original_layout,
)


class ObservationPreprocessor:
    """The equivalent of `VecTransposeImage`, `VecNormalize` and `VecFrameStack` for a single environment.

    Attributes:
        parts: The parts of the preprocessed observation.
        raw_shapes: Each part's shape in the environment's observation space, by key.
    """

    def __init__(self, env: Env, frame_stack: int = 1, normaliser: Normaliser | None = None) -> None:
        self.parts = describe_observations(env.observation_space, env, frame_stack)
        self._space = env.observation_space
        self._leaf_spaces = list(zip(self.parts, iter_leaf_spaces(self._space), strict=True))
        self.raw_shapes = {part.key: space.shape or () for part, (_, space) in self._leaf_spaces}
        if frame_stack > 1 and any(part.kind == "discrete" or not part.shape for part in self.parts):
            raise VisitorError(
                f"`frame_stack` must be 1 for discrete or scalar observations, got {frame_stack}. "
                "Only arrays of numbers can be stacked."
            )
        self._frame_stack = frame_stack
        self._normaliser = normaliser
        self._stacks_before_normalising = bool(
            frame_stack > 1 and normaliser and normaliser.is_applied_after_stacking(self.parts)
        )
        self._stacks: Observation = {}

    def reset(self) -> None:
        """Clear the frame stack, which is then padded with zeros as in Stable-Baselines3."""
        self._stacks = {}

    def __call__(self, raw_observation: Any, copy: bool = True) -> tuple[Observation, Observation]:
        """Preprocess one observation, and push it onto the frame stack.

        Args:
            copy: If False, the result may share memory with `raw_observation`.

        Returns:
            The network input, and the unnormalised values of the parts that were normalised.
        """
        state = {}
        for part, (key_path, space) in self._leaf_spaces:
            raw_part = reduce(getitem, key_path, raw_observation)
            values = np.array(raw_part, space.dtype, copy=copy or None)
            if (
                values.dtype.kind != "f"
                and np.asarray(raw_part).dtype.kind == "f"
                and (values != raw_part).any()
            ):
                raise VisitorError(
                    "the environment returned non-integer values, "
                    f"but its observation space has dtype {space.dtype}."
                )
            if values.shape != space.shape:
                raise VisitorError(
                    f"the environment returned an observation of shape {values.shape}, "
                    f"but its observation space has shape {space.shape}."
                )
            state[part.key] = to_channels_first(values) if part.kind == "image" else values
        if (normaliser := self._normaliser) is None:
            return self._stack_frames(state), {}
        if self._stacks_before_normalising:
            observation = normaliser(self._stack_frames(state))
        else:
            observation = self._stack_frames(normaliser(state))
        return observation, {key: state[key] for key in normaliser.mean}

    def to_raw_observation(self, observation: Observation) -> Any:
        """Convert an unstacked `observation` back to the structure and layout of the observation space."""
        part_values = iter(observation[part.key] for part in self.parts)

        def build_value(space: Space) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: build_value(subspace) for key, subspace in space.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(build_value(subspace) for subspace in space)
            values = next(part_values)
            return to_original_layout(values[None], space.shape)[0].copy() if space.shape else values.item()

        return build_value(self._space)

    def _stack_frames(self, state: Observation) -> Observation:
        if self._frame_stack == 1:
            return state
        self._stacks = {
            part.key: self._append_frame(part.key, state[part.key], 0 if part.kind == "image" else -1)
            for part in self.parts
        }
        return self._stacks

    def _append_frame(self, key: str, frame: Array, axis: int) -> Array:
        stack = self._stacks.get(key)
        if stack is None:
            return np.concatenate([np.zeros_like(frame)] * (self._frame_stack - 1) + [frame], axis)
        previous_frames = stack[len(frame) :] if axis == 0 else stack[..., frame.shape[-1] :]
        return np.concatenate([previous_frames, frame], axis)
