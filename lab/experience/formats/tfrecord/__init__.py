"""TFRecord files without TensorFlow: their framing and Examples, and the format that has no sidecar."""
