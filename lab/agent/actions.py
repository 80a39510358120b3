"""Converting actions between the algorithm's form (choices from 0, or floats within ±1) and the environment's.

The algorithm's form is one (N, size) array: a column for each slot, and then one for each of a Box's dimensions.
"""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from lab.env.spaces import Batched, batch_leaves, choice_counts, is_action_space, nest_leaves, space_leaves, subspaces
from lab.util.errors import InputError

# Spaces often say "no bound" with their type's largest number, and integer ones have no other way.
_NO_BOUND = np.float64(2**31 - 1)


class DiscreteActions:
    """Discrete, MultiDiscrete and MultiBinary actions, as slots that each hold a choice counted from 0."""

    dtype, dimensions, bounded = np.int64, 0, np.zeros(0, bool)

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        self.space = space
        if isinstance(space, spaces.MultiBinary):
            choices, start = np.full(space.shape, 2), np.zeros(space.shape)
        else:
            choices = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            start = np.asarray(space.start)
        self.choices: list[int] = choices.ravel().tolist()
        self.start = start.ravel().astype(np.int64)
        self.size = len(self.choices)
        self.outputs = sum(self.choices)  # how many of a policy's first outputs `greedy` reads
        self._shape = (-1, *choices.shape)
        self._offset = bool(self.start.any())
        edges = np.cumsum([0, *self.choices]).tolist()
        self.slots = [slice(low, high) for low, high in pairwise(edges)]

    def to_env(self, action: np.ndarray) -> np.ndarray:
        shifted = action + self.start if self._offset else action
        return shifted.reshape(self._shape).astype(self.space.dtype, copy=False)

    def from_env(self, action: np.ndarray) -> np.ndarray:
        return action.reshape(-1, self.size).astype(np.int64) - self.start

    def best(self, scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """Return each slot's allowed choice with the highest score."""
        if mask is not None:
            scores = np.where(mask, scores[:, : mask.shape[1]], -np.inf)
        if self.size == 1:
            return scores[:, self.slots[0]].argmax(axis=1, keepdims=True)
        return np.stack([scores[:, slot].argmax(axis=1) for slot in self.slots], axis=1)

    def random(self, copies: int, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        return self.best(rng.random((copies, self.outputs)), mask)

    def greedy(self, outputs: Tensor, mask: Tensor | None, squashed: bool) -> Tensor:
        """Return the action that a policy's first outputs stand for: here, what `best` gives for them as scores."""
        scores = _first(outputs, self.outputs)
        scores = scores if mask is None else scores.masked_fill(~mask, -torch.inf)
        if self.size == 1:
            return scores.argmax(1, keepdim=True)
        return torch.stack([scores[:, slot].argmax(1) for slot in self.slots], 1)

    def to_env_tensors(self, action: Tensor) -> dict[str, Tensor]:
        """Return what `to_env` does, by the paths of `space_leaves`, in operations that can be exported."""
        return {"": _as_values_of(self.space, action.long() + torch.tensor(self.start))}


class BoxActions:
    """Box actions, flattened. With `rescale` the bounds are at ±1, but unbounded dimensions keep their units."""

    dtype = np.float32

    def __init__(self, space: spaces.Box, rescale: bool = True) -> None:
        self.space = space
        self.low, self.high = space.low.ravel(), space.high.ravel()
        self.bounded = (self.low > -_NO_BOUND) & (self.high < _NO_BOUND)
        low, high = np.where(self.bounded & rescale, self.low, -1.0), np.where(self.bounded & rescale, self.high, 1.0)
        self.centre = (high / 2 + low / 2).astype(np.float32)
        self.radius = (high / 2 - low / 2).astype(np.float32)
        self.size = self.dimensions = self.outputs = len(self.low)
        self.choices: list[int] = []
        self.whole_numbers = not np.issubdtype(space.dtype, np.floating)
        self._shape, self._off_centre = (-1, *space.shape), bool(self.centre.any())

    def to_env(self, action: np.ndarray) -> np.ndarray:
        scaled = action * self.radius + self.centre if self._off_centre else action * self.radius
        scaled = np.minimum(np.maximum(scaled, self.low), self.high)
        if self.whole_numbers:
            scaled = np.rint(scaled)
        if scaled.ndim == len(self._shape) == 2 and scaled.dtype == self.space.dtype:
            return scaled
        return scaled.reshape(self._shape).astype(self.space.dtype, copy=False)

    def from_env(self, action: np.ndarray) -> np.ndarray:
        radius = np.where(self.radius > 0, self.radius, 1.0)
        return ((action.reshape(-1, self.size) - self.centre) / radius).astype(np.float32)

    def random(self, copies: int, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        return 2 * rng.random((copies, self.size), dtype=np.float32) - 1

    def greedy(self, outputs: Tensor, mask: Tensor | None, squashed: bool) -> Tensor:
        action = _first(outputs, self.size)
        return action.tanh() if squashed else action

    def to_env_tensors(self, action: Tensor) -> dict[str, Tensor]:
        scaled = action * torch.tensor(self.radius) + torch.tensor(self.centre)
        exact = torch.float64 if self.space.dtype == np.float64 else torch.float32  # or a bound may round outwards
        low, high = (torch.tensor(bound).to(exact) for bound in (self.low, self.high))
        scaled = scaled.to(exact).maximum(low).minimum(high)
        return {"": _as_values_of(self.space, scaled.round() if self.whole_numbers else scaled)}


class NestedActions:
    """Dict and Tuple actions: every discrete part's slots, and then every Box's dimensions, by `space_leaves`.

    Beside a Box's dimensions, choices are held as floats.
    """

    def __init__(self, space: Space, rescale: bool = True) -> None:
        self.space = space
        self.parts = {path: _describe_leaf(leaf, rescale) for path, leaf in space_leaves(space).items()}
        ordered = dict(sorted(self.parts.items(), key=lambda item: not item[1].choices))
        edges = pairwise(accumulate((part.size for part in ordered.values()), initial=0))
        self.columns = {path: slice(*ends) for path, ends in zip(ordered, edges, strict=True)}
        self.choices = choice_counts(space)
        self.bounded = np.concatenate([part.bounded for part in self.parts.values()])
        self.dimensions = len(self.bounded)
        self.size, self.outputs = len(self.choices) + self.dimensions, sum(self.choices) + self.dimensions
        self.dtype = np.float32 if self.dimensions else np.int64
        # All the slots, and all the dimensions, in the algorithm's units.
        self.discrete = DiscreteActions(spaces.MultiDiscrete(self.choices)) if self.choices else None
        self._box = BoxActions(spaces.Box(-1, 1, (self.dimensions,))) if self.dimensions else None

    def to_env(self, action: np.ndarray) -> Batched:
        own = {path: action[:, self.columns[path]].astype(part.dtype) for path, part in self.parts.items()}
        return nest_leaves(self.space, [part.to_env(own[path]) for path, part in self.parts.items()])

    def from_env(self, action: Batched) -> np.ndarray:
        given = batch_leaves(self.space, action)
        return np.hstack([self.parts[path].from_env(given[path]) for path in self.columns], dtype=self.dtype)

    def random(self, copies: int, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        drawn = [group.random(copies, mask, rng) for group in (self.discrete, self._box) if group]
        return np.hstack(drawn, dtype=self.dtype)

    def greedy(self, outputs: Tensor, mask: Tensor | None, squashed: bool) -> Tensor:
        chosen = [] if self.discrete is None else [self.discrete.greedy(outputs, mask, squashed)]
        if self._box is None:
            return chosen[0]
        means = self._box.greedy(outputs[:, sum(self.choices) :], None, squashed)
        return torch.cat([*(each.float() for each in chosen), means], 1)

    def to_env_tensors(self, action: Tensor) -> dict[str, Tensor]:
        return {path: part.to_env_tensors(action[:, self.columns[path]])[""] for path, part in self.parts.items()}


Actions = DiscreteActions | BoxActions | NestedActions


def describe_actions(space: Space, rescale: bool = True) -> Actions:
    if not is_action_space(space):
        raise InputError(
            f"the action space is {space}; it must be Discrete, Box, MultiDiscrete or MultiBinary, "
            "or a Dict or Tuple of them"
        )
    _check_keys(space)
    return (NestedActions if isinstance(space, spaces.Dict | spaces.Tuple) else _describe_leaf)(space, rescale)


def _check_keys(space: Space) -> None:
    """A saved policy holds its spaces as JSON, and would give actions under other keys than the environment's."""
    for key, part in subspaces(space).items():
        if isinstance(space, spaces.Dict) and not isinstance(key, str):
            raise InputError(f"the keys of a Dict of actions must be strings, but {space} has the key {key!r}")
        _check_keys(part)


def _describe_leaf(space: Any, rescale: bool) -> DiscreteActions | BoxActions:
    return BoxActions(space, rescale) if isinstance(space, spaces.Box) else DiscreteActions(space)


def _first(outputs: Tensor, count: int) -> Tensor:
    """Evaluation asks at every step, and a slice takes microseconds."""
    return outputs[:, :count] if outputs.shape[1] > count else outputs


def _as_values_of(space: Space, flat: Tensor) -> Tensor:
    return flat.reshape(-1, *(space.shape or ())).to(torch.from_numpy(np.zeros(0, space.dtype)).dtype)
