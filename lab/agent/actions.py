"""Converting actions between the algorithm's form (choices from 0, or floats within ±1) and the environment's."""

from itertools import pairwise

import numpy as np
from gymnasium import Space, spaces

from lab.util.errors import InputError

# Spaces often say "no bound" with their type's largest number, and integer ones have no other way.
_NO_BOUND = np.float64(2**31 - 1)


class DiscreteActions:
    """Discrete, MultiDiscrete and MultiBinary actions, as slots that each hold a choice counted from 0."""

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
        return self.best(rng.random((copies, sum(self.choices))), mask)


class BoxActions:
    """Box actions, flattened, with the bounds at ±1. Unbounded dimensions keep the environment's units."""

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self.low, self.high = space.low.ravel(), space.high.ravel()
        self.bounded = (self.low > -_NO_BOUND) & (self.high < _NO_BOUND)
        low, high = np.where(self.bounded, self.low, -1.0), np.where(self.bounded, self.high, 1.0)
        self.centre = (high / 2 + low / 2).astype(np.float32)
        self.radius = (high / 2 - low / 2).astype(np.float32)
        self.size = len(self.low)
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


Actions = DiscreteActions | BoxActions


def describe_actions(space: Space) -> Actions:
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return DiscreteActions(space)
    raise InputError(f"the action space is {space}; it must be Discrete, Box, MultiDiscrete or MultiBinary")
