"""What the algorithms that learn from replay have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, cast

import numpy as np
import torch
from pydantic import create_model
from torch import Tensor, nn

from lab.agent.algorithms.base import Algorithm, AlgorithmConfig, Setup
from lab.agent.memory.config import MemoryConfig, ReplayConfig
from lab.agent.memory.replay import Batch, Replay, replay_for
from lab.agent.nets.losses import ValueLoss
from lab.agent.nets.network import Network
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.target import Target
from lab.agent.records import Features, Transition, inputs_of, map_arrays
from lab.spec.config import Count, PositiveCount


class OffPolicyConfig(AlgorithmConfig):
    training_start_step: Count = 1000
    """Frames stored before learning begins."""
    training_frequency: PositiveCount = 1
    """Frames between rounds of learning, with at most one round per vector step."""
    training_iter: PositiveCount = 1
    """Batches drawn in each round."""
    num_step_returns: PositiveCount = 1
    """Rewards summed before bootstrapping."""


class Critics(nn.ModuleList):
    """Several estimates of the same action values, stacked as (critics, B, outputs)."""

    def forward(self, observation: Features, action: Tensor | None) -> Tensor:
        return torch.stack([critic(observation, action) for critic in self])

    def for_each(self, observation: Features, actions: Tensor) -> Tensor:
        """Return (critics, n, B, outputs) for n actions at each observation."""
        return torch.stack([cast(Network, critic).for_each(observation, actions) for critic in self])


def join_with_next(batch: Batch, action: Tensor | None, next_action: Tensor | None) -> tuple[Features, Tensor | None]:
    """Return (s, a) and then (s′, a′) as 2B rows, which batch normalisation treats with the same statistics."""
    halves = (inputs_of(batch.observation), action), (inputs_of(batch.next_observation), next_action)
    return map_arrays(lambda *pair: torch.cat(pair), *halves)


def fit_critics(
    batch: Batch, value: Tensor, target: Tensor, value_loss: ValueLoss, optimiser: Optimiser
) -> tuple[dict[str, Tensor], Tensor]:
    """Step the critics' (critics, B) `value` towards the (B,) `target`. Return diagnostics and each sample's error."""
    loss = batch.mean(value_loss(value, target.expand_as(value)))
    optimiser.descend(loss)
    value = value.detach()
    return {"loss": loss.detach(), "q_value": value.mean()}, (target - value).abs().mean(0)


class OffPolicy(Algorithm):
    """Keeps a replay, and in each round calls `learn` on batches drawn from it."""

    Config: ClassVar[type[AlgorithmConfig]] = OffPolicyConfig
    config: OffPolicyConfig
    Memory: ClassVar[type[MemoryConfig]] = ReplayConfig
    _least_config: ClassVar[type[AlgorithmConfig]] = OffPolicyConfig

    def __init_subclass__(cls, **options: Any) -> None:
        """A `Config` that lacks the keys which are read here gains them."""
        super().__init_subclass__(**options)
        own = cls.Config
        if not all(key in own.model_fields or hasattr(own, key) for key in OffPolicyConfig.model_fields):
            bases = (cls._least_config,) if own is AlgorithmConfig else (own, cls._least_config)
            cls.Config = create_model(own.__name__, __base__=bases, __module__=own.__module__)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.replay = self.make_replay()
        self.batch_step = setup.engine.capture(self._batch_step, optional=True)

    def make_replay(self) -> Replay:
        setup = self.setup
        replay = replay_for(
            setup.memory,
            setup.observations,
            setup.actions,
            setup.num_envs,
            gamma=self.config.gamma,
            n_step=self.config.num_step_returns,
            masked=setup.masked,
        )
        if setup.device.type == "cuda":
            replay.keep_on(setup.device)
        return replay

    @abstractmethod
    def learn(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        """Learn from one batch of tensors. Return diagnostics, and each sample's error for its priority."""

    @property
    def warming_up(self) -> bool:
        return self.replay.ring.added < self.config.training_start_step

    @property
    def acts_at_random(self) -> bool:
        """Until learning begins, random actions explore better than a fresh actor's."""
        return self.warming_up and not self.warm_started

    def observe(self, transition: Transition) -> bool:
        self.replay.add(transition)
        return self.frame % self.config.training_frequency < self.setup.num_envs and not self.warming_up

    def update(self) -> dict[str, Any]:
        diagnostics: dict[str, Any] = {}
        replayed = self.batch_step.is_replayed and type(self).draw_round is OffPolicy.draw_round
        for latest in self._replayed_round() if replayed and not self.setup.net.img_pad else self._round():
            diagnostics |= latest
        for target in self.periodic_targets():
            if target.due(self.frame):
                target.follow()
        if type(self).update is OffPolicy.update:  # a replay gives arrays, where a subclass expects tensors
            return diagnostics
        return {name: self.tensors(each) if type(each) is np.ndarray else each for name, each in diagnostics.items()}

    def _round(self) -> Iterator[dict[str, Tensor]]:
        for batch, indices in self.draw_round():
            if self.setup.net.img_pad:
                batch = batch._replace(
                    observation=self.augment(batch.observation), next_observation=self.augment(batch.next_observation)
                )
            diagnostics, errors = self.learn(batch)
            self.replay.reprioritise(indices, errors)
            yield diagnostics

    def _replayed_round(self) -> Iterator[dict[str, np.ndarray]]:
        """The same round, with all of `learn` in one replay. A plain replay's batches are gathered there too."""
        replay = self.replay  # another kind may change, as it samples, something that `learn` reads
        plain = type(replay) is Replay
        step = self.batch_step.repeated() if plain and replay.has_built_in_sampler else self.batch_step.arrays
        gathers = plain and replay.can_gather
        for _ in range(self.config.training_iter):
            if gathers:
                yield step(replay.choose(self.rng.random(replay.config.batch_size)))[0]
            else:
                batch, indices = replay.sample(self.rng, self.frame)
                diagnostics, errors = step(batch)
                replay.reprioritise(indices, self.tensors(errors))
                yield diagnostics

    def _batch_step(self, batch: Batch | Tensor) -> tuple[dict[str, Tensor], Tensor]:
        return self.learn(self.replay.gather(batch) if isinstance(batch, Tensor) else batch)

    def draw_round(self) -> Iterator[tuple[Batch, np.ndarray]]:
        """Yield each of a round's batches as tensors, with its indices in the replay."""
        for _ in range(self.config.training_iter):
            batch, indices = self.replay.sample(self.rng, self.frame)
            yield self.tensors(batch), indices

    def periodic_targets(self) -> list[Target]:
        """Return the targets that follow every `update_frequency` frames, rather than within `learn`."""
        return [target for target in self.parts(Target).values() if target.config.update_type == "replace"]

    def noise(self, batch: Batch) -> Tensor:
        """Return unit normal noise for each of the batch's Box actions."""
        shape = tuple(batch.action.shape)
        return self.draw(lambda rng: rng.standard_normal(shape, dtype="float32"))
