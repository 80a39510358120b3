"""Nests of tuples, lists and dicts: a step's arguments and results."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

NUMBERS = (float, int, np.float32, np.float64, np.int64)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Unlike `map_tree`, this goes by exact types, as `signature` does: a replay could not rebuild a subclass."""
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([map_leaves(function, part) for part in tree])
    if kind is dict:
        return {key: map_leaves(function, part) for key, part in tree.items()}
    if hasattr(kind, "_fields"):
        return kind._make([map_leaves(function, part) for part in tree])
    return function(tree)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return leaves


def signature(parts: Any, key: list[Any], values: list[Any]) -> None:
    """Add to `key` all that one recording must have in common with a call, and to `values` what may differ."""
    for part in parts:
        kind = type(part)
        if kind is np.ndarray:
            key += part.shape, part.dtype
            values.append(part)
        elif kind is dict:
            key.append(tuple(part))
            signature(part.values(), key, values)
        elif kind is Tensor:
            key += part.shape, part.dtype, part.requires_grad
            values.append(part)
        elif part is None or kind is bool or kind is str:
            key.append(part)
        elif kind is tuple or kind is list or hasattr(kind, "_fields"):
            key += kind, len(part)
            signature(part, key, values)
        else:
            key.append(kind)
            values.append(part)


def builder(tree: Any, blank: type) -> Callable[[Iterator[Any]], Any]:
    """Return a function that makes the tree again, quickly, with the next values in place of its leaves of one type."""
    kind = type(tree)
    if kind is blank:
        return next
    if kind is dict:
        parts = [(key, builder(part, blank)) for key, part in tree.items()]
        return lambda values: {key: build(values) for key, build in parts}
    if kind is tuple or kind is list or hasattr(kind, "_fields"):
        builders, make = [builder(part, blank) for part in tree], getattr(kind, "_make", kind)
        return lambda values: make([build(values) for build in builders])
    return lambda values: tree
