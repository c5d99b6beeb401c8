"""Fitted models in other forms: ONNX, and scikit-learn's own classes."""
