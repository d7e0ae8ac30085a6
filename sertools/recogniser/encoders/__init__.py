"""Pretrained speech encoders, converted to ONNX graphs."""
