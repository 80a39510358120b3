"""Action masks, from `info["action_mask"]` to one row of flags for each copy."""

from typing import Any

import gymnasium as gym
import numpy as np

from lab.env.spaces import choice_counts

MASK_KEY = "action_mask"


class MaskReader:
    """Reads masks as a flag for every choice of every slot, slot after slot."""

    def __init__(self, action_space: gym.Space) -> None:
        counts = choice_counts(action_space)
        self.width = sum(counts)
        self._slot_starts = np.cumsum([0, *counts[:-1]])
        self._binary = isinstance(action_space, gym.spaces.MultiBinary)

    def read(self, info: dict[str, Any], final: bool) -> np.ndarray:
        """Return the row for one `info`, or raise ValueError. No action follows a final one, so it may be empty."""
        given = info.get(MASK_KEY)
        if given is None:
            return np.ones(self.width, bool)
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
