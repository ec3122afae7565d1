"""Operators along axes: reductions, argmax and softmax."""

import math
from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor

from rlvisitor.analysis.agents.onnx.operators.call import Call, Operator
from rlvisitor.analysis.agents.onnx.values import Value, get_compact_rank

# Before this opset, a softmax spans every axis from `axis` on.
SINGLE_AXIS_SOFTMAX_OPSET = 13

REDUCTIONS: dict[str, Callable[[Tensor, list[int]], Tensor]] = {
    "ReduceL1": lambda values, axes: values.abs().sum(axes, True),
    "ReduceL2": lambda values, axes: values.square().sum(axes, True).sqrt(),
    "ReduceLogSumExp": lambda values, axes: values.logsumexp(axes, True),
    "ReduceMax": lambda values, axes: values.amax(axes, True),
    "ReduceMean": lambda values, axes: values.mean(axes, True),
    "ReduceMin": lambda values, axes: values.amin(axes, True),
    "ReduceProd": lambda values, axes: reduce(lambda result, axis: result.prod(axis, True), axes, values),
    "ReduceSum": lambda values, axes: values.sum(axes, True),
    "ReduceSumSquare": lambda values, axes: values.square().sum(axes, True),
}


def _reduce_axes(function: Callable[[Tensor, list[int]], Tensor], axes: list[int], call: Call) -> Value:
    value = call[0]
    axes = [value.to_negative_axis(axis) for axis in axes]
    shape = tuple(
        1 if axis in axes else value.shape[axis]
        for axis in range(-value.rank, 0)
        if axis not in axes or call.get_attribute("keepdims", 1)
    )
    return Value(function(value.to_batch(get_compact_rank([value], axes)), axes or [-1]), shape)


def _apply_reduction(function: Callable[[Tensor, list[int]], Tensor], call: Call) -> Value:
    axes = call.get_numbers(1, "axes")
    if not axes and call.get_attribute("noop_with_empty_axes"):
        return call[0]
    return _reduce_axes(function, axes or [*range(call[0].rank)], call)


def _find_extremum(function: Callable[..., Tensor], call: Call) -> Value:
    call.require_attributes(select_last_index=0)
    return _reduce_axes(
        lambda values, axes: function(values, axes[0], True), [call.get_attribute("axis", 0)], call
    )


def _apply_softmax(function: Callable[[Tensor, int], Tensor], call: Call) -> Value:
    value = call[0]
    if call.context.opset >= SINGLE_AXIS_SOFTMAX_OPSET:
        axis = value.to_negative_axis(call.get_attribute("axis", -1))
    else:
        first_axis, axis = call.get_attribute("axis", 1), -1
        value = value.reshape([*value.shape[:first_axis], math.prod(value.shape[first_axis:])])
    return Value(function(value.to_batch(get_compact_rank([value], [axis])), axis), call[0].shape)


OPERATORS: dict[str, Operator] = {
    **{name: partial(_apply_reduction, function) for name, function in REDUCTIONS.items()},
    "ArgMax": partial(_find_extremum, torch.argmax),
    "ArgMin": partial(_find_extremum, torch.argmin),
    "LogSoftmax": partial(_apply_softmax, torch.log_softmax),
    "Softmax": partial(_apply_softmax, torch.softmax),
}
