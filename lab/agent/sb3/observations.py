"""What an imported policy's network sees."""

from functools import cached_property
from typing import Any

import numpy as np

from lab.agent.observations import Observations
from lab.agent.records import VECTOR, Features
from lab.env.normalisers import EPSILON
from lab.env.spaces import batch_leaves


class ImportedObservations(Observations):
    """As `VecNormalize` and `VecFrameStack` give them: standardised in float64, and then stacked behind zeros.

    In float32, the rounding of a feature that hardly varies would be magnified enough to show in the actions.
    """

    def encode(self, batch: Any) -> Features:
        if self.normaliser is None:
            return super().encode(batch)
        (mean, std), clip, parts = self._moments, self.normaliser.clip, batch_leaves(self.space, batch)
        flat = np.hstack([parts[path].reshape(len(parts[path]), -1) for path in self.vectors])
        return {VECTOR: ((flat - mean) / std).clip(-clip, clip).astype(np.float32)}

    def normalise(self, raw: Features) -> Features:
        """Only an export's tensors have not come through `encode`."""
        return raw if self.normaliser and isinstance(raw[VECTOR], np.ndarray) else super().normalise(raw)

    def _padded(self, first: np.ndarray) -> np.ndarray:
        return np.concatenate([*[np.zeros_like(first)] * (self.history - 1), first], axis=1)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.normaliser is not None
        saved = self.normaliser.state_dict()
        return saved["mean"], np.sqrt(saved["squares"] / saved["count"] + EPSILON)
