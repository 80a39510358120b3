"""Gymnasium's `VectorEnv`: environments that step all of their sub-environments at once."""
