"""Sending a session's spec, rows and result to TensorBoard, W&B, MLflow or a user's class."""
