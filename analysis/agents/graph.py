"""A network as a serialisable list of allowlisted tensor operations, which runs without user code."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

import torch
from pydantic import Field, JsonValue
from torch import Tensor, nn

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel

POST_LAYER_ROLE = "post-layer"
"""The role of an activation function or normalisation, which counts as part of the preceding layer."""
STATE_INPUT = "<state>"
"""A recurrent graph's input for its previous "hidden_state". The weight of this name is its first value."""

# The layer role of each operation that has weights.
WEIGHTED_OPERATIONS = {
    "linear": "Dense",
    "conv1d": "Convolution",
    "conv2d": "Convolution",
    "embedding": "Embedding",
}
# Operations with `POST_LAYER_ROLE`.
POST_LAYER_OPERATIONS = frozenset(
    """
    batch_norm celu elu gelu group_norm hardswish hardtanh instance_norm layer_norm leaky_relu mish
    prelu relu relu6 rms_norm selu sigmoid silu softplus softsign tanh
    """.split()  # noqa: SIM905
)
# Pure functions of tensors and scalars.
TENSOR_OPERATIONS = frozenset(
    """
    abs adaptive_avg_pool2d adaptive_max_pool2d add addmm amax amin argmax avg_pool1d avg_pool2d bmm
    bool broadcast_tensors cat chunk clamp clamp_max clamp_min clip clone concat contiguous cos detach
    div double dropout dropout2d einsum eq exp expand expand_as flatten float ge gt index_select int
    interpolate le log log1p log_softmax logsumexp long lt masked_fill matmul max max_pool1d max_pool2d
    maximum mean min minimum mm movedim moveaxis mul multi_head_attention_forward ne neg norm normalize
    one_hot pad permute pow repeat reshape scaled_dot_product_attention sign sin softmax split sqrt
    square squeeze stack std sub sum swapaxes t to transpose type_as unbind unflatten unsqueeze var view
    view_as where __eq__ __getitem__ __pow__ __radd__ __rdiv__ __rmul__ __rpow__ __rsub__
    __rtruediv__ __truediv__
    argmin atan atanh ceil erf floor fmod gather isnan logical_and logical_not logical_or prod reciprocal
    remainder round
    """.split()  # noqa: SIM905
)
NAMESPACES: dict[str, Any] = {"functional": nn.functional, "torch": torch, "tensor": Tensor}


class Operation(FrozenModel):
    """A call of the function `name` in one of `NAMESPACES`."""

    namespace: Annotated[str, Field(alias="home")]
    name: str
    arguments: list[JsonValue]
    keywords: dict[str, JsonValue]
    label: str = ""
    """For an operation with weights, the name of the layer that they came from."""


class Graph(FrozenModel):
    """Operations in execution order, and the named outputs.

    Each argument and output is a JSON scalar, a list, or a tagged dict that `_compile_argument` resolves.
    """

    operations: tuple[Operation, ...]
    outputs: dict[str, JsonValue]

    def has_input(self, key: str) -> bool:
        arguments = [[operation.arguments, operation.keywords] for operation in self.operations]
        return key in _find_references("input", [arguments, self.outputs])

    def list_required_indices(self, references: Any, given_indices: Collection[int] = ()) -> list[int]:
        """Return the indices of the operations that compute `references` from the results `given_indices`."""
        indices = _find_references("result", references)
        for index, operation in reversed(list(enumerate(self.operations))):
            if index in indices and index not in given_indices:
                indices |= _find_references("result", [operation.arguments, operation.keywords])
        return sorted(indices.difference(given_indices))

    def extract_subgraph(
        self, outputs: Mapping[str, Any], input_keys: Mapping[int, str] | None = None
    ) -> Graph:
        """Return the operations that compute `outputs`, which refer to the results of this graph.

        Args:
            input_keys: By the index of an operation, the key of a new input that replaces its result.
        """
        indices = self.list_required_indices([*outputs.values()], input_keys or ())
        references: dict[int, Any] = {index: {"result": position} for position, index in enumerate(indices)}
        references |= {index: {"input": key} for index, key in (input_keys or {}).items()}

        def renumber_results(value: Any) -> Any:
            if isinstance(value, list):
                return [renumber_results(item) for item in value]
            if not isinstance(value, dict):
                return value
            if isinstance(value.get("result"), int):
                return references[value["result"]] | {
                    key: item for key, item in value.items() if key != "result"
                }
            return {key: renumber_results(item) for key, item in value.items()}

        operations = (self.operations[index].model_dump() for index in indices)
        return Graph.model_validate(renumber_results({"operations": [*operations], "outputs": dict(outputs)}))


