"""Arrays with two leading axes: (episode, step, ...), or (step, environment, ...) from a vector env."""

from collections.abc import Iterator, Sequence

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.row_stream import RowStream
from rlvisitor.analysis.importers.array_files import ArrayFile
from rlvisitor.analysis.importers.base import ImportOptions
from rlvisitor.analysis.importers.boundaries import END_ROLES
from rlvisitor.analysis.importers.flat_arrays import FlatArrays, infer_array_mapping

# Time-major arrays are transposed in passes of this size.
TRANSPOSE_BYTES = 128 << 20


def match_time_axis(content: ArrayFile, options: ImportOptions) -> FlatArrays | None:
    """Match arrays that share two leading axes, and merge those. The time axis is an option, or inferred."""
    mapping = infer_array_mapping(content.arrays, options)
    states = [content.arrays[name] for name in mapping.multiple["state"]]
    reference_name = next(filter(None, [mapping.single.get("reward"), *mapping.multiple["action"]]), None)
    if not states or (reference_name is None and options.time_axis is None):
        return None
    reference = content.arrays[reference_name] if reference_name else states[0]
    shape = reference.shape[:2]
    if len(shape) < 2:
        return None
    # Final observations make the time axis one longer.
    extended_shapes: list[tuple[int, ...]] = [(shape[0] + 1, shape[1]), (shape[0], shape[1] + 1)]
    state_shape = states[0].shape[:2]
    time_axis = options.time_axis
    if time_axis is None:
        is_per_step = "reward" in mapping.single or reference.ndim > 2
        has_final_states = is_per_step and state_shape in extended_shapes
        shares_axes = any(rows.shape[:2] == shape and (rows.ndim > 2 or is_per_step) for rows in states)
        if shape[1] == 1 or not (has_final_states or shares_axes):
            return None
        flags = [content.arrays[mapping.single[role]] for role in END_ROLES if role in mapping.single]
        time_axis = extended_shapes.index(state_shape) if has_final_states else _infer_time_axis(flags, shape)
    arrays = {
        name: _merge_leading_axes(rows, time_axis)
        for name, rows in content.arrays.items()
        if rows.shape[:2] in (shape, extended_shapes[time_axis])
    }
    ignored_names = [*(name for name in content.arrays if name not in arrays), *content.other_names]
    warnings = []
    if time_axis == 1:
        warnings = [
            f"{name} was not applied: any padding counts as steps."
            for name in content.arrays
            if any(word in name.lower() for word in ("length", "lens", "mask", "valid"))
        ]
    axes = ("(step, environment)", "(episode, step)")[time_axis]
    return FlatArrays(
        f"arrays of shape {axes}",
        arrays,
        ignored_names,
        time_axis=(time_axis, shape[time_axis]),
        warnings=warnings,
    )


def _infer_time_axis(flags: Sequence[RowStream], shape: tuple[int, ...]) -> int:
    """Return the axis whose last index, and no other, has the end flags."""
    ends = np.zeros(shape, np.bool_)
    for rows in flags:
        if rows.shape[:2] == shape and rows.size == ends.size:
            ends |= rows.read_all().reshape(shape) != 0
    axes = [
        axis for axis in (0, 1) if ends.take(-1, axis).all() and np.count_nonzero(ends) == shape[1 - axis]
    ]
    if len(axes) != 1:
        raise VisitorError(
            f"the arrays share two leading axes, {shape}, and either could be time. Pass --time-axis 1 for "
            f"{shape[0]:,} episodes of {shape[1]:,} steps, or --time-axis 0 for {shape[0]:,} steps of "
            f"{shape[1]:,} parallel environments."
        )
    return axes[0]


def _merge_leading_axes(rows: RowStream, time_axis: int) -> RowStream:
    """Merge the two leading axes by concatenating the sequences along `time_axis`."""
    row_shape = rows.shape[2:]

    def read_transposed_blocks() -> Iterator[Array]:
        sequence_count = max(TRANSPOSE_BYTES * rows.shape[1] // rows.nbytes, 1)
        for start in range(0, rows.shape[1], sequence_count):
            columns = slice(start, start + sequence_count)
            if sequence_count == 1:
                yield from (block[:, columns].swapaxes(0, 1) for block in rows.read_blocks())
            else:
                blocks = [block[:, columns].swapaxes(0, 1).copy() for block in rows.read_blocks()]
                yield np.concatenate(blocks, axis=1)

    read_blocks = rows.read_blocks if time_axis == 1 else read_transposed_blocks
    return RowStream(
        (rows.shape[0] * rows.shape[1], *row_shape),
        rows.dtype,
        lambda: (block.reshape(-1, *row_shape) for block in read_blocks()),
    )
