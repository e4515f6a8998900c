"""Whatever answers for agents that an env does not show: ONNX models, callables, the default."""
