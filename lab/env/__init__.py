"""Environments: making them, stepping several at once, normalising, checking, evaluating and showing."""
