"""Nested values: dicts and tuples whose leaves are arrays, as Gymnasium's Dict and Tuple spaces nest."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Tree = Any  # a leaf, or a dict or tuple of trees
_BRANCHES = (dict, tuple)
MAX_DEPTH = 32  # of anything nested that is read from a file


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply a function to the leaves that several trees have in the same place."""
    if isinstance(tree, dict):
        return {key: map_tree(function, value, *[other[key] for other in others]) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple([map_tree(function, *values) for values in zip(tree, *others, strict=True)])
    return function(tree, *others)


def leaves(tree: Tree, path: str = "") -> dict[str, Any]:
    """The leaves by their paths, such as `arm/joints` or `cameras/0`. A lone leaf has the path given."""
    if not isinstance(tree, _BRANCHES):
        return {path: tree}
    found: dict[str, Any] = {}
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        found |= leaves(value, join(path, key))
    return found


def fill(template: Tree, values: Mapping[str, Any], path: str = "") -> Tree:
    """The inverse of `leaves`: a tree that nests like the template."""
    if isinstance(template, dict):
        return {key: fill(value, values, join(path, key)) for key, value in template.items()}
    if isinstance(template, tuple):
        return tuple(fill(value, values, join(path, index)) for index, value in enumerate(template))
    return values[path]


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nested dicts from paths. A path stays whole where another ends on its way."""
    tree: dict[str, Any] = {}
    for path, value in values.items():
        *parents, name = path.split("/", MAX_DEPTH)
        if any("/".join(parents[: depth + 1]) in values for depth in range(len(parents))):
            parents, name = [], path
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree


def join(path: str, key: str | int) -> str:
    return f"{path}/{key}" if path else str(key)


def take(tree: Tree, index: Any) -> Tree:
    """Index the first axis of every leaf."""
    if isinstance(tree, np.ndarray):
        return tree[index]
    if isinstance(tree, dict):
        return {key: take(part, index) for key, part in tree.items()}
    return tuple([take(part, index) for part in tree])


def concatenate(trees: Sequence[Tree]) -> Tree:
    if isinstance(first := trees[0], dict):
        return {key: concatenate([tree[key] for tree in trees]) for key in first}
    if isinstance(first, tuple):
        return tuple([concatenate(parts) for parts in zip(*trees, strict=True)])
    return np.concatenate(trees)


def stack(trees: Sequence[Tree]) -> Tree:
    return map_tree(lambda *values: np.array(values), *trees)


def count_rows(tree: Tree) -> int:
    """The length of the first leaf, or 0 if there is none."""
    if not isinstance(tree, _BRANCHES):
        return len(tree)
    return next(filter(None, map(count_rows, tree.values() if isinstance(tree, dict) else tree)), 0)


def count_bytes(tree: Tree) -> int:
    return sum(leaf.nbytes for leaf in leaves(tree).values() if leaf is not None)
