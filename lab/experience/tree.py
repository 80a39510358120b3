"""Moved."""

from lab.util.trees import Tree, fill, leaves, stack  # noqa: F401
