"""Perturbations of the observation, before normalisation and frame stacking."""

import math
from collections import deque
from typing import Any, SupportsFloat

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.envs.perturbations.base import PerturbationWrapper
from rlvisitor.analysis.envs.preprocessing import ObservationPreprocessor
from rlvisitor.analysis.envs.space_specs import Env

MAX_PIXEL_VALUE = 255


class ObservationPerturbation(PerturbationWrapper):
    """A wrapper that changes each part of the observation, with images channels-first.

    Attributes:
        true_state: The latest unperturbed values of the parts that are not images.
    """

    def __init__(self, env: Env, strength: float) -> None:
        super().__init__(env, strength)
        self._preprocessor = ObservationPreprocessor(env)
        self.true_state: Observation = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return self._perturb_raw_observation(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._perturb_raw_observation(observation), reward, terminated, truncated, info

    def perturb_part(self, part: ObservationPart, values: Array) -> Array:
        """Return the perturbed `values` of `part` with the same dtype, without modifying `values`."""
        raise NotImplementedError

    def _perturb_raw_observation(self, raw_observation: Any) -> Any:
        parts, (state, _) = self._preprocessor.parts, self._preprocessor(raw_observation)
        self.true_state = {part.key: state[part.key] for part in parts if part.kind != "image"}
        return self._preprocessor.to_raw_observation(
            {part.key: self.perturb_part(part, state[part.key]) for part in parts}
        )


class ObservationNoise(ObservationPerturbation):
    """Independent Gaussian noise on each feature and pixel. Discrete parts are unchanged."""

    def perturb_part(self, part: ObservationPart, values: Array) -> Array:
        if part.kind == "discrete":
            return values
        scale = self.strength * (_get_pixel_range(values) if part.kind == "image" else 1)
        return _cast_values(values + scale * self.rng.standard_normal(values.shape, np.float32), values)


class ObservationDropout(ObservationPerturbation):
    """Sets each feature, and each image as a whole, to zero with the probability `strength`."""

    def perturb_part(self, part: ObservationPart, values: Array) -> Array:
        if part.kind == "discrete":
            return values
        is_dropped = self.rng.random(() if part.kind == "image" else values.shape) < self.strength
        return np.where(is_dropped, np.zeros_like(values), values)


class ObservationDelay(ObservationPerturbation):
    """Returns the observation of `strength` steps earlier. Until there is one, it holds the first."""

    def start_episode(self) -> None:
        self._histories: dict[str, deque[Array]] = {
            part.key: deque(maxlen=int(self.strength) + 1) for part in self._preprocessor.parts
        }

    def perturb_part(self, part: ObservationPart, values: Array) -> Array:
        self._histories[part.key].append(values)
        return self._histories[part.key][0]


class ImageOcclusion(ObservationPerturbation):
    """A black rectangle over the fraction `strength` of each image, at one random position per episode."""

    def start_episode(self) -> None:
        self._position = self.rng.random(2)

    def perturb_part(self, part: ObservationPart, values: Array) -> Array:
        if part.kind != "image":
            return values
        image_size = np.array(values.shape[-2:])
        height, width = size = np.rint(image_size * math.sqrt(self.strength)).astype(int)
        top, left = np.rint(self._position * (image_size - size)).astype(int)
        image = values.copy()
        image[..., top : top + height, left : left + width] = 0
        return image


class ImageBrightness(ObservationPerturbation):
    """Adds `strength` times the pixel range to each pixel."""

    def perturb_part(self, part: ObservationPart, values: Array) -> Array:
        if part.kind != "image":
            return values
        pixel_range = _get_pixel_range(values)
        return _cast_values(np.clip(values + np.float32(self.strength * pixel_range), 0, pixel_range), values)


def _get_pixel_range(image: Array) -> int:
    return 1 if image.dtype.kind == "f" else MAX_PIXEL_VALUE


def _cast_values(values: Array, original_values: Array) -> Array:
    """Cast `values` to the dtype of `original_values`. For an integer dtype, round and saturate them."""
    dtype = original_values.dtype
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = np.clip(np.rint(values), low, high)
    return np.asarray(values, dtype)
