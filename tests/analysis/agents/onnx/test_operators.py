"""Operators in a batch, against ONNX's reference evaluator on one observation at a time."""

import gymnasium as gym
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.support.onnx_models import write_model
from tests.support.policy_files import make_spaces, run_policy_file

# Each computes y from x, which has the shape (1, 2, 4, 4).
GRAPHS = {
    "activations": "a = Elu<alpha=0.5>(x) b = LeakyRelu(a) c = Selu(b) d = HardSigmoid(c) y = Softplus(d)",
    "silu": "a = Sigmoid(x) y = Mul(x, a)",
    "clip": "a = Clip(x, , half) b = Abs(a) c = Sqrt(b) y = Pow(c, half)",
    "where": "a = Greater(x, half) b = Neg(x) c = Max(b, row) y = Where(a, c, row)",
    "bias": "a = MatMul(x, matrix) b = Add(row, a) y = Tanh(b)",
    "attention": "a = Transpose<perm=[0,1,3,2]>(x) b = MatMul(x, a) c = Softmax<axis=2>(b) y = MatMul(c, x)",
    "constant-left": "y = MatMul(matrix, x)",
    "gemm": "a = Flatten<axis=3>(x) b = Gemm<transA=1, alpha=0.5>(a, a) y = Gemm<beta=2.0>(b, matrix, row)",
    "batch-moved": "a = Transpose<perm=[2,0,3,1]>(x) y = ReduceMax<keepdims=0>(a, zero)",
    "shape": "a = Shape(x) b = Gather(a, zero) c = Concat<axis=0>(b, last) y = Reshape(x, c)",
    "concat": "a = Shape(x) b = ConstantOfShape<value=float[1]{2}>(a) y = Concat<axis=0>(b, x)",
    "slice": "a = Slice(x, last, zero, last, last) b, c = Split<axis=3, num_outputs=2>(a) y = Mul(b, c)",
    "gather": "a = ArgMax<axis=3>(x) b = GatherElements<axis=3>(x, a) c = Gather(matrix, a) y = ReduceSum(c)",
    "gather-computed": "a = ArgMin<axis=2>(x) y = Gather<axis=3>(x, a)",
    "same-padding": 'y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, kernel, pair)',
    "pooling": "a = MaxPool<kernel_shape=[2,2]>(x) y = AveragePool<kernel_shape=[2,2], pads=[1,1,0,0]>(a)",
    "normalisation": "a = LayerNormalization(x, row, row) y = InstanceNormalization(a, pair, pair)",
    "frames-as-batch": "a = Concat<axis=0>(x, x) b = Conv(a, kernel) y = GlobalAveragePool(b)",
}
WEIGHTS = {"half": 0.5, "zero": [0], "last": [-1], "row": (4,), "pair": (2,), "matrix": (4, 4)}


@pytest.mark.parametrize("body", GRAPHS.values(), ids=GRAPHS)
def test_batched_result_equals_the_reference(tmp_path, body):
    text = f"(float[1,2,4,4] x) => (float[] y) {{ {body} }}"
    file = write_model(tmp_path / "policy.onnx", text, kernel=(2, 2, 3, 3), **WEIGHTS)
    observations = np.random.default_rng(1).standard_normal((3, 2, 4, 4), np.float32)
    evaluator = ReferenceEvaluator(str(file))
    expected = np.array([evaluator.run(None, {"x": row[None]})[0].ravel() for row in observations])
    spaces = make_spaces(
        *(gym.spaces.Box(-np.inf, np.inf, shape) for shape in ((2, 4, 4), expected.shape[1:]))
    )
    _, output = run_policy_file(file, spaces, observations)
    np.testing.assert_allclose(output.actions, expected, rtol=1e-4, atol=1e-4)
