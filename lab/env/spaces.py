"""Spaces as flat sets of named arrays, and batches of their values."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lab.util.errors import InputError

# An array with a leading axis of copies, or dicts and tuples of them as the space nests.
Batch = Any

LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def space_leaves(space: gym.Space) -> dict[str, gym.Space]:
    """Return the leaves by path: sorted Dict keys and Tuple positions, joined by "/". A lone leaf has the path ""."""
    return {"/".join(map(str, keys)): leaf for keys, leaf in _walk(space)}


def batch_leaves(space: gym.Space, batch: Batch) -> dict[str, np.ndarray]:
    """Return the arrays of a batch, or of one value, under the paths of `space_leaves`."""
    return {"/".join(map(str, keys)): np.asarray(_pick(batch, keys)) for keys, _ in _walk(space)}


def choice_counts(space: gym.Space) -> list[int]:
    """Return how many choices each slot of an action has; a Box has no slots."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    if isinstance(space, spaces.MultiBinary):
        return [2] * int(np.prod(space.shape))
    return []


def space_to_json(space: gym.Space) -> dict[str, Any]:
    """Describe a space in strict JSON."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, space_to_json(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(part) for part in space.spaces]}
    if isinstance(space, spaces.Box):
        bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", "dtype": str(space.dtype), **counts}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.array(space.n).tolist()}
    raise _unsupported(space)


def space_from_json(data: dict[str, Any]) -> gym.Space:
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in data["spaces"]])
        case "Tuple":
            return spaces.Tuple(space_from_json(part) for part in data["spaces"])
        case "Box":
            low, high = (np.full(data["shape"], np.array(data[key], data["dtype"])) for key in ("low", "high"))
            return spaces.Box(low, high, dtype=data["dtype"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], dtype=data["dtype"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
    raise InputError(f"{data['type']!r} is not a kind of space that this version knows")


class Layout:
    """How the observations of all copies are held: one array for each leaf of the space."""

    def __init__(self, space: gym.Space, copies: int) -> None:
        self.space = space
        self.nested = not isinstance(space, LEAF_SPACES)
        leaves = _walk(space)
        self._keys = [keys for keys, _ in leaves]
        self.fields = ["/".join(["observation", *map(str, keys)]) for keys in self._keys]
        self.formats = [((copies, *(leaf.shape or ())), np.dtype(leaf.dtype)) for _, leaf in leaves]

    def empty(self) -> list[np.ndarray]:
        return [np.empty(shape, dtype) for shape, dtype in self.formats]

    def split(self, observation: Any) -> list[Any]:
        """Return one observation's leaves."""
        return [_pick(observation, keys) for keys in self._keys]

    def join(self, arrays: list[np.ndarray]) -> Batch:
        """Nest the arrays as the space does."""
        return _nest(self.space, arrays[::-1]) if self.nested else arrays[0]


def _walk(space: gym.Space, keys: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], gym.Space]]:
    if isinstance(space, LEAF_SPACES):
        return [(keys, space)]
    if isinstance(space, spaces.Dict):
        return [leaf for key in sorted(space.spaces, key=str) for leaf in _walk(space[key], (*keys, key))]
    if isinstance(space, spaces.Tuple):
        return [leaf for index, part in enumerate(space.spaces) for leaf in _walk(part, (*keys, index))]
    raise _unsupported(space)


def _bound_to_json(bound: np.ndarray) -> Any:
    """One value if all agree, as an image's do. JSON has no infinity, so it is spelt out."""
    values = np.array(bound.flat[0]) if bound.size and (bound == bound.flat[0]).all() else bound
    spelt = values.astype(object)
    spelt[values == np.inf], spelt[values == -np.inf] = "inf", "-inf"
    return spelt.tolist()


def _unsupported(space: gym.Space) -> InputError:
    return InputError(
        f"The space {space} is not supported. Use Box, Discrete, MultiDiscrete or MultiBinary, "
        "or for observations a Dict or Tuple of them; a wrapper in env.wrappers can convert it."
    )


def _pick(value: Any, keys: tuple[Any, ...]) -> Any:
    for key in keys:
        value = value[key]
    return value


def _nest(space: gym.Space, stack: list[np.ndarray]) -> Batch:
    if isinstance(space, spaces.Dict):
        return {key: _nest(space[key], stack) for key in sorted(space.spaces, key=str)}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, stack) for part in space.spaces)
    return stack.pop()
