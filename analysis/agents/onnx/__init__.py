"""Conversion of ONNX models to stored graphs. Only this package imports `onnx`."""
