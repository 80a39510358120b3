"""Sampling in proportion to priorities (Schaul et al., 2016)."""

import numpy as np

from lab.runtime.state import State


class Priorities:
    """A sum tree: node i is the sum of nodes 2i and 2i + 1, and place p is node `leaves` + p.

    Sums are always recomputed from the children, so rounding errors never build up.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.depth = max(1, (capacity - 1).bit_length())
        self.leaves = 1 << self.depth
        self.tree = np.zeros(2 * self.leaves)
        self.highest = 1.0
        self.known = 0  # how many steps have been given a priority

    def admit(self, added: int) -> None:
        """Give the steps that have come since the last call the highest priority so far."""
        if added > self.known:
            self.assign(np.arange(max(self.known, added - self.capacity), added) % self.capacity, self.highest)
            self.known = added

    def assign(self, places: np.ndarray, priorities: np.ndarray | float) -> None:
        nodes = places + self.leaves
        self.tree[nodes] = priorities
        self.highest = max(self.highest, float(np.max(priorities)))
        for _ in range(self.depth):
            nodes = nodes >> 1
            self.tree[nodes] = self.tree[2 * nodes] + self.tree[2 * nodes + 1]

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """Return the places at these fractions of the total priority; never an empty one."""
        mass = fractions * self.tree[1]
        nodes = np.ones(len(mass), dtype=np.int64)
        for _ in range(self.depth):
            left = self.tree[2 * nodes]
            go_right = (mass >= left) & (self.tree[2 * nodes + 1] > 0)
            mass = mass - left * go_right
            nodes = 2 * nodes + go_right
        return nodes - self.leaves

    def weights(self, places: np.ndarray, beta: float) -> np.ndarray:
        """Return importance weights, scaled so that the batch's largest is 1."""
        priorities = self.tree[places + self.leaves]
        return ((priorities.min() / priorities) ** beta).astype(np.float32)

    def state_dict(self) -> State:
        filled = self.tree[self.leaves : self.leaves + min(self.known, self.capacity)]
        return {"priorities": filled, "highest": self.highest, "known": self.known}

    def load_state_dict(self, state: State) -> None:
        self.tree[:] = 0
        if state["known"]:
            self.assign(np.arange(len(state["priorities"])), state["priorities"])
        self.highest, self.known = state["highest"], state["known"]