class OperationModule(nn.Module):
    """One operation as a module, so that forward hooks apply to it as to any layer."""

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self.function = _resolve_function(operation)
        self.role = WEIGHTED_OPERATIONS.get(
            operation.name, POST_LAYER_ROLE if operation.name in POST_LAYER_OPERATIONS else None
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class GraphModule(nn.Module):
    """A torch module that executes a `Graph`.

    Args:
        graph: The operations and outputs.
        weights: The tensors that the graph refers to by name.
        supports_hooks: If False, operations bypass `nn.Module.__call__`. Forward hooks then do not run, and a
            small network is twice as fast.

    Raises:
        VisitorError: If `graph` has an operation that is not allowlisted.
    """

    def __init__(self, graph: Graph, weights: Mapping[str, Tensor], supports_hooks: bool = True) -> None:
        super().__init__()
        self._calls = []
        for index, operation in enumerate(graph.operations):
            module = OperationModule(operation)
            name = operation.label.replace(".", "_")
            self.add_module(
                name if name and not hasattr(self, name) else f"{name or operation.name}_{index}", module
            )
            arguments = [_compile_argument(argument, weights) for argument in operation.arguments]
            keywords = {key: _compile_argument(value, weights) for key, value in operation.keywords.items()}
            self._calls.append((module if supports_hooks else module.function, arguments, keywords))
        self._graph = graph
        self.outputs = {name: _compile_argument(value, weights) for name, value in graph.outputs.items()}

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        results: list[Any] = [inputs]
        for module, arguments, keywords in self._calls:
            kwargs = {key: resolve(results) for key, resolve in keywords.items()} if keywords else keywords
            results.append(module(*[resolve(results) for resolve in arguments], **kwargs))
        return {name: resolve(results) for name, resolve in self.outputs.items()}

    def list_dependencies(self, output_name: str) -> list[nn.Module]:
        """Return the operations that the output `output_name` depends on, in execution order."""
        modules = [*self.children()]
        return [
            modules[index] for index in self._graph.list_required_indices(self._graph.outputs[output_name])
        ]


def _find_references(kind: str, value: Any) -> set[Any]:
    """Return the result indices or the input keys in nested arguments, for `kind` "result" or "input"."""
    if isinstance(value, dict) and isinstance(value.get(kind), int | str):
        return {value[kind]}
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set().union(*(_find_references(kind, item) for item in items))


def _resolve_function(operation: Operation) -> Callable[..., Any]:
    is_allowed = (
        operation.name in TENSOR_OPERATIONS
        or operation.name in POST_LAYER_OPERATIONS
        or operation.name in WEIGHTED_OPERATIONS
    )
    if not (is_allowed and hasattr(NAMESPACES.get(operation.namespace), operation.name)):
        raise VisitorError(f"the operation {operation.name!r} is not supported, so it cannot be stored.")
    function: Callable[..., Any] = getattr(NAMESPACES[operation.namespace], operation.name)
    return function


def _compile_argument(value: Any, weights: Mapping[str, Tensor]) -> Callable[[list[Any]], Any]:
    """Return a function that resolves the argument `value` from [inputs, result 0, result 1, ...]."""
    constant: Any
    match value:
        case {"input": key}:
            return lambda results: results[0][key]
        case {"result": index, "item": item}:
            return lambda results: results[index + 1][item]
        case {"result": index}:
            return lambda results: results[index + 1]
        case {"batch": multiple}:
            return lambda results: multiple * len(next(iter(results[0].values())))
        case {"tuple": items} | {"slice": items} | [*items]:
            resolvers = [_compile_argument(item, weights) for item in items]
            build: Any = (
                list
                if isinstance(value, list)
                else tuple
                if "tuple" in value
                else lambda bounds: slice(*bounds)
            )
            return lambda results: build(resolve(results) for resolve in resolvers)
        case {"weight": name}:
            constant = weights[name]
        case {"dtype": name} if isinstance(getattr(torch, name, None), torch.dtype):
            constant = getattr(torch, name)
        case {"ellipsis": _}:
            constant = ...
        case _:
            constant = value
    return lambda _: constant
