"""Gymnasium spaces: in Minari's JSON form, as fields, and inferred from data that came without them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lab.experience.episode import Episode
from lab.experience.schema import Field
from lab.util.errors import InputError
from lab.util.trees import MAX_DEPTH, Tree, map_tree

MAX_ELEMENTS = 2**24  # of one Box: its bounds are held in full
_NEARLY_ONE = 0.9  # samples from the usual range of actions, [-1, 1], fall just short of its ends


def space_to_json(space: Space, compact: bool = False) -> dict[str, Any]:
    """Describe a space as Minari does. `compact` gives one number for a bound that is the same everywhere."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "subspaces": {key: space_to_json(part, compact) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "subspaces": [space_to_json(part, compact) for part in space]}
    if isinstance(space, spaces.Box):
        low, high = (_bound_to_json(bound, compact) for bound in (space.low, space.high))
        return {"type": "Box", "dtype": str(space.dtype), "shape": list(space.shape), "low": low, "high": high}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "dtype": str(space.dtype), "start": int(space.start), "n": int(space.n)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "dtype": str(space.dtype), "nvec": sizes, "start": start}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Text):
        lengths = {"max_length": space.max_length, "min_length": space.min_length}
        return {"type": "Text", **lengths, "charset": space.characters}
    raise InputError(f"a {type(space).__name__} space cannot be stored; its values need a fixed shape")


def _bound_to_json(bound: np.ndarray, compact: bool) -> Any:
    return (bound.flat[0] if compact and bound.size and (bound == bound.flat[0]).all() else bound).tolist()


def space_from_json(data: Mapping[str, Any]) -> Space:
    """The inverse of `space_to_json`. Raises ValueError for anything that describes no space."""
    try:
        return _build_space(data, MAX_DEPTH)
    except (AssertionError, AttributeError, KeyError, OverflowError, TypeError) as error:
        raise ValueError(f"not a description of a space ({type(error).__name__}: {error})") from None


def _build_space(data: Mapping[str, Any], depth: int) -> Space:
    if depth == 0:
        raise ValueError(f"a space is nested more than {MAX_DEPTH} deep")
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, _build_space(part, depth - 1)) for key, part in data["subspaces"].items()])
        case "Tuple":
            return spaces.Tuple(_build_space(part, depth - 1) for part in data["subspaces"])
        case "Box":
            return box(Field(tuple(data["shape"]), data["dtype"]), data["low"], data["high"])
        case "Discrete":
            return discrete(data["n"], data.get("start", 0), data.get("dtype", "int64"))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], dtype=data["dtype"], start=data.get("start"))
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Text":
            return spaces.Text(data["max_length"], min_length=data["min_length"], charset=data["charset"])
    raise ValueError(f"{data['type']!r} is not a known kind of space")


def box(field: Field, low: Any = None, high: Any = None) -> spaces.Box:
    """A Box whose bounds broadcast to the field's shape. Without bounds it is as wide as the dtype."""
    if math.prod(int(side) for side in field.shape) > MAX_ELEMENTS:
        raise InputError(f"a space of shape {field.shape} has more than {MAX_ELEMENTS} elements")
    dtype = np.dtype(field.dtype)
    if low is None:
        whole = np.iinfo(dtype) if dtype.kind in "iu" else None
        low, high = (whole.min, whole.max) if whole else (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    low, high = (np.broadcast_to(np.asarray(bound, dtype), field.shape).copy() for bound in (low, high))
    return spaces.Box(low, high, field.shape, dtype.type)


def discrete(n: int, start: int, dtype: str) -> spaces.Discrete:
    space: spaces.Discrete = spaces.Discrete(n, start=start)
    space.dtype = np.dtype(dtype)  # older Gymnasium takes no dtype argument
    return space


def map_space(function: Callable[[Space], Any], space: Space) -> Tree:
    """Apply a function to the spaces within Dict and Tuple ones. The results nest as the space does."""
    if isinstance(space, spaces.Dict):
        return {key: map_space(function, part) for key, part in space.items()}
    return tuple(map_space(function, part) for part in space) if isinstance(space, spaces.Tuple) else function(space)


def space_fields(space: Space) -> Tree:
    """The fields of a space's values, nested as the space is."""
    return map_space(_field, space)


def _field(space: Space) -> Field:
    if isinstance(space, spaces.Text):
        return Field((), "str")
    if space.shape is None or space.dtype is None:
        raise InputError(f"a {type(space).__name__} space cannot be stored; its values need a fixed shape")
    return Field(tuple(int(side) for side in space.shape), np.dtype(space.dtype).name)


def combine_spaces(tree: Tree) -> Space:
    """One space from a tree of them."""
    if isinstance(tree, dict):
        return spaces.Dict([(key, combine_spaces(part)) for key, part in tree.items()])
    return spaces.Tuple(map(combine_spaces, tree)) if isinstance(tree, tuple) else tree


def widest_space(fields: Tree) -> Space:
    """The space of everything that the fields can hold."""
    return combine_spaces(map_tree(_widest_leaf, fields))


def _widest_leaf(field: Field) -> Space:
    return spaces.Text(2**16, min_length=0) if field.dtype == "str" else box(field)


def with_flat_choices(episode: Episode, action_space: Space | None) -> Episode:
    """Some files keep a Discrete space's choices as a column, of shape (T, 1). Give those the space's own shape."""
    if isinstance(action_space, spaces.Discrete) and getattr(episode.actions, "shape", ())[1:] == (1,):
        return replace(episode, actions=episode.actions[:, 0])
    return episode


def infer_action_space(fields: Tree, actions: Iterable[Tree]) -> Space:
    """Integers are choices up to the largest seen. Floats span the least to the greatest seen, in each dimension."""
    ranges = map_tree(lambda field: np.zeros((0, *field.shape), field.dtype), fields)
    for columns in actions:
        ranges = map_tree(_widened, ranges, columns)
    space = combine_spaces(map_tree(_action_leaf, fields, ranges))
    if isinstance(space, spaces.MultiDiscrete) and space.shape == (1,):  # a column of single choices
        return discrete(space.nvec.item(), space.start.item(), fields.dtype)
    return space


def _widened(bounds: np.ndarray, column: np.ndarray) -> np.ndarray:
    """The least and the greatest value of both. NaN stands for no finite value."""
    if column.dtype.kind not in "iuf":
        return bounds
    values = np.concatenate([bounds, column])
    if values.dtype.kind == "f":
        values[np.isinf(values)] = np.nan
    return np.stack([np.fmin.reduce(values), np.fmax.reduce(values)])


def _action_leaf(field: Field, bounds: np.ndarray) -> Space:
    if not len(bounds):
        return _widest_leaf(field)
    if bounds.dtype.kind == "f":
        low, high = bounds = np.nan_to_num(bounds)
        usual = (low < -_NEARLY_ONE) & (high > _NEARLY_ONE) & (abs(bounds) <= 1).all(axis=0)
        return box(field, np.where(usual, -1, low), np.where(usual, 1, high))
    low, high = np.stack([np.minimum(bounds[0], 0), np.maximum(bounds[1], 0)]).astype(object)
    if np.max(high - low, initial=0) >= np.iinfo(bounds.dtype).max:
        return _widest_leaf(field)
    if not field.shape:
        return discrete(high - low + 1, low, field.dtype)
    return spaces.MultiDiscrete(high - low + 1, dtype=bounds.dtype.type, start=low)
