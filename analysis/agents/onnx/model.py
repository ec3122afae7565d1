"""An ONNX model as plain data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array


@dataclass(frozen=True)
class Node:
    operator: str
    """The operator's name, after its domain and a dot unless that is the standard one."""
    inputs: tuple[str, ...]
    """Tensor names. An omitted optional input is ""."""
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    """Tensors are arrays, and subgraphs are `ModelGraph`s."""

    @property
    def subgraphs(self) -> list[ModelGraph]:
        return [value for value in self.attributes.values() if isinstance(value, ModelGraph)]


@dataclass(frozen=True)
class GraphInput:
    name: str
    shape: tuple[int | None, ...] | None
    """None stands for a dynamic dimension, or for an undeclared shape."""
    dtype: np.dtype[Any]

    @property
    def title(self) -> str:
        dimensions = ", ".join("any" if size is None else str(size) for size in self.shape or ())
        return f"{self.name!r} of shape ({dimensions})"


@dataclass(frozen=True)
class ModelGraph:
    nodes: tuple[Node, ...]
    """In execution order."""
    initialisers: dict[str, Array]
    inputs: tuple[GraphInput, ...]
    outputs: tuple[str, ...]

    def iter_nodes(self) -> Iterator[Node]:
        """Yield the nodes, including those of subgraphs."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.iter_nodes()

    def list_required_indices(
        self, tensor_names: Iterable[str], given_names: Iterable[str] = ()
    ) -> list[int]:
        """Return the indices of the nodes that compute `tensor_names` from the inputs and `given_names`."""
        excluded_names = {"", *given_names}
        required_names, indices = set(tensor_names) - excluded_names, []
        for index, node in reversed([*enumerate(self.nodes)]):
            if required_names.intersection(node.outputs):
                indices.append(index)
                inner_nodes = (inner for subgraph in node.subgraphs for inner in subgraph.iter_nodes())
                required_names |= {
                    name for item in (node, *inner_nodes) for name in item.inputs
                } - excluded_names
        return indices[::-1]
