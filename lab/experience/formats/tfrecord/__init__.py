"""TFRecord files without TensorFlow: their framing, their Examples and TF-Agents' sidecars."""
