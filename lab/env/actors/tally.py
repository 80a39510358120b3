"""Counting the actions that a policy takes."""

from collections import defaultdict

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lab.env.actors.protocol import Actor
from lab.env.spaces import Batched, batch_leaves, space_leaves

MOST_BATCHES = 20_000
MOST_SLOTS = 32  # the numbers of an action that are counted
MOST_CHOICES = 20  # beyond which they are put in ranges, as a Box's values are
RANGES = 10
NO_CHANGE = 1e-3  # of a Box's width


class ActionTally:
    """An actor that lets another choose, and keeps its choices."""

    def __init__(self, actor: Actor, space: gym.Space) -> None:
        self._actor, self._space = actor, space
        self._batches: list[Batched] = []

    def act_batch(self, observation: Batched, mask: np.ndarray | None, starts: np.ndarray) -> Batched:
        action = self._actor.act_batch(observation, mask, starts)
        if len(self._batches) < MOST_BATCHES:
            self._batches.append(action)
        return action

    def counts(self) -> dict[str, dict[str, int]]:
        """For each number of the action, how often it had each value or lay in each range."""
        parts = defaultdict(list)
        for batch in self._batches:
            for path, values in batch_leaves(self._space, batch).items():
                parts[path].append(values.reshape(len(values), -1))
        counts: dict[str, dict[str, int]] = {}
        for path, batches in parts.items():
            leaf, columns = space_leaves(self._space)[path], np.concatenate(batches).T
            for index, column in enumerate(columns[: MOST_SLOTS - len(counts)]):
                name = f"action/{path}".removesuffix("/") + (f"[{index}]" if len(columns) > 1 else "")
                counts[name] = _count(column, _tolerance(leaf, index))
        return counts


def _tolerance(space: gym.Space, index: int) -> float:
    if not isinstance(space, spaces.Box):
        return 0.0
    width = float(space.high.flat[index]) - float(space.low.flat[index])
    return NO_CHANGE * (width if np.isfinite(width) else 1.0)


def _count(column: np.ndarray, tolerance: float) -> dict[str, int]:
    values, counts = np.unique(column, return_counts=True)
    if column.dtype.kind != "f" and len(values) <= MOST_CHOICES:
        return {str(int(value)): int(count) for value, count in zip(values, counts, strict=True)}
    if values[-1] - values[0] <= tolerance:
        return {f"{column.mean():.3g}": len(column)}
    counts, edges = np.histogram(column.astype(np.float64), RANGES)
    digits = max(1 - int(np.floor(np.log10(edges[1] - edges[0]))), 0)
    return {f"{edges[at]:.{digits}f} to {edges[at + 1]:.{digits}f}": int(counts[at]) for at in range(RANGES)}
