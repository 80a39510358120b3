"""Acting at random."""

from collections import Counter
from typing import Any

import gymnasium as gym
import numpy as np

from lab.env.spaces import Batched, choice_counts
from lab.util.seeding import derive_seed


class RandomActor:
    """Chooses evenly among the allowed actions, and from a standard normal along a Box's unbounded axes."""

    def __init__(self, action_space: gym.Space, seed: int) -> None:
        self._space: Any = action_space
        self._counts = choice_counts(action_space)
        self._seed = seed
        self._generators: dict[int, np.random.Generator] = {}
        self._episodes: Counter[int] = Counter()

    def act_batch(self, observation: Batched, mask: np.ndarray | None, starts: np.ndarray) -> np.ndarray:
        actions = np.empty((len(starts), *self._space.shape), self._space.dtype)
        for index, start in enumerate(starts.tolist()):
            if start or index not in self._generators:
                # Episodes are numbered as in `run_episodes`, so their actions do not depend on `num_envs`.
                episode = self._episodes[index] * len(starts) + index
                self._episodes[index] += 1
                self._generators[index] = np.random.default_rng(derive_seed(self._seed, "random actions", episode))
            actions[index] = self._draw(self._generators[index], None if mask is None else mask[index])
        return actions

    def _draw(self, generator: np.random.Generator, mask: np.ndarray | None) -> np.ndarray:
        space = self._space
        if not self._counts:
            return self._draw_box(generator)
        if mask is None:
            choices = [generator.integers(count) for count in self._counts]
        else:
            choices = [
                generator.choice(np.flatnonzero(slot))
                for slot in np.split(mask, np.cumsum(self._counts[:-1], dtype=int))
            ]
        return np.array(choices).reshape(space.shape) + getattr(space, "start", 0)

    def _draw_box(self, generator: np.random.Generator) -> np.ndarray:
        space = self._space
        if space.dtype.kind != "f":
            return generator.integers(space.low, space.high, endpoint=True, dtype=space.dtype)
        share = generator.random(space.shape)
        bounded = space.bounded_below & space.bounded_above
        if bounded.all():
            return space.low * (1 - share) + space.high * share
        within = np.where(bounded, space.low, 0) * (1 - share) + np.where(bounded, space.high, 0) * share
        return np.where(bounded, within, generator.standard_normal(space.shape)).clip(space.low, space.high)
