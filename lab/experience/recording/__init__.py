"""Keeping steps as they are played: the recorder, its Gymnasium wrapper, and a buffer in memory."""
