"""What the three families have in common on the Python side."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from lab.agent.algorithms.base import Algorithm
from lab.agent.fused.core.network import Network
from lab.agent.fused.core.structs import FlagMatrix, Matrix
from lab.agent.fused.coverage import chain_of
from lab.agent.fused.mirror import mirror_network, mirror_optimiser, workspace
from lab.agent.nets.optimiser import Optimiser
from lab.agent.records import VECTOR, Choice, Features

NO_MASK = np.zeros((0, 0), np.bool_)


class Engine(ABC):
    """Acts and updates in an algorithm's place.

    All lasting state stays in the algorithm, so a checkpoint does not know which engine wrote it. Random numbers are
    drawn from the algorithm's generator in the algorithm's order, so the two engines see the same noise.
    """

    def __init__(self, algorithm: Algorithm, action_inputs: int = 0) -> None:
        self.algorithm: Any = algorithm
        self.setup, self.config, self.rng = algorithm.setup, algorithm.config, algorithm.rng
        (self.features,) = algorithm.setup.observations.shapes[VECTOR]
        self.inputs = workspace(self.features + action_inputs)  # every network reads the first of these rows
        self.descents = {optimiser: mirror_optimiser(optimiser) for optimiser in algorithm.parts(Optimiser).values()}

    @abstractmethod
    def act(self, observation: Features, mask: np.ndarray | None) -> Choice: ...

    @abstractmethod
    def update(self) -> dict[str, Any]: ...

    def mirror(self, network: Any, takes_action: bool = False) -> Network:
        return mirror_network(chain_of(network), self.inputs if takes_action else self.inputs[: self.features])

    def read_learning_rates(self) -> None:
        for optimiser, descent in self.descents.items():
            if descent.lr != optimiser.lr:
                descent.lr = optimiser.lr

    def rows_of(self, observation: Features) -> Matrix:
        """Compiled code trusts its arguments, so they get their type and width here."""
        rows = observation[VECTOR]
        return np.ascontiguousarray(rows, np.float32).reshape(len(rows), self.features)


def mask_of(mask: np.ndarray | None) -> FlagMatrix:
    return NO_MASK if mask is None else np.ascontiguousarray(mask, np.bool_)
