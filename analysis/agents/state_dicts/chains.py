"""The forward pass through chains of layers, written for the tracer."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlvisitor.analysis.agents.state_dicts.convolutions import infer_geometry
from rlvisitor.analysis.agents.state_dicts.weights import CUSTOM_CLASS_HINT, Layer
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError

LayerOutputs = dict[str, Tensor]
"""The outputs of one forward pass by layer name, so that layers which chains share run once."""


def to_tensor(array: Array) -> Tensor:
    return torch.from_numpy(np.array(array, np.float32))


class ChainRunner:
    """Runs chains of layers, and names each of their tensors for `trace_graph`.

    Args:
        layers: The layers of all chains.
        name_prefix: The start of the layers' names that their titles omit.
    """

    def __init__(self, layers: Sequence[Layer], name_prefix: str = "") -> None:
        self._tensors: dict[str, list[Tensor | None]] = {}
        self.parameter_names: dict[int, str] = {}
        for layer in layers:
            if layer.name not in self._tensors:
                arrays = (layer.weight, layer.bias, *(layer.moments or (None, None)))
                tensors = [None if array is None else to_tensor(array) for array in arrays]
                self._tensors[layer.name] = tensors
                for tensor, name in zip(tensors, ("weight", "bias", "mean", "var"), strict=True):
                    if tensor is not None:
                        self.parameter_names[id(tensor)] = f"{layer.name.removeprefix(name_prefix)}.{name}"

    def run_chain(self, layers: Sequence[Layer], values: Tensor, outputs: LayerOutputs) -> Tensor:
        """Return the output of `layers` for the batch `values`.

        Raises:
            VisitorError: If a layer does not fit the one before it.
        """
        geometry = infer_geometry(layers, values.shape[2:]) if layers[0].is_convolution else None
        strides = iter(geometry.strides if geometry else ())
        for index, layer in enumerate(layers):
            stride = next(strides, 1) if layer.is_convolution else 1
            if layer.name not in outputs:
                if layer.weight.ndim == 2 and values.dim() > 2:
                    values = values.flatten(1)
                if values.shape[1] != layer.input_size or (layer.is_convolution and values.dim() != 4):
                    previous_name = repr(layers[index - 1].name) if index else "the observation"
                    raise VisitorError(
                        f"'{layer.name}.weight' has the shape {layer.weight.shape}, which does not fit the "
                        f"{values.shape[1]} outputs of {previous_name}. {CUSTOM_CLASS_HINT}"
                    )
                values = self._apply_layer(layer, values, stride, bool(geometry and geometry.is_padded))
                if (activation := _get_activation(layers, index)) != "identity":
                    values = getattr(functional, activation)(values)
                outputs[layer.name] = values
            values = outputs[layer.name]
        return values

    def _apply_layer(self, layer: Layer, values: Tensor, stride: int, is_padded: bool) -> Tensor:
        weight, bias, mean, variance = self._tensors[layer.name]
        assert weight is not None
        if layer.is_convolution:
            padding = tuple(is_padded * (size // 2) for size in weight.shape[2:])
            return functional.conv2d(values, weight, bias, stride, padding)
        if layer.moments:
            return functional.batch_norm(values, mean, variance, weight, bias)
        if not layer.is_normalisation:
            return functional.linear(values, weight, bias)
        if values.dim() > 2:
            raise VisitorError(f"the normalisation {layer.name!r} is not supported. {CUSTOM_CLASS_HINT}")
        return functional.layer_norm(values, (layer.input_size,), weight, bias)


def _get_activation(layers: Sequence[Layer], index: int) -> str:
    """Return the function after `layers[index]`. A layer and its normalisation have one between them."""
    layer = layers[index]
    if index == len(layers) - 1 or (index == 0 and layer.is_normalisation):
        return "identity"
    if layers[index + 1].is_normalisation and _is_adjacent(layer, layers[index + 1]):
        return "identity"
    if layer.is_normalisation and not _is_adjacent(layers[index - 1], layer):
        return "identity"
    return layer.activation or "identity"


def _is_adjacent(layer: Layer, normalisation: Layer) -> bool:
    """Return whether no activation lies between the two, which only their indices in a `Sequential` show."""
    first, second = (re.fullmatch(r"(.*\.|)(\d+)", other.name) for other in (layer, normalisation))
    if not (first and second and first[1] == second[1]):
        raise VisitorError(
            f"the file does not say whether {normalisation.name!r} precedes or follows the activation "
            f"function. {CUSTOM_CLASS_HINT}"
        )
    return int(second[2]) == int(first[2]) + 1
