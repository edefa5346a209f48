"""A fitted model as one ONNX graph, from raw columns to answers, traced from its own code."""
