"""What an evaluation asks of a policy."""

from typing import Protocol

import numpy as np

from lab.env.spaces import Batched


class Actor(Protocol):
    def act_batch(self, observation: Batched, mask: np.ndarray | None, starts: np.ndarray) -> Batched:
        """Return an action for each environment, in its own units. `starts` flags those that begin an episode."""
