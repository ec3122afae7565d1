"""A tracer that records the tensor operations of a function as a `Graph`.

torch.fx fails on `if x.dim() == 1` and on distributions, and TorchScript and torch.export files can run code
when they are loaded.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rlvisitor.analysis.agents.graph import NAMESPACES, WEIGHTED_OPERATIONS, Graph, Operation
from rlvisitor.analysis.core.errors import VisitorError

TensorFunction = Callable[[dict[str, Tensor]], dict[str, Tensor]]

# An integer argument that differs between traces with these batch sizes depends on the batch size.
TRACE_BATCH_SIZES = (5, 7)
# Functions that expose a tensor's values to Python, where the trace cannot follow them.
VALUE_ACCESS_FUNCTIONS = {
    "__bool__",
    "__float__",
    "__index__",
    "__int__",
    "item",
    "numpy",
    "tolist",
    "__array__",
}
# Functions that are omitted from the graph when they return their argument.
IDENTITY_FUNCTIONS = {"as_tensor", "cpu", "requires_grad_"}


def trace_graph(
    network: TensorFunction,
    examples: Mapping[str, Tensor],
    parameter_names: Mapping[int, str],
    with_activations: bool = False,
) -> tuple[Graph, dict[str, Tensor]]:
    """Trace `network`, and return its graph and the weights that the graph refers to.

    Args:
        network: The function to trace.
        examples: A batch of inputs. Its rows are repeated to each of `TRACE_BATCH_SIZES`.
        parameter_names: The name of each parameter or buffer, by its `id`.
        with_activations: If True, add the output "activations": the input of the last dense layer before the
            first output.

    Raises:
        VisitorError: If the operations depend on tensor values, or on the batch size other than by a
            multiple, or if they assign to part of a tensor.
    """
    tracers = []
    for batch_size in TRACE_BATCH_SIZES:
        rows = torch.arange(batch_size) % len(next(iter(examples.values())))
        tracers.append(_Tracer({key: part[rows] for key, part in examples.items()}, parameter_names))
        tracers[-1].trace(network, with_activations)
    graph = Graph.model_validate(_merge_traces(*(tracer.graph for tracer in tracers)))
    return graph, tracers[0].weights


class _Tracer(TorchFunctionMode):
    """A torch function mode that records the calls that depend on `inputs`."""

    def __init__(self, inputs: dict[str, Tensor], parameter_names: Mapping[int, str]) -> None:
        super().__init__()
        self._inputs, self._parameter_names = inputs, parameter_names
        # Each entry holds its tensor, so that the tensor's id is not reused.
        self._references: dict[int, tuple[Tensor, Any]] = {
            id(part): (part, {"input": key}) for key, part in inputs.items()
        }
        self._calls: list[tuple[Any, Any, Any]] = []
        self._operation_indices: dict[int, int] = {}
        self._operations: list[Operation] = []
        self.weights: dict[str, Tensor] = {}
        self.graph: dict[str, Any] = {}

    def trace(self, network: TensorFunction, with_activations: bool) -> None:
        with torch.no_grad(), self:
            outputs = network(dict(self._inputs))
        graph_outputs = {}
        for name, output in outputs.items():
            graph_outputs[name] = self._add_dependencies(self._encode_argument(output))
            dense_operations = [operation for operation in self._operations if operation.name == "linear"]
            if (
                with_activations
                and dense_operations
                and "activations" not in graph_outputs
                and len(graph_outputs) == 1
            ):
                graph_outputs["activations"] = dense_operations[-1].arguments[0]
        self.graph = {
            "operations": [operation.model_dump() for operation in self._operations],
            "outputs": graph_outputs,
        }

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "device"}
        name = function.__name__
        depends_on_input = any(
            id(tensor) in self._references for tensor in find_tensors([args, [*kwargs.values()]])
        )
        if depends_on_input and name in VALUE_ACCESS_FUNCTIONS:
            raise VisitorError(
                f"the module reads a tensor's values in Python (`{name}`), which cannot be traced."
            )
        encoded_arguments = (
            self._encode_argument(args),
            {key: self._encode_argument(value) for key, value in kwargs.items()},
        )
        result = function(*args, **kwargs)
        if name in IDENTITY_FUNCTIONS and result is args[0]:
            return result
        if name == "__setitem__" and depends_on_input:
            raise VisitorError("the module assigns to part of a tensor, which cannot be traced.")
        # A result that does not depend on the inputs is a constant, unless its size depends on the batch.
        if depends_on_input and (result_tensors := find_tensors(result)):
            for item, tensor in enumerate(result_tensors):
                item_reference = {} if isinstance(result, Tensor) else {"item": item}
                if item_reference and id(tensor) in self._references:
                    # The tensor was returned unchanged, so it need not depend on the call's other arguments.
                    continue
                self._references[id(tensor)] = (tensor, {"result": len(self._calls), **item_reference})
            self._calls.append((function, *encoded_arguments))
        return result

    def _encode_argument(self, value: Any) -> Any:
        """Encode an argument as JSON-like data with the tags of `Graph`. Weights are still tensors."""
        if isinstance(value, Tensor):
            return self._references[id(value)][1] if id(value) in self._references else {"weight": value}
        if isinstance(value, list):
            return [self._encode_argument(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [self._encode_argument(item) for item in value]}
        if isinstance(value, slice):
            return {
                "slice": [self._encode_argument(bound) for bound in (value.start, value.stop, value.step)]
            }
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, torch.dtype):
            return {"dtype": str(value).removeprefix("torch.")}
        return {"ellipsis": None} if value is ... else "cpu" if isinstance(value, torch.device) else value

    def _add_dependencies(self, encoded_value: Any) -> Any:
        """Add the operations and weights that `encoded_value` depends on, and return it with their graph
        references.

        Calls that no output depends on are never added.
        """
        match encoded_value:
            case {"weight": tensor}:
                name = self._parameter_names.get(id(tensor), f"constant {len(self.weights)}")
                self.weights[name] = tensor.detach()
                return {"weight": name}
            case {"result": call_index}:
                if call_index not in self._operation_indices:
                    self._add_operation(call_index)
                return {**encoded_value, "result": self._operation_indices[call_index]}
            case dict():
                return {key: self._add_dependencies(value) for key, value in encoded_value.items()}
            case list():
                return [self._add_dependencies(item) for item in encoded_value]
        return encoded_value

    def _add_operation(self, call_index: int) -> None:
        function, arguments, keywords = self._calls[call_index]
        arguments = self._add_dependencies(arguments["tuple"])
        keywords = {key: self._add_dependencies(value) for key, value in keywords.items()}
        name = function.__name__
        namespace = next(
            (namespace for namespace, owner in NAMESPACES.items() if getattr(owner, name, None) is function),
            "tensor",
        )
        # Use the out-of-place variant, so that outputs captured by hooks are not overwritten.
        name = name if name.endswith("__") else name.removesuffix("_")
        keywords.pop("inplace", None)
        if name == "as_tensor":
            namespace, name = "tensor", "to"
        weight = arguments[1].get("weight", "") if name in WEIGHTED_OPERATIONS and len(arguments) > 1 else ""
        self._operation_indices[call_index] = len(self._operations)
        self._operations.append(
            Operation(
                namespace=namespace,
                name=name,
                arguments=arguments,
                keywords=keywords,
                label=weight.removesuffix(".weight"),
            )
        )


def find_tensors(value: Any) -> list[Tensor]:
    """Return the tensors in `value`, searching nested lists and tuples."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in find_tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _merge_traces(first: Any, second: Any) -> Any:
    """Merge two traces, replacing integers proportional to the batch size by {"batch": multiple}."""
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return {key: _merge_traces(first[key], second[key]) for key in first}
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return [_merge_traces(*pair) for pair in zip(first, second, strict=True)]
    if first == second:
        return first
    if (
        isinstance(first, int)
        and first % TRACE_BATCH_SIZES[0] == 0
        and first // TRACE_BATCH_SIZES[0] * TRACE_BATCH_SIZES[1] == second
    ):
        return {"batch": first // TRACE_BATCH_SIZES[0]}
    raise VisitorError("the module's operations depend on the batch size, which cannot be traced.")
