"""Detection of the parts of a stored graph that `IncrementalCNN` can compute."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rlvisitor.analysis.agents.graph import Graph, GraphModule
from rlvisitor.analysis.core.spaces import ObservationPart

if TYPE_CHECKING:
    from rlvisitor.analysis.agents.incremental_cnn import IncrementalCNN

LAYER_PARAMETERS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
REQUIRED_ARGUMENTS = {"padding": 0, "dilation": 1, "groups": 1}
FLATTENING_OPERATIONS = ("contiguous", "flatten", "reshape", "view")
# With constant operands, these are linear, so one image shows whether they only scale it.
SCALING_OPERATIONS = (
    *FLATTENING_OPERATIONS,
    "__truediv__",
    "clone",
    "div",
    "float",
    "mul",
    "permute",
    "swapaxes",
    "to",
)


def find_cnns(
    graph: Graph, weights: Mapping[str, Tensor], part: ObservationPart
) -> dict[int, IncrementalCNN]:
    """Find each chain of unpadded convolutions and one dense layer, all with ReLU, on the image `part`.

    Returns:
        An incremental copy of each, by the index of its last operation.
    """
    cnns = {}
    for index in range(len(graph.operations)):
        layers, source = _match_layers(graph, {"result": index})
        if len(layers) < 2 or (scale := _find_pixel_scale(graph, weights, source, part)) is None:
            continue
        from rlvisitor.analysis.agents.incremental_cnn import IncrementalCNN, LayerWeights

        layer_weights = []
        for layer in layers:
            weight = weights[layer["weight"]["weight"]].numpy()
            bias = (
                weights[layer["bias"]["weight"]].numpy()
                if layer["bias"]
                else np.zeros_like(weight, shape=len(weight))
            )
            layer_weights.append(LayerWeights(weight, bias, min(_to_integers(layer["stride"]))))
        if all(layer.weight.dtype == np.float32 for layer in layer_weights):
            cnn = IncrementalCNN(layer_weights, part.shape, scale)
            if _has_same_result(cnn, graph.extract_subgraph({"": {"result": index}}), weights, part):
                cnns[index] = cnn
    return cnns


def _get_arguments(graph: Graph, reference: Any, *names: str) -> dict[str, Any] | None:
    """Return the arguments of the operation that `reference` is the result of, if it is one of `names`."""
    if not (isinstance(reference, dict) and reference.keys() == {"result"}):
        return None
    if (operation := graph.operations[reference["result"]]).name not in names:
        return None
    defaults = {"bias": None, "stride": 1, **REQUIRED_ARGUMENTS}
    return defaults | dict(zip(LAYER_PARAMETERS, operation.arguments, strict=False)) | operation.keywords


def _to_integers(value: Any) -> set[Any]:
    return set(value["tuple"] if isinstance(value, dict) else value if isinstance(value, list) else [value])


def _match_layers(graph: Graph, reference: Any) -> tuple[list[dict[str, Any]], Any]:
    """Return the arguments of the layers that end at `reference`, in order, and the first one's input."""
    layers: list[dict[str, Any]] = []
    while activation := _get_arguments(graph, reference, "relu"):
        layer = _get_arguments(graph, activation["input"], "conv2d" if layers else "linear")
        if (
            layer is None
            or any(layer[name] and "weight" not in layer[name] for name in ("weight", "bias"))
            or any(_to_integers(layer[name]) != {value} for name, value in REQUIRED_ARGUMENTS.items())
            or len(_to_integers(layer["stride"])) > 1
        ):
            break
        reference = layer["input"]
        while not layers and (flattening := _get_arguments(graph, reference, *FLATTENING_OPERATIONS)):
            reference = flattening["input"]
        layers.insert(0, layer)
    return layers, reference


def _make_probe_image(part: ObservationPart) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).integers(256, size=(1, *part.shape), dtype=np.uint8))


def _find_pixel_scale(
    graph: Graph, weights: Mapping[str, Tensor], reference: Any, part: ObservationPart
) -> float | None:
    """Return the factor from pixels to the tensor `reference`, or None if it is not the scaled image."""
    subgraph, image = graph.extract_subgraph({"": reference}), _make_probe_image(part)
    if any(operation.name not in SCALING_OPERATIONS for operation in subgraph.operations):
        return None
    result = GraphModule(subgraph, weights)({part.key: image})[""].float()
    scales = (1 / 255, 1.0) if result.shape == image.shape else ()
    return next((scale for scale in scales if torch.allclose(result, image * scale)), None)


def _has_same_result(
    cnn: IncrementalCNN, subgraph: Graph, weights: Mapping[str, Tensor], part: ObservationPart
) -> bool:
    """Rule out what the structure does not show, such as a flattening that keeps the channels apart."""
    image = _make_probe_image(part)
    expected, actual = GraphModule(subgraph, weights)({part.key: image})[""].numpy(), cnn(image[0].numpy())
    cnn.reset()
    return actual.shape == expected.shape and np.allclose(actual, expected, atol=1e-4 * expected.max())
