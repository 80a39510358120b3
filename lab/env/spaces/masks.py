"""Action masks, from whichever form an environment gives them in to one row of flags for each step."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from lab.env.errors import SubEnvError
from lab.env.spaces.leaves import choice_counts, space_leaves, subspaces

MASK_KEY = "action_mask"


def observes_mask(observation_space: gym.Space, action_space: gym.Space) -> bool:
    """Tell whether each observation has a mask for these actions, under the key `action_mask`."""
    part = observation_space.get(MASK_KEY) if isinstance(observation_space, gym.spaces.Dict) else None
    counts = choice_counts(action_space)
    if part is None or not counts:
        return False
    size = sum(math.prod(leaf.shape or ()) for leaf in space_leaves(part).values())
    return size == sum(counts) or (isinstance(action_space, gym.spaces.MultiBinary) and size == len(counts))


class MaskReader:
    """Reads masks as a flag for every choice of every slot, slot after slot."""

    def __init__(self, action_space: gym.Space) -> None:
        counts = choice_counts(action_space)
        self.width = sum(counts)
        self._slot_starts = np.cumsum([0, *counts[:-1]])
        self._binary = isinstance(action_space, gym.spaces.MultiBinary)
        self._parts = {key: MaskReader(part) for key, part in subspaces(action_space).items()}

    def read_from(self, index: int, info: dict[str, Any], final: bool) -> np.ndarray:
        try:
            return self.read(info, final)
        except ValueError as error:
            raise SubEnvError(index, f"gave an action_mask that {error}") from None

    def read_batch(
        self, column: tuple[np.ndarray, np.ndarray] | None, infos: Iterable[dict[str, Any]], final: np.ndarray
    ) -> np.ndarray:
        """Return a row for each info. `column` is all their masks in one array, and flags for those that are given."""
        if column is not None and not column[1].any():
            return np.ones((len(final), self.width), bool)
        if column is not None and column[0].size == len(final) * self.width:
            rows = column[0].reshape(len(final), -1) != 0
            empty = ~np.logical_or.reduceat(rows, self._slot_starts, axis=1).all(axis=1)
            if not (empty & column[1] & ~final).any():
                return rows | (empty | ~column[1])[:, None]
        return np.array([self.read_from(index, info, final[index]) for index, info in enumerate(infos)])

    def read(self, info: dict[str, Any], final: bool) -> np.ndarray:
        """Return the row for one `info`, or raise ValueError. No action follows a final one, so it may be empty."""
        given = info.get(MASK_KEY)
        if given is None:
            return np.ones(self.width, bool)
        if self._parts and (by_part := self._by_part(given)) is not None:
            return self._read_parts(by_part, final)
        if isinstance(given, list | tuple):
            given = np.concatenate([np.ravel(slot) for slot in given] or [np.zeros(0)])
        given = np.ravel(given)
        if self._binary and 2 * given.size == self.width:  # Gymnasium's form: 0 and 1 fix a switch, 2 leaves it free
            given = np.stack([given != 1, given != 0], axis=1).ravel()
        if given.size != self.width:
            raise ValueError(f"has {given.size} entries, but the action space has {self.width} choices")
        row = given != 0
        if np.logical_or.reduceat(row, self._slot_starts).all():
            return row
        if final:
            return np.ones(self.width, bool)
        raise ValueError("is empty: it allows no action, though the episode has not ended")

    def _by_part(self, given: Any) -> Mapping[Any, Any] | None:
        """Return a mask that nests as a Dict or Tuple does by its keys or positions, and None for a flat one."""
        if isinstance(given, list | tuple) and list(self._parts) == list(range(len(given))):
            return None if all(map(np.isscalar, given)) else dict(enumerate(given))
        return given if isinstance(given, Mapping) else None

    def _read_parts(self, given: Mapping[Any, Any], final: bool) -> np.ndarray:
        if unknown := [key for key in given if key not in self._parts]:
            raise ValueError(f"has the parts {unknown}, but the action space's are {list(self._parts)}")
        rows = [np.zeros(0, bool)]
        for key, part in self._parts.items():
            try:
                rows.append(part.read({MASK_KEY: given.get(key)}, final))
            except ValueError as error:
                raise ValueError(f"has a part {key!r} that {error}") from None
        return np.concatenate(rows)
