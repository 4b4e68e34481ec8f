"""Lines of source that build a case as an ONNX model."""
