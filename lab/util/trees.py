"""Trees: nested dicts and tuples, as Gymnasium's Dict and Tuple spaces nest. Importing this does not load NumPy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Tree = Any  # a leaf, or a dict or tuple of trees
_BRANCHES = (dict, tuple)
MAX_DEPTH = 32  # of anything nested that is read from a file


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree, branches: Any = _BRANCHES) -> Tree:
    """Apply a function to the matching leaves of trees that nest alike. Named tuples keep their type."""
    if not isinstance(tree, branches):
        return function(tree, *others)
    if isinstance(tree, (tuple, list)):
        parts = [map_tree(function, *values, branches=branches) for values in zip(tree, *others, strict=True)]
        return parts if isinstance(tree, list) else getattr(tree, "_make", tuple)(parts)
    return {key: map_tree(function, tree[key], *[other[key] for other in others], branches=branches) for key in tree}


def map_data(function: Callable[[Any], Any], data: Any) -> Any:
    """`map_tree` for specs, states and JSON, in which lists and any mappings nest too."""
    return map_tree(function, data, branches=(Mapping, list, tuple))


def leaves(tree: Tree, path: str = "", branches: Any = _BRANCHES) -> dict[str, Any]:
    """The leaves by their paths, such as `arm/joints` or `cameras/0`. A lone leaf has the path given."""
    if not isinstance(tree, branches):
        return {path: tree}
    found: dict[str, Any] = {}
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        found |= leaves(value, join(path, key), branches)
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
    """Index the first axis of every leaf. Loaders do this for each batch, and `map_tree` takes three times as long."""
    if isinstance(tree, dict):
        return {key: take(part, index) for key, part in tree.items()}
    return tuple([take(part, index) for part in tree]) if isinstance(tree, tuple) else tree[index]


def concatenate(trees: Sequence[Tree]) -> Tree:
    import numpy as np

    return map_tree(lambda *leaves: np.concatenate(leaves), *trees)


def stack(trees: Sequence[Tree]) -> Tree:
    import numpy as np

    return map_tree(lambda *leaves: np.array(leaves), *trees)


def count_rows(tree: Tree) -> int:
    """The length of the first leaf, or 0 if there is none."""
    if not isinstance(tree, _BRANCHES):
        return len(tree)
    return next(filter(None, map(count_rows, tree.values() if isinstance(tree, dict) else tree)), 0)


def count_bytes(tree: Tree) -> int:
    return sum(leaf.nbytes for leaf in leaves(tree).values() if leaf is not None)
