"""How ATen's operators are written in kernels. Importing a file here adds its rules."""

from lab.engine.rules import activations, copies, indexing, losses, normalisation, optimisers, products, reductions
from lab.engine.rules.registry import rule_for

__all__ = [
    "activations",
    "copies",
    "indexing",
    "losses",
    "normalisation",
    "optimisers",
    "products",
    "reductions",
    "rule_for",
]
