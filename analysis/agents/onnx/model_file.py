"""Reading of an ONNX file, with limits on its size and on the location of its external data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from rlvisitor.analysis.agents.onnx.model import GraphInput, ModelGraph, Node
from rlvisitor.analysis.core.errors import VisitorError, format_error

MAX_MODEL_BYTES = 1 << 30
MAX_NODES = 20_000
# Earlier opsets broadcast by attributes.
MIN_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class ModelFile:
    proto: onnx.ModelProto
    """The model, with its external data inlined."""
    graph: ModelGraph
    opset: int


def read_model_file(file: Path) -> ModelFile:
    """Read `file` and its external data.

    Raises:
        VisitorError: If `file` is corrupt or too large, or refers to data outside its directory.
    """
    if (byte_count := file.stat().st_size) > MAX_MODEL_BYTES:
        raise VisitorError(
            f"an ONNX file must be at most {MAX_MODEL_BYTES >> 20} MB, got {byte_count >> 20} MB."
        )
    try:
        proto = onnx.ModelProto.FromString(file.read_bytes())
        opsets = [entry.version for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS]
        if not (proto.graph.output and opsets):
            raise ValueError("it has no graph or no opset")
        if opsets[0] < MIN_OPSET:
            raise VisitorError(f"the opset must be at least {MIN_OPSET}, got {opsets[0]}. Export it again.")
        _inline_tensors([*_iter_tensors(proto.graph)], file.parent.resolve())
        return ModelFile(proto, _convert_graph(proto.graph), opsets[0])
    except VisitorError:
        raise
    except (DecodeError, ValueError, TypeError, KeyError, OverflowError) as error:
        raise VisitorError(f"the file is not a valid ONNX model ({format_error(error)}).") from error


def _iter_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    if len(graph.node) > MAX_NODES:
        raise VisitorError(f"the graph must have at most {MAX_NODES:,} nodes, got {len(graph.node):,}.")
    yield from graph.initializer
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if graph.sparse_initializer or any(
        item.sparse_tensors or item.HasField("sparse_tensor") for item in attributes
    ):
        raise VisitorError("sparse tensors are not supported.")
    for attribute in attributes:
        yield from (attribute.t,) if attribute.type == attribute.TENSOR else attribute.tensors
        for subgraph in (attribute.g, *attribute.graphs):
            yield from _iter_tensors(subgraph)


def _inline_tensors(tensors: list[onnx.TensorProto], directory: Path) -> None:
    """Validate the declared sizes of `tensors`, then read those that are external."""
    sizes = [
        math.prod(map(abs, tensor.dims)) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in tensors
    ]
    if sum(sizes) > MAX_MODEL_BYTES:
        largest = tensors[sizes.index(max(sizes))]
        raise VisitorError(
            f"the tensors must total at most {MAX_MODEL_BYTES >> 20} MB, got {sum(sizes) >> 20:,} MB. "
            f"The largest is {largest.name!r}, of shape {tuple(largest.dims)}."
        )
    for tensor, byte_count in zip(tensors, sizes, strict=True):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _read_external_data(tensor, byte_count, directory)
            tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _read_external_data(tensor: onnx.TensorProto, byte_count: int, directory: Path) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(entries["location"])
    file = (directory / location).resolve()
    subject = f"the external data of {tensor.name!r}, at {entries['location']!r},"
    if location.anchor or ".." in location.parts or not file.is_relative_to(directory):
        raise VisitorError(f"{subject} must be a relative path that stays inside the model's directory.")
    if not file.is_file():
        raise VisitorError(f"{subject} is missing. Copy it with the model.")
    with file.open("rb") as stream:
        stream.seek(int(entries.get("offset", 0)))
        data = stream.read(byte_count)
    if len(data) != byte_count:
        raise VisitorError(f"{subject} is truncated: expected {byte_count:,} bytes, got {len(data):,}.")
    return data


def _convert_graph(graph: onnx.GraphProto) -> ModelGraph:
    initialisers = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = tuple(
        Node(
            node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}",
            tuple(node.input),
            tuple(node.output),
            {attribute.name: _convert_attribute(attribute) for attribute in node.attribute},
        )
        for node in graph.node
    )
    inputs = tuple(_convert_input(info) for info in graph.input if info.name not in initialisers)
    outputs = tuple(info.name for info in graph.output)
    node_names = (name for node in nodes for name in (node.operator, *node.inputs, *node.outputs))
    # Protobuf returns bytes for such a string.
    if not all(
        isinstance(name, str)
        for name in (*initialisers, *outputs, *node_names, *(item.name for item in inputs))
    ):
        raise ValueError("a name is not valid UTF-8")
    return ModelGraph(nodes, initialisers, inputs, outputs)


def _convert_attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, onnx.GraphProto):
        return _convert_graph(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _convert_input(info: onnx.ValueInfoProto) -> GraphInput:
    if not info.type.HasField("tensor_type"):
        raise VisitorError(f"the input {info.name!r} must be a tensor.")
    tensor_type = info.type.tensor_type
    shape = tuple(size.dim_value if size.dim_value > 0 else None for size in tensor_type.shape.dim)
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor_type.elem_type))
    return GraphInput(info.name, shape if tensor_type.HasField("shape") else None, dtype)
