"""Spaces as flat sets of named arrays, and batches of their values."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lab.util.errors import InputError

# An array with a leading axis of environments, or dicts and tuples of them as the space nests.
Batched = Any

LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
NESTED_SPACES = (spaces.Dict, spaces.Tuple)
_TEXT = np.dtype(str)


def space_leaves(space: gym.Space) -> dict[str, gym.Space]:
    """Return the leaves that hold numbers, by path: sorted Dict keys and Tuple positions, joined by "/".

    A lone leaf has the path "".
    """
    return {_path(keys): leaf for keys, leaf in _walk(space) if isinstance(leaf, LEAF_SPACES)}


def text_paths(space: gym.Space) -> list[str]:
    """Return the paths of the leaves that hold text. Recordings keep them, and networks do not see them."""
    return [_path(keys) for keys, leaf in _walk(space) if leaf.dtype == _TEXT]


def batch_leaves(space: gym.Space, batch: Batched) -> dict[str, np.ndarray]:
    """Return the arrays of a batch, or of one value, under the paths of `space_leaves`."""
    return {_path(keys): np.asarray(_pick(batch, keys)) for keys, leaf in _walk(space) if isinstance(leaf, LEAF_SPACES)}


def nest_leaves(space: gym.Space, leaves: Iterable[Any]) -> Any:
    """Nest values that are in the order of `space_leaves`. Dicts have their keys in the space's own order."""
    return _nest(space, list(leaves)[::-1])


def subspaces(space: gym.Space) -> dict[Any, gym.Space]:
    """Return what a Dict holds, by sorted key, or a Tuple, by position. Other spaces hold nothing."""
    if isinstance(space, spaces.Dict):
        return {key: space[key] for key in sorted(space.spaces, key=str)}
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def is_action_space(space: gym.Space) -> bool:
    parts = subspaces(space).values()
    return all(map(is_action_space, parts)) if parts else isinstance(space, LEAF_SPACES)


def choice_counts(space: gym.Space) -> list[int]:
    """Return how many choices each slot of an action has, in the order of `space_leaves`; a Box has no slots."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    if isinstance(space, spaces.MultiBinary):
        return [2] * int(np.prod(space.shape))
    return [count for part in subspaces(space).values() for count in choice_counts(part)]


class Layout:
    """How the observations of all environments are held: one array for each leaf of the space, text included."""

    def __init__(self, space: gym.Space, num_envs: int) -> None:
        self.space = space
        self.nested = not isinstance(space, LEAF_SPACES)
        leaves = _walk(space)
        self._keys = [keys for keys, _ in leaves]
        self.fields = [_path(("observation", *keys)) for keys in self._keys]
        self.formats = [((num_envs, *(leaf.shape or ())), _dtype(leaf)) for _, leaf in leaves]

    def empty(self) -> list[np.ndarray]:
        return [np.empty(shape, dtype) for shape, dtype in self.formats]

    def split(self, observation: Any) -> list[Any]:
        """Return one observation's leaves."""
        return [_pick(observation, keys) for keys in self._keys]

    def join(self, arrays: list[np.ndarray]) -> Batched:
        """Nest the arrays as the space does."""
        return _nest(self.space, arrays[::-1]) if self.nested else arrays[0]


def _walk(space: gym.Space, keys: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], gym.Space]]:
    if isinstance(space, LEAF_SPACES) or (keys and space.dtype == _TEXT):
        return [(keys, space)]
    if isinstance(space, NESTED_SPACES):
        return [leaf for key, part in subspaces(space).items() for leaf in _walk(part, (*keys, key))]
    raise InputError(
        f"The space {space} is not supported. Use Box, Discrete, MultiDiscrete or MultiBinary, "
        "or a Dict or Tuple of them; a wrapper in env.wrappers can convert it."
    )


def _path(keys: tuple[Any, ...]) -> str:
    return "/".join(map(str, keys))


def _dtype(leaf: gym.Space) -> np.dtype:
    return np.dtype(f"U{leaf.max_length}" if isinstance(leaf, spaces.Text) else leaf.dtype)


def _pick(value: Any, keys: tuple[Any, ...]) -> Any:
    for key in keys:
        value = value[key]
    return value


def _nest(space: gym.Space, stack: list[np.ndarray]) -> Batched:
    if isinstance(space, spaces.Dict):
        return dict.fromkeys(space.spaces) | {key: _nest(space[key], stack) for key in sorted(space.spaces, key=str)}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, stack) for part in space.spaces)
    return stack.pop()
