"""Sampling in proportion to priorities (Schaul et al., 2016)."""

from functools import partial
from typing import Any

import numpy as np
import torch

from lab.agent.records import padded_rows
from lab.engine import Captured, Engine
from lab.runtime.state import State

_MOST_REPLAYED = 1024  # indices in one call


class Priorities:
    """A sum tree: node i is the sum of nodes 2i and 2i + 1, and index j is node `leaves` + j.

    Sums are always recomputed from the children, so rounding errors never build up.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.depth = max(1, (capacity - 1).bit_length())
        self.leaves = 1 << self.depth
        self.tree = np.zeros(2 * self.leaves)
        self.highest = 1.0
        self.known = 0  # how many steps have been given a priority
        self._replayed: list[Captured] = []

    def __getstate__(self) -> dict[str, Any]:
        """A copy has a tree of its own, which the recordings know nothing of."""
        return vars(self) | {"_replayed": []}

    def admit(self, added: int) -> None:
        """Give the steps that have come since the last call the highest priority so far."""
        if added > self.known:
            self.assign(np.arange(max(self.known, added - self.capacity), added) % self.capacity, self.highest)
            self.known = added

    def capture(self, engine: Engine) -> None:
        """Walk the tree in replays, which give the same bits as NumPy does, several times faster."""
        tree = torch.from_numpy(self.tree)
        self._replayed = [engine.capture(partial(walk, tree), optional=True) for walk in (_descend, _ascend)]

    def assign(self, indices: np.ndarray, priorities: np.ndarray | float) -> None:
        self.highest = max(self.highest, float(np.max(priorities)))
        self.tree[indices + self.leaves] = priorities
        if self._replayed and len(indices) <= _MOST_REPLAYED:
            self._replayed[1].arrays(self._ancestors(indices[padded_rows(len(indices))]))
        else:
            _ascend(self.tree, self._ancestors(indices))

    def _ancestors(self, indices: np.ndarray) -> np.ndarray:
        return (indices + self.leaves) >> np.arange(1, self.depth + 1)[:, None]

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """Return the indices at these fractions of the total priority; never an empty one."""
        descend = self._replayed[0].arrays if self._replayed else partial(_descend, self.tree)
        return descend(fractions, np.ones(len(fractions), dtype=np.int64)) - self.leaves

    def weights(self, indices: np.ndarray, beta: float) -> np.ndarray:
        """Return importance weights, scaled so that the batch's largest is 1."""
        priorities = self.tree[indices + self.leaves]
        return ((priorities.min() / priorities) ** beta).astype(np.float32)

    def state_dict(self) -> State:
        filled = self.tree[self.leaves : self.leaves + min(self.known, self.capacity)]
        return {"priorities": filled, "highest": self.highest, "known": self.known}

    def load_state_dict(self, state: State) -> None:
        self.tree[:] = 0
        if state["known"]:
            self.assign(np.arange(len(state["priorities"])), state["priorities"])
        self.highest, self.known = state["highest"], state["known"]


def _descend(tree: Any, fractions: Any, nodes: Any) -> Any:
    """Works on arrays and on tensors, as `_ascend` does."""
    mass = fractions * tree[1]
    for _ in range(len(tree).bit_length() - 2):
        left = tree[2 * nodes]
        go_right = (mass >= left) & (tree[2 * nodes + 1] > 0)
        mass = mass - left * go_right
        nodes = 2 * nodes + go_right
    return nodes


def _ascend(tree: Any, ancestors: Any) -> None:
    for nodes in ancestors:
        tree[nodes] = tree[2 * nodes] + tree[2 * nodes + 1]
