"""TorchScript files. Their graph is interpreted in Python, because the tracer cannot see into the JIT."""

import operator
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlvisitor.analysis.agents.policy_reader import PolicyReader
from rlvisitor.analysis.agents.run_settings import read_run_settings
from rlvisitor.analysis.agents.state_dicts.user_modules import ModuleReader
from rlvisitor.analysis.agents.state_dicts.weights import Weights
from rlvisitor.analysis.core.errors import VisitorError, create_trust_error, format_error
from rlvisitor.analysis.core.model_formats import UNSUPPORTED_MODEL_HINT
from rlvisitor.analysis.core.network_options import NetworkOptions


def _apply_convolution(
    values: Tensor, weight: Tensor, bias: Tensor, stride: Any, padding: Any, dilation: Any, *rest: Any
) -> Tensor:
    is_transposed, _, groups, *_ = rest
    if is_transposed:
        raise VisitorError("transposed convolutions are not supported.")
    convolve = functional.conv2d if weight.dim() == 4 else functional.conv1d
    return convolve(values, weight, bias, stride, padding, dilation, groups)


# The operators whose arguments differ from those of the Python function of the same name.
TENSOR_OPERATORS: dict[str, Callable[..., Any]] = {
    "_convolution": _apply_convolution,
    "add": lambda left, right, alpha=1: left + (right if alpha == 1 else right * alpha),
    "div": lambda left, right, mode=None: torch.div(left, right, rounding_mode=mode),
    "dropout": lambda values, *_: values,
    "elu": lambda values, alpha, *_: functional.elu(values, alpha),
    "gelu": lambda values, approximate: functional.gelu(values, approximate=approximate),
    "batch_norm": lambda values, weight, bias, mean, variance, _training, _momentum, epsilon, _: (
        functional.batch_norm(values, mean, variance, weight, bias, eps=epsilon)
    ),
    "layer_norm": lambda *arguments: functional.layer_norm(*arguments[:5]),
    "log_softmax": lambda values, dim, _: values.log_softmax(dim),
    "mean": lambda values, *arguments: values.mean(*arguments[:-1]),
    "rsub": lambda left, right, alpha=1: right - left * alpha,
    "select": lambda values, dim, index: values[(*[slice(None)] * (dim % values.dim()), index)],
    "slice": lambda values, dim, *bounds: values[(*[slice(None)] * (dim % values.dim()), slice(*bounds))],
    "softmax": lambda values, dim, _: values.softmax(dim),
    "sub": lambda left, right, alpha=1: left - (right if alpha == 1 else right * alpha),
    "sum": lambda values, *arguments: values.sum(*arguments[:-1]),
    "to": lambda values, *_: values.float(),
}
# The operators that return no new tensor, or whose first argument is not one.
PYTHON_OPERATORS: dict[str, Callable[..., Any]] = {
    "aten::Int": int,
    "aten::__getitem__": operator.getitem,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__not__": operator.not_,
    "aten::dim": lambda values: values.dim(),
    "aten::len": len,
    "aten::size": lambda values, *dim: values.size(*dim),
    "prim::ListConstruct": lambda *items: [*items],
    "prim::NumToTensor": lambda number: number,
    "prim::TupleConstruct": lambda *items: items,
    "prim::TupleIndex": operator.getitem,
    "prim::Uninitialized": lambda: None,
    "prim::unchecked_cast": lambda value: value,
}


def open_policy(file: Path, options: NetworkOptions, trust: bool) -> PolicyReader:
    if not trust:
        raise create_trust_error("a TorchScript file")
    if options.module:
        raise VisitorError("`module` applies to a state dict, and the file is TorchScript.")
    try:
        # This is what `torch.jit.load` called, which torch 2.16 has removed.
        script = torch._C.import_ir_module(  # type: ignore[call-arg]
            torch._C.CompilationUnit(), str(file), torch.device("cpu"), {}, False
        )
    except RuntimeError as error:
        raise VisitorError(f"the TorchScript file cannot be read ({format_error(error)}).") from error
    module = InterpretedModule(script)
    weights = Weights({name: tensor.numpy() for name, tensor in module.named_buffers()})
    return ModuleReader(lambda _: module, "A TorchScript module", read_run_settings(file), weights)


