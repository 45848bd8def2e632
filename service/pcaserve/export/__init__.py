"""Translation of a fitted model into ONNX, SQL and scikit-learn, from its stored arrays."""
