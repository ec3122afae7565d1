"""Files that must be refused, with an error that names the cause."""

import os
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rlvisitor import VisitorError
from rlvisitor.analysis.agents.onnx.interpreter import OPERATORS
from rlvisitor.analysis.agents.onnx.values import Value
from tests.support.onnx_models import build_model, write_model
from tests.support.policy_files import CARTPOLE, load_policy_agent, run_policy_file

HEADER = "(float[1,4] x) => (float[1,2] logits)"
LINEAR = f"{HEADER} {{ a = MatMul(x, w) logits = Tanh(a) }}"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run" / "policy.onnx"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER} {{ a = Det(x) b = user.PyOp(a) logits = Cosh(b) }}", "supported: Cosh, Det, user.PyOp"),
        (LINEAR.replace("1,4", "1,12"), r"'x' of shape \(1, 12\).* \(4,\).*--frame-stack 3"),
        (f"{HEADER} {{ logits = Relu(x) }}", r"size 2, or its argmax, got 'logits' \(1, 4\)"),
        (f"{HEADER} {{ a = MatMul(x, w) logits = MatMul(a, w) }}", r"MatMul .*'logits'.* \(1, 2\), \(4, 2\)"),
        (f"{HEADER} {{ logits = Relu(logits) }}", "'logits' is used, but"),
        (f"{HEADER} {{ a = ConstantOfShape(huge) logits = Add(a, x) }}", "ConstantOfShape .* at most"),
        (f"{HEADER} {{ logits = Expand(x, huge) }}", "Expand .* at most"),
        (LINEAR.replace("x)", "x, float[1,8] hidden)", 1), "'hidden' .* recurrent state"),
    ],
)
def test_invalid_graph_is_named(file, text, message):
    with pytest.raises(VisitorError, match=message):
        load_policy_agent(write_model(file, text, w=(4, 2), huge=[10**6, 10**6, 4]), CARTPOLE)


def test_outputs_option_skips_an_output_with_an_unsupported_operator(file):
    write_model(file, "(float[1,4] x) => (float[] a, float[] b) { a = Det(x) b = MatMul(x, w) }", w=(4, 2))
    load_policy_agent(file, CARTPOLE, outputs="skip,logits")
    for outputs, message in (("a,b", "must be among"), ("skip,logits,value", "has 2 outputs")):
        with pytest.raises(VisitorError, match=message):
            load_policy_agent(file, CARTPOLE, outputs=outputs)


def test_wrong_conversion_is_caught_by_the_reference_evaluator(file, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Tanh", lambda call: Value(torch.sigmoid(call[0].tensor), call[0].shape))
    with pytest.raises(VisitorError, match="'logits' differs from that of ONNX's reference evaluator"):
        load_policy_agent(write_model(file, LINEAR, w=(4, 2)), CARTPOLE)


def test_only_conversion_needs_the_extra(file, monkeypatch):
    _, agent = load_policy_agent(write_model(file, LINEAR, w=(4, 2)), CARTPOLE)
    monkeypatch.setitem(sys.modules, "onnx", None)
    agent.act({"": np.zeros((1, 4), np.float32)})
    with pytest.raises(VisitorError, match="pip install"):
        load_policy_agent(file, CARTPOLE)


def write_external_model(file, location, dimensions=(4, 2)):
    model = build_model(LINEAR)
    weight = model.graph.initializer.add(name="w", dims=dimensions, data_type=onnx.TensorProto.FLOAT)
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=str(location))
    file.write_bytes(model.SerializeToString())
    return file


def test_external_data_is_read_only_inside_the_directory(file, tmp_path):
    for directory in (tmp_path, file.parent):
        np.eye(4, 2, dtype=np.float32).tofile(directory / "weights")
    _, output = run_policy_file(
        write_external_model(file, "weights"), CARTPOLE, np.eye(2, 4, dtype=np.float32)
    )
    assert output.actions.tolist() == [0, 1]
    (file.parent / "link").symlink_to(tmp_path / "weights")
    (file.parent / "parent").symlink_to(tmp_path)
    for location in ("../weights", tmp_path / "weights", "link", "parent/weights"):
        with pytest.raises(VisitorError, match="inside the model's directory"):
            load_policy_agent(write_external_model(file, location), CARTPOLE)
    os.mkfifo(file.parent / "pipe")
    for location, dimensions, message in (
        ("pipe", (4, 2), "is missing"),
        ("weights", (4, 3), "expected 48 bytes, got 32"),
        ("weights", (10**6, 10**6), "at most 1024 MB.*'w'"),
    ):
        with pytest.raises(VisitorError, match=message):
            load_policy_agent(write_external_model(file, location, dimensions), CARTPOLE)


@pytest.mark.parametrize("data", [b"", b"version https://git-lfs.github.com/spec/v1", b"\x08\x07\x3a\x7f"])
def test_corrupt_file_is_named(file, data):
    file.write_bytes(data)
    with pytest.raises(VisitorError, match=r"policy\.onnx.*not a valid ONNX model"):
        load_policy_agent(file, CARTPOLE)


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=[*HealthCheck])
@given(data=st.data())
def test_changed_byte_loads_or_raises_a_visitor_error(file, data):
    content = bytearray(build_model(LINEAR, w=(4, 2)).SerializeToString())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    file.write_bytes(content)
    with suppress(VisitorError):
        load_policy_agent(file, CARTPOLE)
