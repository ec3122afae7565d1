"""NatureCNN inference that recomputes only what changed since the previous observation.

Recording runs the network on one observation at a time, because torch's rounding depends on the batch size,
and an episode must not depend on the episodes recorded with it. A convolution is linear, so its new output is
the previous output plus the convolution of the input's change, and few pixels change per step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from rlvisitor.analysis.core.arrays import Array

# A full recomputation every this many calls keeps the accumulated rounding error near that of one pass.
REFRESH_INTERVAL = 128


class LayerWeights(NamedTuple):
    """An unpadded convolution or a dense layer, in torch's layout."""

    weight: Array
    bias: Array
    stride: int


class IncrementalCNN:
    """An incremental copy of convolutions and one dense layer, each with ReLU.

    Args:
        shape: The (channels, height, width) of its uint8 images.
        pixel_scale: The factor from a pixel to the first layer's input.
    """

    def __init__(self, layers: Sequence[LayerWeights], shape: tuple[int, ...], pixel_scale: float) -> None:
        channels, height, width = shape
        self._layers: list[_Layer] = []
        for weight, bias, stride in layers:
            # A linear layer is a convolution whose kernel covers its whole input.
            kernel = weight.reshape(-1, channels, height, width) if weight.ndim == 2 else weight
            scale = 1 if self._layers else pixel_scale
            self._layers.append(_Layer(kernel * np.float32(scale), bias, stride, height, width))
            height, width, channels = self._layers[-1].pre_activations.shape
        self._previous_image = np.zeros(shape, np.uint8)
        self._call_count = 0

    def reset(self) -> None:
        """Discard the previous image, so that later results are bit-for-bit independent of it."""
        self._call_count = 0

    def __call__(self, image: Array) -> Array:
        """Return the features of one channels-first uint8 image."""
        if self._call_count % REFRESH_INTERVAL == 0:
            self._previous_image[:] = 0
            for layer in self._layers:
                layer.reset()
        self._call_count += 1
        input_layer, *later_layers = self._layers
        _propagate_pixel_changes(
            np.ascontiguousarray(image),
            self._previous_image,
            input_layer.weight,
            input_layer.stride,
            input_layer.pre_activations,
            input_layer.dirty_mask,
        )
        for layer in later_layers:
            _propagate_activation_changes(
                input_layer.pre_activations,
                input_layer.dirty_mask,
                input_layer.outputs,
                layer.weight,
                layer.stride,
                layer.pre_activations,
                layer.dirty_mask,
            )
            input_layer = layer
        features: Array = np.maximum(input_layer.pre_activations[0], np.float32(0))
        return features


class _Layer:
    """A convolution's weights and state. `dirty_mask` marks positions with changes not yet propagated."""

    def __init__(self, weight: Array, bias: Array, stride: int, height: int, width: int) -> None:
        self.weight = np.ascontiguousarray(weight.transpose(2, 3, 1, 0))
        self.stride = stride
        self._bias = bias
        size = ((height - weight.shape[2]) // stride + 1, (width - weight.shape[3]) // stride + 1)
        self.pre_activations = np.empty((*size, len(bias)), np.float32)
        self.outputs = np.empty_like(self.pre_activations)
        """The ReLU of `pre_activations`, as last propagated to the next layer."""
        self.dirty_mask = np.empty(size, np.bool_)

    def reset(self) -> None:
        self.pre_activations[:], self.outputs[:], self.dirty_mask[:] = self._bias, 0, True


@numba.njit(cache=True, inline="always")
def _get_output_range(position: int, kernel_size: int, stride: int, output_size: int) -> tuple[int, int]:
    """Return the range (start, stop) of the outputs whose receptive field contains the input `position`."""
    return max(0, (position - kernel_size) // stride + 1), min(output_size, position // stride + 1)


@numba.njit(cache=True, fastmath={"contract"})
def _propagate_pixel_changes(
    image: Array, previous_image: Array, weight: Array, stride: int, pre_activations: Array, dirty_mask: Array
) -> None:
    """Add the convolution of `image - previous_image` to `pre_activations`, and update `previous_image`."""
    for channel in range(image.shape[0]):
        for y in range(image.shape[1]):
            changed_bits = 0
            for x in range(image.shape[2]):
                changed_bits |= image[channel, y, x] ^ previous_image[channel, y, x]
            if not changed_bits:
                continue
            top, bottom = _get_output_range(y, weight.shape[0], stride, pre_activations.shape[0])
            for x in range(image.shape[2]):
                if image[channel, y, x] == previous_image[channel, y, x]:
                    continue
                change = np.float32(image[channel, y, x]) - np.float32(previous_image[channel, y, x])
                previous_image[channel, y, x] = image[channel, y, x]
                left, right = _get_output_range(x, weight.shape[1], stride, pre_activations.shape[1])
                for row in range(top, bottom):
                    for column in range(left, right):
                        dirty_mask[row, column] = True
                        for unit in range(pre_activations.shape[2]):
                            pre_activations[row, column, unit] += (
                                change * weight[y - row * stride, x - column * stride, channel, unit]
                            )


@numba.njit(cache=True, fastmath={"contract"})
def _propagate_activation_changes(
    input_pre_activations: Array,
    input_dirty_mask: Array,
    previous_inputs: Array,
    weight: Array,
    stride: int,
    pre_activations: Array,
    dirty_mask: Array,
) -> None:
    """Propagate the changed ReLU outputs at the input layer's dirty positions to the next layer."""
    channels = np.zeros(input_pre_activations.shape[2] + 4, np.uint32)
    changes = np.zeros(input_pre_activations.shape[2] + 4, np.float32)
    for y in range(input_pre_activations.shape[0]):
        top, bottom = _get_output_range(y, weight.shape[0], stride, pre_activations.shape[0])
        for x in range(input_pre_activations.shape[1]):
            if not input_dirty_mask[y, x]:
                continue
            input_dirty_mask[y, x] = False
            change_count = 0
            for channel in range(input_pre_activations.shape[2]):
                output = max(input_pre_activations[y, x, channel], np.float32(0))
                channels[change_count] = channel
                changes[change_count] = output - previous_inputs[y, x, channel]
                change_count += output != previous_inputs[y, x, channel]
                previous_inputs[y, x, channel] = output
            changes[change_count : change_count + 4] = 0
            left, right = _get_output_range(x, weight.shape[1], stride, pre_activations.shape[1])
            for row in range(top, bottom):
                for column in range(left, right):
                    dirty_mask[row, column] |= change_count > 0
                    taps = weight[y - row * stride, x - column * stride]
                    sums_at_position = pre_activations[row, column]
                    # Unrolled by four channels, so each sum is loaded and stored a quarter as often.
                    for i in range(0, change_count, 4):
                        a, b, c, d = channels[i], channels[i + 1], channels[i + 2], channels[i + 3]
                        da, db, dc, dd = changes[i], changes[i + 1], changes[i + 2], changes[i + 3]
                        for unit in range(len(sums_at_position)):
                            sums_at_position[unit] += (
                                da * taps[a, unit]
                                + db * taps[b, unit]
                                + dc * taps[c, unit]
                                + dd * taps[d, unit]
                            )
