"""Evaluation of an ONNX graph with torch functions, which the tracer can record."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from rlvisitor.analysis.agents.onnx.model import ModelGraph, Node
from rlvisitor.analysis.agents.onnx.operators import (
    elementwise,
    layers,
    recurrent,
    reductions,
    sampling,
    shapes,
)
from rlvisitor.analysis.agents.onnx.operators.call import Call, Context, Operator
from rlvisitor.analysis.agents.onnx.values import Origin, Value
from rlvisitor.analysis.core.errors import VisitorError

OPERATORS: dict[str, Operator] = {
    name: operator
    for module in (elementwise, layers, recurrent, reductions, sampling, shapes)
    for name, operator in module.OPERATORS.items()
}
# Its condition must be constant, as in an export's checks of a shape.
BRANCH_OPERATOR = "If"
MAX_TOTAL_SIZE = 1 << 29
"""The limit on the elements of all intermediate tensors of one evaluation."""


def list_unsupported_operators(graph: ModelGraph) -> list[str]:
    return sorted({node.operator for node in graph.iter_nodes()} - {*OPERATORS, BRANCH_OPERATOR})


def evaluate_graph(graph: ModelGraph, inputs: Mapping[str, Value], context: Context) -> dict[str, Value]:
    """Return every tensor of `graph` by name. `inputs` must have a batch of at least two rows.

    Raises:
        VisitorError: If a node is invalid, or does not fit its inputs. The message names it.
    """
    interpreter = _Interpreter(inputs, context)
    interpreter.run_graph(graph)
    return interpreter.values


class _Interpreter:
    def __init__(self, inputs: Mapping[str, Value], context: Context) -> None:
        self.values = {name: replace(value, origin=Origin(name)) for name, value in inputs.items()}
        self._context, self._total_size = context, 0

    def run_graph(self, graph: ModelGraph) -> list[Value]:
        for name, array in graph.initialisers.items():
            if array.dtype.kind in "OSU":
                raise VisitorError(f"the tensor {name!r} holds strings, which are not supported.")
            self.values[name] = Value.from_array(array, name)
        for node in graph.nodes:
            self._run_node(node)
        self._validate_names(graph.outputs)
        return [self.values[name] for name in graph.outputs]

    def _validate_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.values:
                raise VisitorError(f"the tensor {name!r} is used, but no supported output defines it.")

    def _run_node(self, node: Node) -> None:
        self._validate_names(filter(None, node.inputs))
        call = Call(node, [self.values[name] if name else None for name in node.inputs], self._context)
        result: Value | list[Value]
        try:
            if node.operator == BRANCH_OPERATOR:
                branch = node.attributes["then_branch" if call[0].to_constant() else "else_branch"]
                result = [Value(value.tensor, value.shape) for value in self.run_graph(branch)]
            else:
                result = OPERATORS[node.operator](call)
        except VisitorError:
            raise
        except (ValueError, RuntimeError, LookupError, TypeError, ArithmeticError, AttributeError) as error:
            input_shapes = ", ".join(str(value.shape) for value in call.operands) or "none"
            raise VisitorError(
                f"the {node.operator} node that computes {', '.join(map(repr, node.outputs))} fails on "
                f"inputs of the shapes {input_shapes}: {str(error).rstrip('.')}."
            ) from error
        for name, value in zip(node.outputs, result if isinstance(result, list) else [result], strict=False):
            if not value.origin.name:
                value = replace(value, origin=Origin(name, node.operator, tuple(call.operands)))
                self._total_size += value.tensor.numel()
            self.values[name] = value
        if self._total_size > MAX_TOTAL_SIZE:
            raise VisitorError(f"the graph's tensors must have at most {MAX_TOTAL_SIZE:,} elements in total.")
