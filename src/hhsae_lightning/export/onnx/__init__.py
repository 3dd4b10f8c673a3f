"""The model as an ONNX graph. Each function mirrors one of the package's own, which the tests compare it with."""
