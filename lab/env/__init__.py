"""Environments: making them, stepping several at once, normalising, evaluating and showing."""
