"""Dense layers, convolutions, pooling and normalisation."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlvisitor.analysis.agents.onnx.operators.call import Call, Operator
from rlvisitor.analysis.agents.onnx.operators.shapes import transpose_value
from rlvisitor.analysis.agents.onnx.values import Value, get_compact_rank, validate_size

DEFAULT_EPSILON = 1e-5


def apply_linear(call: Call, values: Value, source: Value, weight: Tensor, bias: Tensor | None) -> Value:
    """Apply a dense layer whose `weight`, of shape (outputs, inputs), comes from the constant `source`."""
    shape = (*values.shape[:-1], len(weight))
    validate_size(shape, [values])
    weight = weight.contiguous()
    call.register_layer(source, weight, bias, "dense")
    return Value(functional.linear(values.to_batch(get_compact_rank([values])), weight, bias), shape)


def _multiply_values(left: Value, right: Value) -> Value:
    left_matrix = left.reshape((1, *left.shape)) if left.rank == 1 else left
    right_matrix = right.reshape((*right.shape, 1)) if right.rank == 1 else right
    shape = (
        *np.broadcast_shapes(left.shape[:-2], right.shape[:-2]),
        *left.shape[-2:-1],
        *(right.shape[-1:] if right.rank > 1 else ()),
    )
    validate_size(shape, [left, right])
    rank = get_compact_rank([left_matrix, right_matrix], [-2])
    return Value(torch.matmul(left_matrix.to_batch(rank), right_matrix.to_batch(rank)), shape)


def _apply_matmul(call: Call) -> Value:
    if call[1].is_constant and call[1].rank == 2:
        return apply_linear(call, call[0], call[1], call[1].to_constant().T, None)
    return _multiply_values(call[0], call[1])


def _apply_gemm(call: Call) -> Value:
    alpha, beta = call.get_attribute("alpha", 1.0), call.get_attribute("beta", 1.0)
    left = transpose_value(call[0], (1, 0)) if call.get_attribute("transA") else call[0]
    right = transpose_value(call[1], (1, 0)) if call.get_attribute("transB") else call[1]
    bias = call.find_input(2)
    if right.is_constant and (bias is None or (bias.is_constant and get_compact_rank([bias]) == 1)):
        vector = None if bias is None else bias.to_constant().flatten().expand(right.shape[1]) * beta
        return apply_linear(call, left, call[1], right.to_constant().T * alpha, vector)
    product = _multiply_values(left, right)
    result = product.to_batch(2) * alpha
    return Value(result if bias is None else result + bias.to_batch(2) * beta, product.shape)


def _apply_to_samples(values: Value, function: Callable[[Tensor], Tensor]) -> Value:
    """Apply `function`, which takes a batch, along the first axis of `values`."""
    if values.shape[0] == 1:
        return Value.from_batch(function(values.to_batch(values.rank - 1)), values.rank)
    result = function(values.tensor.reshape(-1, *values.shape[1:]))
    return Value.from_batch(result.reshape(-1, values.shape[0], *result.shape[1:]), values.rank)


def _get_window(
    call: Call, kernel: list[int], channel_count: int
) -> tuple[list[int], list[int], list[int], list[int]]:
    """Return the strides, the dilations, and the padding before and after each spatial axis."""
    sizes, rank = call[0].shape[2:], len(kernel)
    if rank not in (1, 2) or len(sizes) != rank:
        raise ValueError(f"only 1 or 2 spatial axes are supported, got the kernel {kernel}")
    strides, dilations = (call.get_attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads = call.get_attribute("pads", [0] * 2 * rank)
    before, after = pads[:rank], pads[rank:]
    if (mode := call.get_attribute("auto_pad", "")).startswith("SAME"):
        totals = [
            max(0, (math.ceil(size / stride) - 1) * stride + (width - 1) * dilation + 1 - size)
            for size, stride, width, dilation in zip(sizes, strides, kernel, dilations, strict=True)
        ]
        before = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
        after = [total - count for total, count in zip(totals, before, strict=True)]
    padded_sizes = [sum(counts) for counts in zip(sizes, before, after, strict=True)]
    validate_size([*call[0].shape[:2], *padded_sizes], [call[0]])
    output_sizes = (size // stride for size, stride in zip(padded_sizes, strides, strict=True))
    validate_size([call[0].shape[0], channel_count, *output_sizes], [call[0]])
    return strides, dilations, before, after


def _pad_samples(samples: Tensor, before: list[int], after: list[int], fill: float = 0.0) -> Tensor:
    pads = [count for pair in reversed([*zip(before, after, strict=True)]) for count in pair]
    return functional.pad(samples, pads, value=fill) if any(pads) else samples


def _convert_conv(call: Call) -> Value:
    weight, bias = call[1].to_constant(), call[2].to_constant() if call.find_input(2) else None
    strides, dilations, before, after = _get_window(call, [*weight.shape[2:]], len(weight))
    call.register_layer(call[1], weight, bias, "convolution")
    function: Callable[..., Tensor] = functional.conv2d if len(strides) == 2 else functional.conv1d

    def convolve_samples(samples: Tensor) -> Tensor:
        samples, padding = (samples, before) if before == after else (_pad_samples(samples, before, after), 0)
        return function(samples, weight, bias, strides, padding, dilations, call.get_attribute("group", 1))

    return _apply_to_samples(call[0], convolve_samples)


def _convert_pooling(is_maximum: bool, call: Call) -> Value:
    kernel, ceil_mode = call.get_attribute("kernel_shape"), bool(call.get_attribute("ceil_mode"))
    strides, dilations, before, after = _get_window(call, kernel, call[0].shape[1])

    def pool_maximum(samples: Tensor) -> Tensor:
        function: Callable[..., Tensor] = functional.max_pool2d if len(kernel) == 2 else functional.max_pool1d
        padded = _pad_samples(samples, before, after, torch.finfo(torch.float32).min)
        return function(padded, kernel, strides, 0, dilations, ceil_mode)

    def pool_mean(samples: Tensor) -> Tensor:
        call.require_attributes(dilations=[1] * len(kernel))
        function: Callable[..., Tensor] = functional.avg_pool2d if len(kernel) == 2 else functional.avg_pool1d
        means = function(_pad_samples(samples, before, after), kernel, strides, 0, ceil_mode)
        if call.get_attribute("count_include_pad") or not any(before + after):
            return means
        mask = _pad_samples(torch.ones(1, 1, *samples.shape[2:]), before, after)
        return means / function(mask, kernel, strides, 0, ceil_mode)

    return _apply_to_samples(call[0], pool_maximum if is_maximum else pool_mean)


def _pool_globally(function: Callable[..., Tensor], call: Call) -> Value:
    return _apply_to_samples(call[0], lambda samples: function(samples, [*range(2, call[0].rank)], True))


def _normalise_batch(call: Call) -> Value:
    call.require_attributes(training_mode=0)
    scale, bias, mean, variance = (call[index].to_constant() for index in range(1, 5))
    epsilon = call.get_attribute("epsilon", DEFAULT_EPSILON)
    return _apply_to_samples(
        call[0], lambda samples: functional.batch_norm(samples, mean, variance, scale, bias, eps=epsilon)
    )


def _normalise_instances(call: Call) -> Value:
    scale, bias = call[1].to_constant(), call[2].to_constant()
    epsilon = call.get_attribute("epsilon", DEFAULT_EPSILON)
    return _apply_to_samples(
        call[0], lambda samples: functional.group_norm(samples, len(scale), scale, bias, epsilon)
    )


def _normalise_layer(call: Call) -> Value:
    axis = call[0].to_negative_axis(call.get_attribute("axis", -1))
    shape = [*call[0].shape[axis:]]
    scale, bias = (
        None if value is None else value.to_constant().expand(shape).contiguous()
        for value in (call[1], call.find_input(2))
    )
    values = call[0].to_batch(get_compact_rank([call[0]], [axis]))
    epsilon = call.get_attribute("epsilon", DEFAULT_EPSILON)
    return Value(functional.layer_norm(values, shape, scale, bias, epsilon), call[0].shape)


OPERATORS: dict[str, Operator] = {
    "AveragePool": partial(_convert_pooling, False),
    "BatchNormalization": _normalise_batch,
    "Conv": _convert_conv,
    "Gemm": _apply_gemm,
    "GlobalAveragePool": partial(_pool_globally, torch.mean),
    "GlobalMaxPool": partial(_pool_globally, torch.amax),
    "InstanceNormalization": _normalise_instances,
    "LayerNormalization": _normalise_layer,
    "MatMul": _apply_matmul,
    "MaxPool": partial(_convert_pooling, True),
}
