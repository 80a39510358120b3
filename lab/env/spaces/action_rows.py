"""Between the collector and its environments, a batch of actions is one array with a row for each environment.

That is what pipes carry and checkpoints keep. A Dict or Tuple action's row is the bytes of its parts.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lab.env.spaces.leaves import NESTED_SPACES, Batched, batch_leaves, is_action_space, nest_leaves, space_leaves
from lab.util.errors import InputError


class PackedActions:
    """The rows of a Dict or Tuple action space."""

    def __init__(self, space: gym.Space) -> None:
        self._space = space
        leaves = space_leaves(space)
        self._record = np.dtype([(f"action/{path}", leaf.dtype, leaf.shape) for path, leaf in leaves.items()])
        self.row_space = spaces.Box(0, 255, (self._record.itemsize,), np.uint8)

    def pack(self, actions: Batched, count: int) -> np.ndarray:
        records = np.empty(count, self._record)
        try:
            for path, values in batch_leaves(self._space, actions).items():
                part = records[f"action/{path}"]
                part[:] = values.reshape(part.shape)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"the actions are not a batch of {count} from {self._space} ({error!r})") from error
        return records.view(np.uint8).reshape(count, -1)

    def parts(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return a new array for each part, by a name such as `action/arm/0`."""
        records = np.frombuffer(rows.tobytes(), self._record)
        return {name: records[name].copy() for name in self._record.names or ()}

    def unpack(self, rows: np.ndarray) -> list[Any]:
        batch = nest_leaves(self._space, self.parts(rows).values())
        return [one_action(self._space, batch, index) for index in range(len(rows))]


def is_packed(space: gym.Space) -> bool:
    return isinstance(space, NESTED_SPACES) and is_action_space(space)


def row_space(space: gym.Space) -> gym.Space:
    """Return a space that has the shape and the dtype of one row."""
    return PackedActions(space).row_space if is_packed(space) else space


def row_reader(space: gym.Space) -> Callable[[np.ndarray], Any]:
    """Return what turns rows into each environment's own action, which it is free to change."""
    if is_packed(space):
        return PackedActions(space).unpack
    if isinstance(space, spaces.Discrete):
        return np.ndarray.tolist
    return np.ndarray.copy


def one_action(space: gym.Space, batch: Batched, index: int) -> Any:
    """Return one action of a batch, as an environment takes it."""
    if isinstance(space, spaces.Dict):
        return {key: one_action(part, batch[key], index) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(one_action(part, values, index) for part, values in zip(space, batch, strict=True))
    return int(batch[index]) if isinstance(space, spaces.Discrete) else batch[index, ...]