class InterpretedModule(nn.Module):
    """A module that evaluates the graph of `script.forward`, in evaluation mode, with torch's functions."""

    def __init__(self, script: Any) -> None:
        super().__init__()
        self._script, self._graph = script, script._get_method("forward").inlined_graph
        self._tensors: dict[str, Tensor] = {}
        self._register_tensors(script, self, "")

    def __deepcopy__(self, memo: object) -> InterpretedModule:
        """Return the module itself, since it has no state and its graph cannot be copied."""
        return self

    def forward(self, observations: Tensor) -> Any:
        inputs = [value.unique() for value in self._graph.inputs()]
        if len(inputs) != 2:
            raise VisitorError(
                f"the TorchScript module must take one observation, got {len(inputs) - 1} inputs."
            )
        return self._run_block(self._graph, {inputs[0]: ("", self._script), inputs[1]: observations})[0]

    def _register_tensors(self, script: Any, owner: nn.Module, prefix: str) -> None:
        """Mirror the script's hierarchy, so that the stored layers have its names."""
        for name, tensor in (*torch._C.ParameterDict(script).items(), *torch._C.BufferDict(script).items()):  # type: ignore[attr-defined]
            if tensor is not None:
                self._tensors[prefix + name] = tensor.detach()
                owner.register_buffer(name, self._tensors[prefix + name])
        for name, child in torch._C.ModuleDict(script).items():
            owner.add_module(name, nn.Module())
            self._register_tensors(child, owner.get_submodule(name), f"{prefix}{name}.")

    def _run_block(self, block: Any, values: dict[int, Any]) -> list[Any]:
        for node in block.nodes():
            results = self._run_node(node, [values[value.unique()] for value in node.inputs()], values)
            values.update(zip((value.unique() for value in node.outputs()), results, strict=True))
        return [values[value.unique()] for value in block.outputs()]

    def _run_node(self, node: Any, arguments: list[Any], values: dict[int, Any]) -> Iterable[Any]:
        match kind := node.kind():
            case "prim::Constant":
                return [node.output().toIValue()]
            case "prim::GetAttr":
                (prefix, script), name = arguments[0], node.s("name")
                if prefix + name in self._tensors:
                    return [self._tensors[prefix + name]]
                value = False if name == "training" else script.getattr(name)
                return [(f"{prefix}{name}.", value) if isinstance(value, torch._C.ScriptModule) else value]
            case "prim::If":
                return self._run_block([*node.blocks()][0 if arguments[0] else 1], values)
            case "prim::ListUnpack" | "prim::TupleUnpack":
                return [*arguments[0]]
        return [_resolve_operator(kind, arguments)(*arguments)]


def _resolve_operator(kind: str, arguments: list[Any]) -> Callable[..., Any]:
    if kind in PYTHON_OPERATORS:
        return PYTHON_OPERATORS[kind]
    namespace, _, name = kind.removesuffix("_").partition("::")
    is_arithmetic = len(arguments) == 2 and not any(isinstance(item, Tensor | list) for item in arguments)
    owners = (operator,) if is_arithmetic else (functional, torch, Tensor)
    functions = (
        getattr(owner, "truediv" if is_arithmetic and name == "div" else name, None) for owner in owners
    )
    function = (None if is_arithmetic else TENSOR_OPERATORS.get(name)) or next(
        filter(callable, functions), None
    )
    if namespace != "aten" or function is None or name in ("lstm", "gru", "copy"):
        raise VisitorError(f"the TorchScript operator {kind} is not supported. {UNSUPPORTED_MODEL_HINT}")
    return function
