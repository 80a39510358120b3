"""Uniformly random actions: the baseline, and a source of exploratory data."""

from typing import Any

import numpy as np
from gymnasium import spaces

from lab.agent.algorithms.base import EVERY_ACTION_SPACE, Algorithm
from lab.agent.records import Choice, Features, Transition


class Random(Algorithm):
    action_spaces = (*EVERY_ACTION_SPACE, spaces.Dict, spaces.Tuple)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        return Choice(self.setup.actions.random(self.setup.num_envs, mask, self.rng))

    def observe(self, transition: Transition) -> bool:
        return False

    def update(self) -> dict[str, Any]:
        return {}
