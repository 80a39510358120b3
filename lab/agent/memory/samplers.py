"""Which of a replay's steps are learnt from, and how much each counts."""

from typing import Any

import numpy as np
from torch import Tensor

from lab.agent.memory.own import Extensible
from lab.agent.memory.priorities import Priorities
from lab.agent.memory.storage import Batch, Storage
from lab.runtime.state import State


class Sampler(Extensible):
    """Every step is equally likely. A subclass overrides any of the first four methods."""

    _managed = ("storage", "priorities")
    _saves_attributes = True

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def choose(self, fractions: np.ndarray) -> np.ndarray:
        """Return the indices of a batch, given a uniform random number in [0, 1) for each sample."""
        return (fractions * len(self.storage)).astype(np.int64)

    def weights(self, indices: np.ndarray, frame: int) -> np.ndarray | None:
        """Return float32 importance weights, or None if all are 1."""
        return None

    def rewrite(self, batch: Batch[np.ndarray], indices: np.ndarray, rng: np.random.Generator) -> Batch[np.ndarray]:
        """Return the batch as it is to be learnt from. Its arrays are copies."""
        return batch

    def update(self, indices: np.ndarray, errors: Tensor) -> None:
        """Take note of each sample's error."""

    def state_dict(self) -> State:
        return self._own_state()

    def load_state_dict(self, state: State) -> None:
        self._load_own_state(state)

    def _given(self) -> dict[str, Any]:
        ring = self.storage.ring
        shared = {"ring": ring, "arrays": ring.arrays, "observations": self.storage.observations} | ring.arrays
        return super()._given() | {f"@storage.{name}": each for name, each in shared.items()}


class PrioritisedSampler(Sampler):
    """A step is as likely as its last error was large (Schaul et al., 2016). The replay saves `priorities`."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self.priorities = Priorities(storage.capacity)

    def choose(self, fractions: np.ndarray) -> np.ndarray:
        self.priorities.admit(self.storage.ring.added)
        return self.priorities.find(fractions)

    def weights(self, indices: np.ndarray, frame: int) -> np.ndarray | None:
        return self.priorities.weights(indices, self.storage.config.beta_spec.at(frame))

    def update(self, indices: np.ndarray, errors: Tensor) -> None:
        config, size = self.storage.config, np.abs(errors.numpy(force=True), dtype=np.float64)
        self.priorities.assign(indices, (size + config.epsilon) ** config.alpha)


def only_chooses(sampler: Sampler) -> bool:
    """Say whether it leaves batches as they are stored, and has no use for errors."""
    kind = type(sampler)
    return kind.weights is Sampler.weights and kind.rewrite is Sampler.rewrite and kind.update is Sampler.update
