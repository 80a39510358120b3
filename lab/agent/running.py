"""Running measures of the scale of value targets and advantages."""

import math

import numpy as np

from lab.runtime.state import State


class RunningSpread:
    """The running standard deviation. Checkpoints hold these sums, and `RunningMoments` would round differently."""

    def __init__(self) -> None:
        self.sums = np.zeros(3)  # of 1, x and x²

    def update(self, values: np.ndarray) -> None:
        self.sums += len(values), values.sum(dtype=np.float64), np.square(values, dtype=np.float64).sum()

    @property
    def std(self) -> float:
        count, total, squares = self.sums.tolist()
        return math.sqrt(max(0.0, squares / count - (total / count) ** 2)) if count else 0.0

    def state_dict(self) -> State:
        return {"sums": self.sums}

    def load_state_dict(self, state: State) -> None:
        self.sums = state["sums"].copy()


def follow_range(current: float | None, values: np.ndarray, decay: float = 0.99) -> float:
    """Return a moving average of the distance from the 5th to the 95th percentile (Hafner et al., 2023)."""
    low, high = np.percentile(values, [5, 95]).tolist()
    return high - low if current is None else decay * current + (1 - decay) * (high - low)
