"""What the algorithms that learn from a dataset have in common."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from lab.agent.actions import DiscreteActions, NestedActions
from lab.agent.algorithms.base import AlgorithmConfig
from lab.agent.algorithms.off_policy import OffPolicy
from lab.agent.distributions import Categorical
from lab.agent.memory.config import MemoryConfig
from lab.agent.memory.recorded import Recorded, Steps
from lab.agent.memory.replay import Batch
from lab.agent.records import Choice, Features
from lab.spec.config import PositiveCount

# Defaults for the algorithms that bootstrap. Their targets follow faster than online, where the data sets the pace.
VALUE_LEARNING: dict[str, dict[str, Any]] = {"net": {"polyak_coef": 0.02}}


class OfflineConfig(AlgorithmConfig):
    """Takes the keys about collecting experience out of any online config that it is combined with."""

    training_start_step: ClassVar[int] = 0
    training_frequency: ClassVar[int] = 1
    training_iter: ClassVar[int] = 1
    training_batch_iter: ClassVar[int] = 1
    num_step_returns: ClassVar[int] = 1
    explore_var_spec: ClassVar[None] = None
    action_noise: ClassVar[None] = None
    gsde: ClassVar[None] = None


class BatchConfig(MemoryConfig):
    """How the dataset is sampled."""

    batch_size: PositiveCount = 128
    """Steps in each sample."""


class DatasetReplay:
    """Stands in for a replay. It has no state to save, as the data is read again when a run resumes."""

    recorded: Recorded
    steps: Steps  # those to learn from

    def __init__(self, batch_size: int, gamma: float, bootstraps: bool) -> None:
        self.batch_size, self.gamma, self.bootstraps = batch_size, np.float32(gamma), bootstraps

    def sample(self, rng: np.random.Generator, frame: int) -> tuple[Batch[np.ndarray], np.ndarray]:
        indices = rng.integers(len(self.steps.row), size=self.batch_size)
        return self.read(Steps._make([column.take(indices, 0) for column in self.steps])), indices

    def read(self, steps: Steps) -> Batch[np.ndarray]:
        seen, normalise = self.recorded.seen, self.recorded.observations.normalise
        next_observation = normalise(seen(steps, after=True)) if self.bootstraps else {}
        discount = ~steps.terminal * self.gamma
        return Batch(normalise(seen(steps)), None, steps.action, steps.reward, discount, next_observation, None, None)

    def reprioritise(self, places: np.ndarray, errors: Tensor) -> None:
        """Every step stays equally likely."""


class Offline(OffPolicy):
    """Calls `learn` once in each step, on a batch from the dataset. `frame` counts those steps."""

    Config: ClassVar[type[AlgorithmConfig]] = OfflineConfig
    config: OfflineConfig  # type: ignore[assignment]  # has the same keys, as constants
    Memory = BatchConfig
    offline = True
    _least_config = OfflineConfig
    _rebuilt = (*OffPolicy._rebuilt, "replay")

    def make_replay(self) -> Any:
        return DatasetReplay(self.setup.memory.batch_size, self.config.gamma, self.bootstraps)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        raise TypeError(f"{type(self).__name__} learns from a dataset, and never explores")

    def imitation_loss(self, batch: Batch) -> Tensor:
        """Return how far the actor is from each recorded action: a cross-entropy, or a mean squared error."""
        outputs, actions = self.actor(batch.observation), self.setup.actions
        if isinstance(actions, DiscreteActions):
            return -Categorical(actions).judge(outputs, batch.action, None)[0]
        slots, losses = len(actions.choices), []  # a Dict or Tuple may have parts of both kinds
        if isinstance(actions, NestedActions) and actions.discrete:
            losses.append(-Categorical(actions.discrete).judge(outputs, batch.action[:, :slots].long(), None)[0])
        if actions.dimensions:
            action = outputs[:, sum(actions.choices) : actions.outputs]
            losses.append(((action.tanh() if self.squashed else action) - batch.action[:, slots:]).square().mean(1))
        return sum(losses[1:], losses[0])
