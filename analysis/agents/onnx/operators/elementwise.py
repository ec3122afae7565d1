"""Activation functions, arithmetic, comparisons and casts."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import torch
from onnx import helper
from torch import Tensor
from torch.nn import functional

from rlvisitor.analysis.agents.onnx.operators.call import Call, Operator
from rlvisitor.analysis.agents.onnx.operators.layers import apply_linear
from rlvisitor.analysis.agents.onnx.values import Value, get_compact_rank, validate_size

UNARY_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": torch.abs,
    "Atan": torch.atan,
    "Atanh": torch.atanh,
    "Ceil": torch.ceil,
    "Cos": torch.cos,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "HardSwish": functional.hardswish,
    "IsNaN": torch.isnan,
    "Log": torch.log,
    "Mish": functional.mish,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "Sqrt": torch.sqrt,
    "Tanh": torch.tanh,
}
# Each function takes the input and the attributes, whose defaults follow it.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, object]]] = {
    "Celu": (functional.celu, {"alpha": 1.0}),
    "Elu": (functional.elu, {"alpha": 1.0}),
    "Gelu": (lambda values, mode: functional.gelu(values, approximate=mode), {"approximate": "none"}),
    "HardSigmoid": (
        lambda values, alpha, beta: (values * alpha + beta).clamp(0, 1),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "LeakyRelu": (functional.leaky_relu, {"alpha": 0.01}),
    "Selu": (
        lambda values, alpha, gamma: functional.elu(values, alpha) * gamma,
        {"alpha": 1.6732632, "gamma": 1.0507010},
    ),
    "Swish": (
        lambda values, alpha: functional.silu(values) if alpha == 1 else values * (values * alpha).sigmoid(),
        {"alpha": 1.0},
    ),
}


def _convert_div(left: Tensor, right: Tensor) -> Tensor:
    return torch.div(left, right, rounding_mode=None if left.is_floating_point() else "trunc")


BROADCAST_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "And": torch.logical_and,
    "Div": _convert_div,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Max": lambda *tensors: reduce(torch.maximum, tensors),
    "Mean": lambda *tensors: reduce(torch.add, tensors) / len(tensors),
    "Min": lambda *tensors: reduce(torch.minimum, tensors),
    "Or": torch.logical_or,
    "Pow": lambda base, exponent: torch.pow(base, exponent).to(base.dtype),
    "PRelu": lambda values, slope: torch.where(values < 0, values * slope, values),
    "Sub": torch.sub,
    "Sum": lambda *tensors: reduce(torch.add, tensors),
    "Where": torch.where,
    "Xor": torch.ne,
}


def _apply_unary(function: Callable[..., Tensor], defaults: dict[str, object], call: Call) -> Value:
    attributes = (call.get_attribute(name, default) for name, default in defaults.items())
    return Value(function(call[0].tensor, *attributes), call[0].shape)


def _apply_broadcast(function: Callable[..., Tensor], call: Call) -> Value:
    shape = np.broadcast_shapes(*(value.shape for value in call.operands))
    validate_size(shape, call.operands)
    rank = get_compact_rank(call.operands)
    return Value(function(*(value.to_batch(rank) for value in call.operands)), shape)


def _find_unchanged_operand(call: Call, neutral_element: int) -> Value | None:
    """Return the operand that the result equals, because the other one is `neutral_element` throughout."""
    shape = np.broadcast_shapes(call[0].shape, call[1].shape)
    for value, other in ((call[0], call[1]), (call[1], call[0])):
        if other.is_constant and value.size == math.prod(shape) and (other.tensor == neutral_element).all():
            return value.reshape(shape)
    return None


def _convert_add(call: Call) -> Value:
    """Merge a bias into the preceding MatMul, so that its activation function belongs to its layer."""
    for product, bias in ((call[0], call[1]), (call[1], call[0])):
        if product.origin.operator == "MatMul" and bias.is_constant and bias.shape == product.shape[-1:]:
            values, matrix = product.origin.operands
            if (
                matrix.is_constant
                and matrix.rank == 2
                and (*values.shape[:-1], matrix.shape[1]) == product.shape
            ):
                return apply_linear(call, values, matrix, matrix.to_constant().T, bias.to_constant())
    return _find_unchanged_operand(call, 0) or _apply_broadcast(torch.add, call)


def _convert_mul(call: Call) -> Value:
    """Merge x * sigmoid(x), which is how exporters write SiLU."""
    for values, gate in ((call[0], call[1]), (call[1], call[0])):
        is_own_gate = gate.origin.operator == "Sigmoid" and gate.origin.operands[0].origin is values.origin
        if is_own_gate and gate.shape == values.shape:
            return Value(functional.silu(values.tensor), values.shape)
    return _find_unchanged_operand(call, 1) or _apply_broadcast(torch.mul, call)


def _convert_clip(call: Call) -> Value:
    values = call[0]
    for index, name, function in ((1, "min", torch.maximum), (2, "max", torch.minimum)):
        bound = call.find_input(index)
        if bound is None and name in call.node.attributes:
            bound = Value.from_array(np.array(call.get_attribute(name)))
        if bound is not None:
            values = _apply_broadcast(function, Call(call.node, [values, bound], call.context))
    return values


def _compute_remainder(call: Call) -> Value:
    return _apply_broadcast(torch.fmod if call.get_attribute("fmod") else torch.remainder, call)


def _convert_dtype(value: Value, dtype: torch.dtype) -> Value:
    return value if value.tensor.dtype == dtype else Value(value.tensor.to(dtype), value.shape)


def _convert_cast(call: Call) -> Value:
    target = np.dtype(helper.tensor_dtype_to_np_dtype(call.get_attribute("to")))
    return _convert_dtype(call[0], Value.from_array(np.zeros((), target)).tensor.dtype)


OPERATORS: dict[str, Operator] = {
    **{name: partial(_apply_unary, function, {}) for name, function in UNARY_FUNCTIONS.items()},
    **{name: partial(_apply_unary, *entry) for name, entry in ACTIVATIONS.items()},
    **{name: partial(_apply_broadcast, function) for name, function in BROADCAST_FUNCTIONS.items()},
    "Add": _convert_add,
    "Cast": _convert_cast,
    "CastLike": lambda call: _convert_dtype(call[0], call[1].tensor.dtype),
    "Clip": _convert_clip,
    "Mod": _compute_remainder,
    "Mul": _convert_mul,
}
