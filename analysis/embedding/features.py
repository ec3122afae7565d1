"""Conversion of states and transitions to standardised feature vectors."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart

MAX_IMAGE_VALUES = 12_000
MAX_ONE_HOT_SIZE = 4096
# At weight 1, an embedding of transitions shows only one cluster per action.
ACTION_WEIGHT = 0.1
# Standardised values are clipped to this, so that one outlier cannot dominate the embedding.
MAX_Z_SCORE = 50


@dataclass(frozen=True)
class FeatureBlock:
    """A group of features that is scaled together, with one row of `values` per state."""

    values: Array
    has_shared_unit: bool
    """True if all features get the same scale, as pixels and activations do. Otherwise each gets its own."""
    weight: float = 1.0


def build_state_blocks(states: Observation, parts: tuple[ObservationPart, ...]) -> list[FeatureBlock]:
    """Return one block for each part of a batch of unstacked states."""
    return [_build_block(states[part.key], part) for part in parts]


def build_transition_blocks(
    blocks: list[FeatureBlock], next_blocks: list[FeatureBlock], actions: Array, spec: ActionSpec
) -> list[FeatureBlock]:
    """Return the blocks of `next_blocks - blocks`, followed by a block for the actions if there are any."""
    difference_blocks = [
        FeatureBlock(_subtract_states(block.values, next_block.values), block.has_shared_unit)
        for block, next_block in zip(blocks, next_blocks, strict=True)
    ]
    if spec.kind == "none":
        return difference_blocks
    actions = actions.reshape(len(actions), -1)
    is_discrete = spec.kind == "discrete"
    action_features = actions - spec.start == np.arange(len(spec.names)) if is_discrete else actions
    return [
        *difference_blocks,
        FeatureBlock(action_features, has_shared_unit=is_discrete, weight=ACTION_WEIGHT),
    ]


def _subtract_states(values: Array, next_values: Array) -> Array:
    if values.dtype == np.uint8:
        # Halve and offset the difference, so that it fits in uint8.
        return cv2.addWeighted(next_values, 0.5, values, -0.5, 128)
    return np.subtract(next_values, values, dtype=np.float64)


def _build_block(values: Array, part: ObservationPart) -> FeatureBlock:
    if part.kind == "image":
        return FeatureBlock(_downscale_images(values).reshape(len(values), -1), has_shared_unit=True)
    if (
        part.kind == "discrete"
        and not part.shape
        and not part.factors
        and part.categories[0] <= MAX_ONE_HOT_SIZE
    ):
        return FeatureBlock(
            values[:, None] % part.categories[0] == np.arange(part.categories[0]), has_shared_unit=True
        )
    return FeatureBlock(part.to_features(values), has_shared_unit=False)


def _downscale_images(images: Array) -> Array:
    if images[0].size <= MAX_IMAGE_VALUES:
        return images
    scale = np.sqrt(MAX_IMAGE_VALUES / images[0].size)
    size = (max(1, int(images.shape[3] * scale)), max(1, int(images.shape[2] * scale)))
    channels = images.reshape(-1, *images.shape[2:])
    channels = channels if channels.dtype == np.uint8 else channels.astype(np.float32)
    return np.array([cv2.resize(channel, size, interpolation=cv2.INTER_AREA) for channel in channels])


def concatenate_blocks(batches: list[list[FeatureBlock]]) -> list[FeatureBlock]:
    """Concatenate the rows of corresponding blocks across `batches`."""
    return [
        replace(blocks[0], values=np.concatenate([block.values for block in blocks]))
        for blocks in zip(*batches, strict=True)
    ]


@dataclass(frozen=True)
class Standardiser:
    """Centring and scaling that give each block a total variance of its `weight` squared."""

    mean: Array
    scale: Array

    @classmethod
    def fit(cls, sample: list[FeatureBlock]) -> Standardiser:
        means, scales = zip(*map(_compute_mean_and_scale, sample), strict=True)
        return cls(np.concatenate(means), np.concatenate(scales))

    def __call__(self, blocks: list[FeatureBlock]) -> Array:
        values = np.hstack([block.values for block in blocks]) if len(blocks) > 1 else blocks[0].values
        scaled_values: Array = (values - self.mean).astype(np.float32, copy=False)
        scaled_values *= self.scale
        if values.dtype != np.uint8:
            np.clip(np.nan_to_num(scaled_values, copy=False), -MAX_Z_SCORE, MAX_Z_SCORE, out=scaled_values)
        return scaled_values


def _compute_mean_and_scale(block: FeatureBlock) -> tuple[Array, Array]:
    if block.values.dtype == np.uint8:
        mean = block.values.mean(axis=0, dtype=np.float32)
        variance = block.values[:: 1 + len(block.values) // 500].var(axis=0, dtype=np.float32)
    else:
        values = np.ma.masked_invalid(block.values.astype(np.float64))
        mean, variance = values.mean(axis=0).filled(0), values.var(axis=0).filled(0)
    total_variance = (
        np.full_like(variance, variance.sum()) if block.has_shared_unit else variance * len(variance)
    )
    return mean, (block.weight / np.sqrt(np.where(total_variance > 0, total_variance, 1))).astype(np.float32)
