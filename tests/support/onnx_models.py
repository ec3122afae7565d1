"""Helpers that write ONNX files."""

import warnings

import numpy as np
import onnx
import onnx.parser
import torch
from onnx import numpy_helper


class Sb3Export(torch.nn.Module):
    """The wrapper that SB3's documentation exports, for a policy or for SAC's actor."""

    def __init__(self, policy, deterministic=True):
        super().__init__()
        self.policy, self._deterministic = policy, deterministic

    def forward(self, observation):
        return self.policy(observation, deterministic=self._deterministic)


def export_module(module, file, *input_shapes, **options):
    """Export with torch's TorchScript exporter, since the other one needs onnxscript."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), tuple(map(torch.zeros, input_shapes)), file, dynamo=False, **options)
    return file


def build_model(text, opset=18, **weights):
    """Parse a graph in ONNX's text syntax. A weight that is a tuple gets random values of that shape."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> policy {text}')
    rng = np.random.default_rng(0)
    for name, weight in weights.items():
        array = rng.standard_normal(weight, np.float32) if isinstance(weight, tuple) else np.asarray(weight)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def write_model(file, text, opset=18, **weights):
    file.write_bytes(build_model(text, opset, **weights).SerializeToString())
    return file
