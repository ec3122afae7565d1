"""Conversion of stored channels-first images for policies that take the environment's own layout.

Stable-Baselines3 transposes only uint8 images with bounds [0, 255] whose last axis is the shortest. A depth
map, a normalised image or a deep stack of small grids reaches the network untransposed.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.analysis.envs.preprocessing import ObservationPreprocessor
from rlvisitor.analysis.envs.space_specs import Space, iter_leaf_spaces, to_channels_first, to_original_layout

Shape = tuple[int, ...]


def find_untransposed_images(
    policy_space: Space, preprocessor: ObservationPreprocessor, frame_stack: int
) -> dict[str, Shape]:
    """Return the environment's frame shape, by key, for each image that the policy takes untransposed."""
    shapes, frame_shapes = _get_leaf_shapes(policy_space), {}
    for part in preprocessor.parts:
        frame_shape, shape = preprocessor.raw_shapes[part.key], shapes.get(part.key, ())
        axis = _find_stack_axis(shape, frame_shape, frame_stack)
        has_stored_layout = shape == part.shape and (axis == 0 or frame_stack == 1)
        if part.kind == "image" and axis is not None and not has_stored_layout:
            frame_shapes[part.key] = frame_shape
    return frame_shapes


def register_layout_hooks(policy: BasePolicy, frame_shapes: Mapping[str, Shape]) -> None:
    """Make `policy` accept channels-first images. `frame_shapes` is from `find_untransposed_images`."""
    extractors = {module for module in policy.modules() if isinstance(module, BaseFeaturesExtractor)}
    nested_modules = {inner for outer in extractors for inner in outer.modules() if inner is not outer}
    for extractor in extractors - nested_modules if frame_shapes else ():
        extractor.register_forward_pre_hook(
            partial(_restore_layout, frame_shapes, _get_leaf_shapes(policy.observation_space))
        )


def transpose_normaliser(
    normaliser: Normaliser, preprocessor: ObservationPreprocessor, frame_stack: int
) -> Normaliser:
    """Return `normaliser` with the statistics of images converted to channels-first layout."""
    image_keys = {part.key for part in preprocessor.parts if part.kind == "image"}

    def transpose_statistic(key: str, values: Array) -> Array:
        for count in (1, frame_stack) if key in image_keys else ():
            if (axis := _find_stack_axis(values.shape, preprocessor.raw_shapes[key], count)) is not None:
                return np.concatenate([to_channels_first(frame) for frame in np.split(values, count, axis)])
        return values

    return replace(
        normaliser,
        mean={key: transpose_statistic(key, values) for key, values in normaliser.mean.items()},
        std={key: transpose_statistic(key, values) for key, values in normaliser.std.items()},
    )


def _get_leaf_shapes(space: Space) -> dict[str, Shape]:
    return {".".join(map(str, key_path)): leaf.shape or () for key_path, leaf in iter_leaf_spaces(space)}


def _find_stack_axis(shape: Shape, frame_shape: Shape, count: int) -> int | None:
    """Return the axis along which `count` frames of `frame_shape` form `shape`, or None if there is none."""
    if frame_shape and shape == (count * frame_shape[0], *frame_shape[1:]):
        return 0
    return (
        len(frame_shape) - 1
        if frame_shape and shape == (*frame_shape[:-1], count * frame_shape[-1])
        else None
    )


def _restore_layout(
    frame_shapes: Mapping[str, Shape], shapes: Mapping[str, Shape], _: object, inputs: Any
) -> tuple[Any]:
    """Convert an extractor's channels-first inputs to the policy's layout, as a forward pre-hook."""
    parts = dict(inputs[0]) if isinstance(inputs[0], dict) else {DEFAULT_OBSERVATION_KEY: inputs[0]}
    for key, frame_shape in frame_shapes.items():
        count = math.prod(shapes[key]) // math.prod(frame_shape)
        frames = [to_original_layout(frame, frame_shape) for frame in parts[key].chunk(count, dim=1)]
        parts[key] = torch.cat(frames, dim=1 if shapes[key][0] != frame_shape[0] else -1)
    return (parts.get(DEFAULT_OBSERVATION_KEY, parts),)
