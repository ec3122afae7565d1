"""Verification of a stored graph against ONNX's reference evaluator, which is NumPy code in `onnx`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch import Tensor

from rlvisitor.analysis.agents.onnx.network import OnnxNetwork
from rlvisitor.analysis.agents.onnx.values import Value
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.network_options import ActionScaling

# Relative to an output's largest magnitude, or to 1 if that is less.
TOLERANCE, HALF_PRECISION_TOLERANCE = 1e-3, 3e-2
# The reference evaluator takes one observation at a time, and is slow on convolutions.
MAX_VECTOR_OBSERVATIONS, MAX_IMAGE_OBSERVATIONS = 32, 3


class BatchNormalization(OpRun):
    """Inference with the stored statistics. Before opset 14, the evaluator's own mixes in the batch's."""

    op_domain = ""

    def _run(self, values: Array, *parameters: Array, epsilon: float, **_: Any) -> tuple[Array]:
        scale, bias, mean, variance = (item.reshape(-1, *[1] * (values.ndim - 2)) for item in parameters)
        return (((values - mean) / np.sqrt(variance + epsilon) * scale + bias).astype(values.dtype),)


def verify_graph(
    network: OnnxNetwork,
    stored_graph: Callable[[dict[str, Tensor]], dict[str, Tensor]],
    pixel_max: int,
    scaling: ActionScaling,
    observations: Observation,
) -> str:
    """Compare `stored_graph` with the reference on a subset of `observations`, and return a pipeline line.

    Raises:
        VisitorError: If an output differs, or the reference evaluator cannot run the model.
    """
    has_images = any(part.kind == "image" for part in network.spaces.observation)
    count = len(next(iter(observations.values())))
    row_count = max(2, min(count, MAX_IMAGE_OBSERVATIONS if has_images else MAX_VECTOR_OBSERVATIONS))
    rows = np.linspace(0, count - 1, row_count).astype(int)
    tensors = network.complete_inputs({key: part[rows] for key, part in observations.items()})
    with torch.no_grad():
        actual_outputs = stored_graph(tensors)
        values, context = network.evaluate(tensors, pixel_max)
        try:
            reference_values = _run_reference(network, values, {*context.samples}, row_count)
        except Exception as error:
            raise VisitorError(
                f"ONNX's reference evaluator cannot run the model ({format_error(error)}), so its conversion "
                "cannot be verified."
            ) from error
        expected_outputs = network.compute_outputs(reference_values, scaling)
    is_half_precision = any(array.dtype.itemsize == 2 for array in network.graph.initialisers.values())
    largest_error = 0.0
    for name, expected in expected_outputs.items():
        if not expected.isfinite().any():
            raise VisitorError(f"the model's output {name!r} is not finite.")
        expected, actual = expected.nan_to_num(), actual_outputs[name].nan_to_num()
        difference = float((actual - expected).abs().max())
        relative_error = difference / max(1, float(expected.abs().max()))
        if relative_error > (HALF_PRECISION_TOLERANCE if is_half_precision else TOLERANCE):
            raise VisitorError(
                f"the converted network's output {name!r} differs from that of ONNX's reference evaluator by "
                f"{difference:.3g}, so it was not recorded."
            )
        largest_error = max(largest_error, relative_error)
    return f"Equal to ONNX's reference evaluator on {row_count} observations, within {largest_error:.0e}"


def _run_reference(
    network: OnnxNetwork, values: Mapping[str, Value], sample_names: set[str], row_count: int
) -> dict[str, Value]:
    """Return the outputs of `network.graph`, given the inputs and the random samples in `values`."""
    model, names = network.model, [*dict.fromkeys(network.graph.outputs)]
    nodes = [
        model.proto.graph.node[index] for index in model.graph.list_required_indices(names, sample_names)
    ]
    dtypes = {feed.input.name: feed.input.dtype for feed in network.input_plan.feeds}
    graph = helper.make_graph(
        nodes,
        "policy",
        [
            helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None)
            for name in (*dtypes, *sample_names)
        ],
        [helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None) for name in names],
        model.proto.graph.initializer,
    )
    evaluator = ReferenceEvaluator(graph, opsets={"": model.opset}, new_ops=[BatchNormalization])
    batch_size, results = network.input_plan.fixed_batch_size, []
    for row in range(row_count):
        feeds = {}
        for name in (*dtypes, *sample_names):
            value = values[name]
            array = value.to_rows()[0 if value.is_constant else row].numpy().reshape(value.shape)
            feeds[name] = np.repeat(array, batch_size, 0) if batch_size > 1 else array
            feeds[name] = feeds[name].astype(dtypes.get(name, array.dtype))
        with np.errstate(all="ignore"):
            results.append(evaluator.run(names, feeds))
    return {
        name: Value(
            torch.tensor(np.array([np.ravel(array)[: values[name].size] for array in arrays], np.float32)),
            values[name].shape,
        )
        for name, arrays in zip(names, zip(*results, strict=True), strict=True)
    }
