"""The machine code that a tape calls. Importing a file here adds its kernels to the library."""

from lab.engine.kernels import indexing, optimisers, pointwise, products, reductions

__all__ = ["indexing", "optimisers", "pointwise", "products", "reductions"]
