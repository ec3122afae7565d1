"""ONNX operators as torch functions on batched values."""
