"""The entry point of the format, which can be imported without the `onnx` extra."""

from importlib.util import find_spec
from pathlib import Path

from rlvisitor.analysis.agents.policy_reader import PolicyReader
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.network_options import NetworkOptions


def open_policy(file: Path, options: NetworkOptions, trust: bool) -> PolicyReader:
    """Open an ONNX file. It holds no code, so `trust` has no effect."""
    if find_spec("onnx") is None:
        raise VisitorError("reading an ONNX model needs the `onnx` extra. Run: pip install onnx")
    for name in ("activation", "module"):
        if getattr(options, name):
            raise VisitorError(f"`{name}` applies to a state dict. An ONNX model holds its whole network.")
    from rlvisitor.analysis.agents.onnx.reader import OnnxReader

    return OnnxReader(file)
