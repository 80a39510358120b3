"""Gymnasium's `VectorEnv`: environments that step all of their members at once."""
