"""Whole rows of true steps, from a batched environment that spends a step on each reset."""

import numpy as np

from lab.agent.records import Transition, map_arrays
from lab.runtime.state import State

_LEAST_ROOM = 8


class Backlog:
    """A queue of true steps for each member. An algorithm gets one step of every member as soon as each has one.

    So algorithms and memories know nothing of reset rows: each member's steps reach them in order, only later.
    """

    def __init__(self, num_envs: int) -> None:
        self._members = np.arange(num_envs)
        self._lengths = np.zeros(num_envs, np.int64)
        self._front = 0
        self._ring: Transition | None = None  # of (room, N, ...) arrays

    def __len__(self) -> int:
        return int(self._lengths.sum())

    def exchange(self, transition: Transition, idle: np.ndarray | None) -> Transition | None:
        """Queue all rows but the `idle` ones, and return each member's oldest step, if they all have one."""
        if idle is None and not self._lengths.any():
            return transition
        ring = self._with_room(transition)
        back = (self._front + self._lengths) % len(ring.reward)  # where a reset row is overwritten by the next step
        map_arrays(lambda queue, rows: queue.__setitem__((back, self._members), rows), ring, transition)
        self._lengths += True if idle is None else ~idle
        if not self._lengths.all():
            return None
        front, self._front = self._front, (self._front + 1) % len(ring.reward)
        self._lengths -= 1
        return map_arrays(lambda queue: queue[front].copy(), ring)

    def clear(self) -> None:
        self._lengths[:] = 0

    def state_dict(self) -> State:
        return {"lengths": self._lengths.copy(), "front": self._front, "ring": self._ring and self._ring._asdict()}

    def load_state_dict(self, state: State) -> None:
        self._lengths, self._front = state["lengths"].copy(), state["front"]
        self._ring = state["ring"] and map_arrays(np.copy, Transition(**state["ring"]))

    def _with_room(self, like: Transition) -> Transition:
        ring = self._ring or map_arrays(lambda rows: np.zeros((_LEAST_ROOM, *rows.shape), rows.dtype), like)
        if self._lengths.max() == len(ring.reward):
            ring = map_arrays(lambda queue: np.concatenate([np.roll(queue, -self._front, 0), queue]), ring)
            self._front = 0
        self._ring = ring
        return ring
