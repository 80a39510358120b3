"""Acting at random."""

from collections import Counter
from itertools import accumulate, pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from lab.env.spaces import Batched, choice_counts, nest_leaves, space_leaves
from lab.util.seeding import derive_seed


class RandomActor:
    """Chooses evenly among the allowed actions, and from a standard normal along a Box's unbounded axes."""

    def __init__(self, action_space: gym.Space, seed: int) -> None:
        self._space, self._seed = action_space, seed
        self._parts: list[Any] = list(space_leaves(action_space).values())
        self._counts = [choice_counts(part) for part in self._parts]
        self._flags = [slice(*ends) for ends in pairwise(accumulate(map(sum, self._counts), initial=0))]
        self._generators: dict[int, np.random.Generator] = {}
        self._episodes: Counter[int] = Counter()

    def act_batch(self, observation: Batched, mask: np.ndarray | None, starts: np.ndarray) -> Batched:
        actions = [np.empty((len(starts), *part.shape), part.dtype) for part in self._parts]
        for index, start in enumerate(starts.tolist()):
            if start or index not in self._generators:
                # Episodes are numbered as in `run_episodes`, so their actions do not depend on `num_envs`.
                episode = self._episodes[index] * len(starts) + index
                self._episodes[index] += 1
                self._generators[index] = np.random.default_rng(derive_seed(self._seed, "random actions", episode))
            generator = self._generators[index]
            for column, part, counts, flags in zip(actions, self._parts, self._counts, self._flags, strict=True):
                allowed = None if mask is None else mask[index, flags]
                column[index] = (
                    _draw_choices(part, counts, generator, allowed) if counts else _draw_box(part, generator)
                )
        return nest_leaves(self._space, actions)


def _draw_choices(space: Any, counts: list[int], generator: np.random.Generator, mask: np.ndarray | None) -> np.ndarray:
    if mask is None:
        choices = [generator.integers(count) for count in counts]
    else:
        choices = [generator.choice(np.flatnonzero(slot)) for slot in np.split(mask, np.cumsum(counts[:-1], dtype=int))]
    return np.array(choices).reshape(space.shape) + getattr(space, "start", 0)


def _draw_box(space: Any, generator: np.random.Generator) -> np.ndarray:
    if space.dtype.kind != "f":
        return generator.integers(space.low, space.high, endpoint=True, dtype=space.dtype)
    share = generator.random(space.shape)
    bounded = space.bounded_below & space.bounded_above
    if bounded.all():
        return space.low * (1 - share) + space.high * share
    within = np.where(bounded, space.low, 0) * (1 - share) + np.where(bounded, space.high, 0) * share
    return np.where(bounded, within, generator.standard_normal(space.shape)).clip(space.low, space.high)
