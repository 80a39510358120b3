"""Deep Q-learning (Mnih et al., 2015), with or without a target network, and double (van Hasselt et al., 2016)."""

from typing import ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.exploration import ExplorationConfig, explore
from lab.agent.algorithms.off_policy import OffPolicy, OffPolicyConfig
from lab.agent.answers import Answers
from lab.agent.distributions import masked
from lab.agent.memory.replay import Batch
from lab.agent.nets.losses import ValueLoss
from lab.agent.nets.network import Network
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.target import Target
from lab.agent.records import Choice, Features
from lab.maths.losses import double_q_value, td_target
from lab.spec.config import PositiveCount


class DQNConfig(ExplorationConfig, OffPolicyConfig):
    training_frequency: PositiveCount = 64
    """Frames between rounds of learning, with at most one round per vector step."""
    training_iter: PositiveCount = 32
    """Batches drawn in each round."""
    training_batch_iter: PositiveCount = 1
    """Gradient steps on each batch."""


class VanillaDQN(OffPolicy):
    """Deep Q-learning that bootstraps from the network that is being trained."""

    Config = DQNConfig
    config: DQNConfig
    # With no target network the values run away, unless the layers are normalised (Gallici et al., 2025).
    defaults = {"net": {"hid_layers": [64, 64], "layer_norm": True, "clip_grad_val": 10.0}}
    action_spaces = (spaces.Discrete,)
    logged: ClassVar[tuple[str, ...]] = ("loss", "q_value")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.actions = setup.discrete_actions
        self.actor = self.make_q_network()
        self.optimiser = Optimiser(self.actor.parameters(), setup.net)
        self.value_loss = ValueLoss(setup.net.loss_spec)
        self.step = self.captured(self._step)

    def make_q_network(self) -> Network:
        return self.setup.actor(0, self.actions.choices[0])

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        values = self.acting_outputs(observation)
        return Choice(explore(values, mask, self.actions, self.config, self.frame, self.rng))

    def make_answers(self) -> Answers:
        return {"q_values": lambda asked: asked.outputs}

    def learn(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        for _ in range(self.config.training_batch_iter):
            result = self.step(batch)
            self.count_step()
        return result

    def _step(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        with torch.no_grad():
            target = td_target(batch.reward, batch.discount, self.next_value(batch))
        values = self.actor(batch.observation)
        value = values.gather(1, batch.action)[:, 0]
        loss = self.loss(batch, values, value, target)
        self.optimiser.descend(loss)
        value = value.detach()
        return {"loss": loss.detach(), "q_value": value.mean()}, target - value

    def next_value(self, batch: Batch) -> Tensor:
        with self.evaluating():
            return masked(self.actor(batch.next_observation), batch.next_mask).amax(1)

    def loss(self, batch: Batch, values: Tensor, value: Tensor, target: Tensor) -> Tensor:
        """`values` are those of every action, and `value` that of the action taken."""
        return batch.mean(self.value_loss(value, target))


class DQN(VanillaDQN):
    """Deep Q-learning (Mnih et al., 2015), which bootstraps from a target network's best action."""

    defaults = {
        "net": {
            "hid_layers": [128, 128],
            "clip_grad_val": 10.0,
            "loss_spec": {"name": "SmoothL1Loss"},
            "update_type": "replace",
        }
    }

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.target = Target(self.actor, self.optimiser, setup.net)
        if setup.net.update_frequency is None:
            # The target holds still during a round, and then makes up for each of the round's steps.
            steps = self.config.training_iter * self.config.training_batch_iter
            self.target.rate = 1 - (1 - self.target.rate) ** steps

    def periodic_targets(self) -> list[Target]:
        return [self.target]

    def next_value(self, batch: Batch) -> Tensor:
        return masked(self.target.network(batch.next_observation), batch.next_mask).amax(1)


class DoubleDQN(DQN):
    """Double Q-learning: the online network picks the next action, and the target network values it."""

    def next_value(self, batch: Batch) -> Tensor:
        with self.evaluating():
            online = masked(self.actor(batch.next_observation), batch.next_mask)
        return double_q_value(online, self.target.network(batch.next_observation))
