"""An ONNX file as a PyTorch module, and ONNX Runtime as the reference for it."""
