"""Operators that create constants, or that reshape, join and index tensors."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch.nn import functional

from rlvisitor.analysis.agents.onnx.operators.call import Call, Operator
from rlvisitor.analysis.agents.onnx.values import Value, get_compact_rank, to_common_batch, validate_size


def transpose_value(value: Value, permutation: Sequence[int]) -> Value:
    if sorted(permutation) != [*range(value.rank)]:
        raise ValueError(f"{permutation} is not a permutation of the axes of the shape {value.shape}")
    shape = tuple(value.shape[axis] for axis in permutation)
    moved_axes = [axis for axis in permutation if value.shape[axis] != 1]
    if moved_axes == (sorted_axes := sorted(moved_axes)):
        return value.reshape(shape)
    tensor = value.reshape(value.shape[axis] for axis in sorted_axes).to_batch(len(sorted_axes))
    return Value(tensor.permute(0, *(sorted_axes.index(axis) + 1 for axis in moved_axes)), shape)


def _convert_transpose(call: Call) -> Value:
    return transpose_value(call[0], call.get_attribute("perm", [*reversed(range(call[0].rank))]))


def _create_constant(call: Call) -> Value:
    [content] = call.node.attributes.values()
    return Value.from_array(np.asarray(content))


def _fill_constant(call: Call) -> Value:
    validate_size(shape := call.get_numbers(0))
    return Value.from_array(np.full(shape, call.get_attribute("value", np.zeros(1)).item()))


def _create_range(call: Call) -> Value:
    [start], [limit], [step] = map(call.get_numbers, range(3))
    validate_size([math.ceil((limit - start) / step)])
    return Value.from_array(np.arange(start, limit, step))


def _get_shape(call: Call) -> Value:
    shape = call[0].shape[call.get_attribute("start") : call.get_attribute("end")]
    return Value.from_array(np.array(shape, np.int64))


def _get_target_shape(call: Call) -> list[int]:
    """Return the input 1, with the export's fixed batch size replaced by 1."""
    shape = call.get_numbers(1)
    has_batch_axis = not call[0].is_constant and call[0].shape[:1] == (1,)
    return [1, *shape[1:]] if has_batch_axis and shape[:1] == [call.context.fixed_batch_size] else shape


def _convert_reshape(call: Call) -> Value:
    shape = _get_target_shape(call)
    if not call.get_attribute("allowzero"):
        shape = [size or call[0].shape[axis] for axis, size in enumerate(shape)]
    if -1 in shape:
        shape[shape.index(-1)] = call[0].size // -math.prod(shape)
    return call[0].reshape(shape)


def _convert_flatten(call: Call) -> Value:
    axis, shape = call.get_attribute("axis", 1), call[0].shape
    return call[0].reshape([math.prod(shape[:axis]), math.prod(shape[axis:])])


def _convert_squeeze(call: Call) -> Value:
    value = call[0]
    axes = {value.to_negative_axis(axis) + value.rank for axis in call.get_numbers(1, "axes")}
    return value.reshape(
        size for axis, size in enumerate(value.shape) if (axis not in axes if axes else size != 1)
    )


