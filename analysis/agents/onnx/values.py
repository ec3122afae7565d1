"""The tensors of an ONNX graph, with a batch axis that the graph does not know about.

An export often fixes its batch at 1, or has no batch axis. So the graph is always evaluated for one
observation, and each of its tensors is held with an extra first axis for the real batch. That axis has size 1
for a constant, which the tracer then folds. Reshapes only change `Value.shape`, and leading axes of size 1
are dropped before each operation, so that the traced graph is that of an ordinary torch module.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rlvisitor.analysis.core.arrays import Array

MAX_TENSOR_SIZE = 1 << 27

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Origin:
    """The node that computed a value's elements. Operators that leave them unchanged are skipped."""

    name: str
    """The name of the node's output, or of an input or initialiser."""
    operator: str = ""
    operands: tuple[Value, ...] = ()


@dataclass(frozen=True, eq=False)
class Value:
    tensor: Tensor
    """The elements in order, in any shape whose first axis is the batch."""
    shape: Shape
    """The shape that the graph sees."""
    origin: Origin = Origin("")

    @classmethod
    def from_array(cls, array: Array, name: str = "") -> Value:
        """Return a constant, converted to float32, int64 or bool."""
        dtype = {"b": np.bool_, "i": np.int64, "u": np.int64}.get(array.dtype.kind, np.float32)
        return cls(torch.from_numpy(array.astype(dtype))[None], array.shape, Origin(name))

    @classmethod
    def from_batch(cls, tensor: Tensor, rank: int) -> Value:
        """Invert `to_batch`, for a value that has `rank` axes."""
        return cls(tensor, _get_last_axes(tuple(tensor.shape[1:]), rank))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether it is independent of the inputs, whose batch always has several rows."""
        return self.tensor.shape[0] == 1

    def reshape(self, shape: Iterable[int]) -> Value:
        if math.prod(shape := tuple(shape)) != self.size or min(shape, default=0) < 0:
            raise ValueError(f"the shape {self.shape} cannot be reshaped to {shape}")
        return replace(self, shape=shape)

    def to_batch(self, rank: int) -> Tensor:
        """Return the tensor with the batch axis and the last `rank` axes. The others must have size 1."""
        shape = self.reshape(_get_last_axes(self.shape, rank)).shape
        if self.tensor.shape[1:] == shape:
            return self.tensor
        return self.tensor.reshape(-1 if self.size else self.tensor.shape[0], *shape)

    def to_rows(self) -> Tensor:
        """Return the tensor with the shape (batch, size)."""
        return self.reshape([self.size]).to_batch(1)

    def to_constant(self) -> Tensor:
        """Return a constant's tensor, without a batch axis."""
        if not self.is_constant:
            raise ValueError(f"{self.origin.name!r} must not depend on the observation")
        return self.tensor.reshape(self.shape)

    def to_negative_axis(self, axis: int) -> int:
        """Return `axis` counted from the end, which is also its index in the result of `to_batch`."""
        if not -self.rank <= axis < self.rank:
            raise ValueError(f"the shape {self.shape} has no axis {axis}")
        return axis % self.rank - self.rank


def get_compact_rank(values: Iterable[Value], negative_axes: Iterable[int] = ()) -> int:
    """Return the least rank for `to_batch` that fits all `values` and includes `negative_axes`."""
    axes = [axis - value.rank for value in values for axis, size in enumerate(value.shape) if size != 1]
    return -min([-1, *axes, *negative_axes])


def to_common_batch(values: Sequence[Value], rank: int) -> list[Tensor]:
    """Call `to_batch` on each of `values`, and repeat constants to the batch size of the others."""
    tensors = [value.to_batch(rank) for value in values]
    if (variable := next((value for value in values if not value.is_constant), None)) is None:
        return tensors
    # The tracer follows the batch size only through a tensor that depends on the inputs.
    column = variable.to_rows()[:, :1].reshape(-1, *[1] * rank)
    return [
        tensor.expand_as(column.expand(-1, *tensor.shape[1:])) if value.is_constant else tensor
        for value, tensor in zip(values, tensors, strict=True)
    ]


def validate_size(shape: Iterable[int], operands: Iterable[Value] = ()) -> None:
    """Raise `ValueError` if a result of `shape`, for the batch of `operands`, is too large to allocate."""
    shape, batch_size = tuple(shape), max((value.tensor.shape[0] for value in operands), default=1)
    if math.prod(shape) > (limit := MAX_TENSOR_SIZE // batch_size):
        raise ValueError(f"its result must have at most {limit:,} elements, got the shape {shape}")


def _get_last_axes(shape: Shape, rank: int) -> Shape:
    return ((1,) * rank + shape)[len(shape) :]
