"""The size of the discounted returns in a replay, for critics whose values must fit a fixed range."""

import math
from dataclasses import astuple

import numpy as np

from lab.agent.memory.replay import Replay
from lab.maths.moments import RunningMoments
from lab.runtime.state import State


class ReturnScale:
    """Measures each environment's discounted sum of its episode's rewards so far, at every step of a replay.

    Rewards are divided by this as they are sampled, so that old and new steps share one unit.
    """

    def __init__(self, replay: Replay, limit: float) -> None:
        self.replay, self.limit = replay, limit
        self._returns = [0.0] * replay.num_envs
        self._moments = RunningMoments()
        self._largest = 0.0
        self._measured = 0  # steps

    def measure(self) -> float:
        """Take in the steps added since the last call, and return the sums' standard deviation.

        It is raised where any sum would otherwise exceed `limit` (Lee et al., 2025), as it would with rare rewards.
        """
        ring, returns, gamma = self.replay.ring, self._returns, self.replay.gamma
        for step in range(max(self._measured, ring.added - ring.capacity), ring.added):
            index, env = step % ring.capacity, step % len(returns)
            earlier = 0.0 if ring.arrays["starts"][index] else gamma * returns[env]
            returns[env] = earlier + float(ring.arrays["reward"][index])
            self._moments.add_each((returns[env],))
            self._largest = max(self._largest, abs(returns[env]))
        self._measured = ring.added
        std = math.sqrt(self._moments.squares / max(self._moments.count, 1))
        return max(std, self._largest / self.limit) or 1.0

    def misses_most(self) -> bool:
        """Whether time limits come so soon that the sums leave out over half of a value, which goes on past them."""
        steps, arrays = len(self.replay), self.replay.ring.arrays
        starts, terminals = (np.count_nonzero(arrays[key][:steps]) for key in ("starts", "terminal"))
        cuts = starts - terminals - self.replay.num_envs
        return bool(cuts > 0 and self.replay.gamma ** (steps / cuts) > 0.5)

    def state_dict(self) -> State:
        sizes = {"moments": list(astuple(self._moments)), "largest": self._largest}
        return sizes | {"returns": list(self._returns), "measured": self._measured}

    def load_state_dict(self, state: State) -> None:
        self._returns, self._measured = list(state["returns"]), state["measured"]
        self._moments, self._largest = RunningMoments(*state["moments"]), state["largest"]
