"""A running mean and variance (Welford, 1962)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(slots=True)
class RunningMoments:
    """Of floats, or of each element of float64 arrays. The variance is `squares / count`."""

    count: int = 0
    mean: Any = 0.0
    squares: Any = 0.0  # summed squared deviations from the mean

    def add_each(self, samples: Iterable[Any]) -> None:
        """For a few floats or a single array, this is quicker than `add_batch`."""
        count, mean, squares = self.count, self.mean, self.squares
        for sample in samples:
            count += 1
            deviation = sample - mean
            mean += deviation / count
            squares += deviation * (sample - mean)
        self.count, self.mean, self.squares = count, mean, squares

    def add_batch(self, samples: np.ndarray) -> None:
        self.count += len(samples)
        deviations = samples - self.mean
        self.mean += np.add.reduce(deviations) / self.count
        self.squares += np.add.reduce(deviations * (samples - self.mean))
