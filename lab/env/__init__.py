"""Environments: making them, stepping their copies, normalising, evaluating and showing."""
