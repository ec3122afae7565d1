"""The strides and padding of convolutions, which a state dict does not hold."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from rlvisitor.analysis.agents.state_dicts.weights import CUSTOM_CLASS_HINT, Layer
from rlvisitor.analysis.core.errors import VisitorError

# By kernel sizes: Mnih et al. (2015), and Mnih et al. (2013).
DQN_STRIDES = {(8, 4, 3): (4, 2, 1), (8, 4): (4, 2)}
MAX_STRIDE = 4
MAX_CONVOLUTIONS = 6
ATARI_SCREEN_SIZES = (84, 64, 42, 80, 96, 128)


class Geometry(NamedTuple):
    strides: tuple[int, ...]
    is_padded: bool
    """Whether each side is padded by half of the kernel's size."""
    source: str


def infer_geometry(layers: Sequence[Layer], image_size: tuple[int, ...]) -> Geometry:
    """Return DQN's strides if they fit the first dense layer of `layers`, or else the only ones that do.

    Raises:
        VisitorError: If no strides fit, or several do.
    """
    if geometry := _find_dqn_geometry(layers, image_size):
        return geometry
    geometries = [
        geometry for geometry in _iter_geometries(layers) if _is_valid_geometry(layers, image_size, geometry)
    ]
    if len(geometries) != 1:
        raise VisitorError(
            f"the file does not hold the strides of {layers[0].name!r} and the other convolutions, and "
            f"{'several' if geometries else 'none'} fit its dense layer for an image of "
            f"{'×'.join(map(str, image_size))}. {CUSTOM_CLASS_HINT}"
        )
    return geometries[0]


def infer_atari_input(layers: Sequence[Layer]) -> tuple[int, int, int] | None:
    """Return the frame count, height and width that `layers` take on Atari, or None for an MLP."""
    if not (layers and layers[0].is_convolution):
        return None
    sizes = (size for size in ATARI_SCREEN_SIZES if _find_dqn_geometry(layers, (size, size)))
    size = next(sizes, ATARI_SCREEN_SIZES[0])
    return layers[0].input_size, size, size


def _find_dqn_geometry(layers: Sequence[Layer], image_size: tuple[int, ...]) -> Geometry | None:
    strides = DQN_STRIDES.get(tuple(layer.weight.shape[-1] for layer in layers if layer.is_convolution))
    geometry = Geometry(strides, False, "as in DQN") if strides else None
    return geometry if geometry and _is_valid_geometry(layers, image_size, geometry) else None


def _iter_geometries(layers: Sequence[Layer]) -> Iterator[Geometry]:
    kernel_sizes = [layer.weight.shape[-1] for layer in layers if layer.is_convolution]
    if len(kernel_sizes) <= MAX_CONVOLUTIONS:
        for strides in product(*(range(1, min(size, MAX_STRIDE) + 1) for size in kernel_sizes)):
            for is_padded in (False, True) if max(kernel_sizes) > 1 else (False,):
                yield Geometry(strides, is_padded, "the only ones that fit without pooling")


def _is_valid_geometry(layers: Sequence[Layer], image_size: tuple[int, ...], geometry: Geometry) -> bool:
    convolutions = [layer for layer in layers if layer.is_convolution]
    feature_count = convolutions[-1].output_size
    for axis, size in enumerate(image_size):
        for layer, stride in zip(convolutions, geometry.strides, strict=True):
            kernel_size = layer.weight.shape[2 + axis]
            size = (size + geometry.is_padded * (kernel_size // 2) * 2 - kernel_size) // stride + 1
            if size < 1:
                return False
        feature_count *= size
    return feature_count == next((layer.input_size for layer in layers if layer.weight.ndim == 2), None)