def _convert_unsqueeze(call: Call) -> Value:
    shape, axes = [*call[0].shape], call.get_numbers(1, "axes")
    for axis in sorted(axis % (call[0].rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return call[0].reshape(shape)


def _convert_expand(call: Call) -> Value:
    value, shape = call[0], np.broadcast_shapes(call[0].shape, _get_target_shape(call))
    if math.prod(shape) == value.size:
        return value.reshape(shape)
    validate_size(shape, [value])
    return Value(value.to_batch(len(shape)).expand(-1, *shape), shape)


def _convert_tile(call: Call) -> Value:
    value, repeats = call[0], call.get_numbers(1)
    validate_size((size * count for size, count in zip(value.shape, repeats, strict=True)), [value])
    return Value.from_batch(value.to_batch(value.rank).repeat(1, *repeats), value.rank)


def _convert_concat(call: Call) -> Value:
    values = [value for value in call.operands if value.size] or [call[0]]
    if len(values) == 1:
        return values[0]
    validate_size([sum(value.size for value in values)], values)
    axis = values[0].to_negative_axis(call.get_attribute("axis"))
    tensors = to_common_batch(values, get_compact_rank(values, [axis]))
    return Value.from_batch(torch.cat(tensors, axis), values[0].rank)


def _select_range(value: Value, axis: int, indices: range) -> Value:
    axis = value.to_negative_axis(axis)
    if indices == range(value.shape[axis]):
        return value
    tensor = value.to_batch(get_compact_rank([value], [axis]))
    if indices.step < 0:
        return Value.from_batch(tensor.index_select(axis, torch.tensor([*indices]).long()), value.rank)
    slices = (slice(indices.start, indices.stop, indices.step), *[slice(None)] * (-axis - 1))
    return Value.from_batch(tensor[..., *slices], value.rank)  # type: ignore[index]


def _convert_slice(call: Call) -> Value:
    value, starts, ends = call[0], call.get_numbers(1, "starts"), call.get_numbers(2, "ends")
    axes, steps = call.get_numbers(3, "axes") or range(len(starts)), call.get_numbers(4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        value = _select_range(value, axis, range(value.shape[axis])[start:end:step])
    return value


def _convert_split(call: Call) -> list[Value]:
    axis, count = call.get_attribute("axis", 0), len(call.node.outputs)
    indices = range(call[0].shape[axis])
    sizes = call.get_numbers(1, "split") or [math.ceil(len(indices) / count)] * count
    return [
        _select_range(call[0], axis, indices[start:end]) for start, end in pairwise([0, *accumulate(sizes)])
    ]


def _wrap_indices(indices: Value, size: int) -> Value:
    """Convert negative constant indices to positive ones. Computed indices must not be negative."""
    if not indices.is_constant:
        return indices
    return Value(torch.where(indices.tensor < 0, indices.tensor + size, indices.tensor), indices.shape)


def _convert_gather(call: Call) -> Value:
    data = call[0]
    axis = data.to_negative_axis(call.get_attribute("axis", 0)) + data.rank
    before, size, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    indices, shape = _wrap_indices(call[1], size), (*before, *call[1].shape, *after)
    validate_size(shape, call.operands)
    if indices.is_constant and indices.size == size == 1:
        return data.reshape(shape)
    data = data.reshape([math.prod(before), size, math.prod(after)])
    if indices.is_constant:
        return Value(data.to_batch(3).index_select(2, indices.to_constant().flatten()), shape)
    if data.is_constant and data.shape[0] == 1:
        call.register_layer(call[0], table := data.to_constant()[0], None, "embedding")
        return Value(functional.embedding(indices.to_rows(), table), shape)
    tensor, rows = to_common_batch([data, indices.reshape([1, indices.size, 1])], 3)
    return Value(torch.gather(tensor, 2, rows.expand(-1, data.shape[0], -1, data.shape[2])), shape)


def _gather_elements(call: Call) -> Value:
    axis = call[0].to_negative_axis(call.get_attribute("axis", 0))
    values = [call[0], _wrap_indices(call[1], call[0].shape[axis])]
    data, indices = to_common_batch(values, get_compact_rank(values, [axis]))
    return Value(torch.gather(data, axis, indices), call[1].shape)


def _encode_one_hot(call: Call) -> Value:
    indices, [depth], [off_value, on_value] = call[0], call.get_numbers(1), call.get_numbers(2)
    validate_size(shape := (*indices.shape, int(depth)), [indices])
    column, categories = indices.to_rows().long().unsqueeze(2), torch.arange(int(depth))
    mask = torch.logical_or(column.eq(categories), column.eq(categories - int(depth)))
    permutation = [*range(indices.rank)]
    permutation.insert(call.get_attribute("axis", -1) % len(shape), indices.rank)
    return transpose_value(Value(torch.where(mask, on_value, off_value), shape), permutation)


def _convert_pad(call: Call) -> Value:
    call.require_attributes(mode="constant")
    value, pads = call[0], call.get_numbers(1, "pads")
    axes = [value.to_negative_axis(axis) for axis in call.get_numbers(3) or range(value.rank)]
    pairs = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    validate_size((value.shape[axis] + sum(pairs.get(axis, ())) for axis in range(-value.rank, 0)), [value])
    counts = [count for axis in range(-1, -value.rank - 1, -1) for count in pairs.get(axis, (0, 0))]
    [fill] = call.get_numbers(2, "value") or [0]
    return Value.from_batch(functional.pad(value.to_batch(value.rank), counts, value=fill), value.rank)


OPERATORS: dict[str, Operator] = {
    "Concat": _convert_concat,
    "Constant": _create_constant,
    "ConstantOfShape": _fill_constant,
    "Dropout": lambda call: call[0],
    "Expand": _convert_expand,
    "Flatten": _convert_flatten,
    "Gather": _convert_gather,
    "GatherElements": _gather_elements,
    "Identity": lambda call: call[0],
    "OneHot": _encode_one_hot,
    "Pad": _convert_pad,
    "Range": _create_range,
    "Reshape": _convert_reshape,
    "Shape": _get_shape,
    "Size": lambda call: Value.from_array(np.array(call[0].size)),
    "Slice": _convert_slice,
    "Split": _convert_split,
    "Squeeze": _convert_squeeze,
    "Tile": _convert_tile,
    "Transpose": _convert_transpose,
    "Unsqueeze": _convert_unsqueeze,
}
