"""Models on ONNX Runtime, in int8 or fp32. Once a model is converted, running it needs no torch."""
