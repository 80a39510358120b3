"""Implicit Q-learning (Kostrikov et al., 2022): values are learnt without ever asking about an unrecorded action."""

from typing import Annotated

import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.common.stochastic_actor import StochasticActor
from lab.agent.algorithms.off_policy import Critics
from lab.agent.algorithms.offline import VALUE_LEARNING, Offline, OfflineConfig
from lab.agent.answers import Answers, critics_answers, distribution_answers
from lab.agent.memory.replay import Batch
from lab.agent.nets.losses import ValueLoss
from lab.agent.nets.optimiser import Optimiser, descend_together
from lab.agent.nets.target import Target
from lab.maths.losses import advantage_weighted_loss, expectile_loss, td_target
from lab.spec.config import NonNegative, Number, Positive


class IQLConfig(OfflineConfig):
    expectile: Annotated[Number, Field(gt=0, lt=1)] = 0.7
    """Which expectile of the recorded actions' values is a state's value: 0.5 is their mean, and near 1 their best."""
    inverse_temperature: NonNegative = 3.0
    """An action is imitated with the weight exp(this × its advantage); 0 is behaviour cloning."""
    max_weight: Positive = 100.0
    """That weight's limit."""


class IQL(Offline, StochasticActor):
    Config = IQLConfig
    config: IQLConfig  # type: ignore[assignment]
    defaults = {"net": VALUE_LEARNING["net"] | {"log_std_init": 0.0}}
    action_spaces = (spaces.Discrete, spaces.Box, spaces.Dict, spaces.Tuple)
    logged = ("loss", "q_value", "value_loss", "policy_loss")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        shape = (1, setup.actions.size) if self.continuous else (self.distribution.outputs, 0)
        self.critics = Critics(setup.critic(*shape) for _ in range(2))
        self.critic_optimiser = Optimiser(self.critics.parameters(), setup.critic_net)
        self.target = Target(self.critics, self.critic_optimiser, setup.critic_net)
        self.value = setup.critic()
        self.value_optimiser = Optimiser(self.value.parameters(), setup.critic_net)
        self.value_loss = ValueLoss(setup.critic_net.loss_spec)
        self.step = self.captured(self._step)

    def learn(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        result = self.step(batch)
        self.count_step()
        if self.target.config.update_type == "polyak":
            self.target.follow()
        return result

    def make_answers(self) -> Answers:
        policy = distribution_answers(self.distribution)
        if self.continuous:
            sample = policy["sample"]
            policy["sample"] = lambda asked: sample(asked._replace(outputs=self._with_bounded_mean(asked.outputs)))
        return policy | critics_answers(self.critics) | {"value": lambda asked: self.value(asked.features)[:, 0]}

    def _with_bounded_mean(self, outputs: Tensor) -> Tensor:
        size = self.setup.actions.size
        return torch.cat([outputs[:, :size].tanh(), outputs[:, size:]], 1)

    def recorded_values(self, critics: Critics, batch: Batch) -> Tensor:
        """Return each critic's value of each recorded action, as (critics, B)."""
        if self.continuous:
            return critics(batch.observation, batch.action)[:, :, 0]
        return critics(batch.observation, None).gather(2, batch.action.expand(len(critics), -1, -1))[:, :, 0]

    def policy_loss(self, batch: Batch, advantage: Tensor) -> Tensor:
        """Advantage-weighted regression. The tanh bounds only a Gaussian's mean, so any recorded action is likely."""
        outputs = self.actor(batch.observation)
        if self.continuous:
            outputs = self._with_bounded_mean(outputs)
        log_prob, _ = self.distribution.judge(outputs, batch.action, None)
        return advantage_weighted_loss(log_prob, advantage, self.config.inverse_temperature, self.config.max_weight)

    def _step(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        with torch.no_grad(), self.evaluating():
            target = td_target(batch.reward, batch.discount, self.value(batch.next_observation)[:, 0])
        advantage = self.recorded_values(self.target.network, batch).amin(0) - self.value(batch.observation)[:, 0]
        values = self.recorded_values(self.critics, batch)
        losses = {
            "loss": self.value_loss(values, target.expand_as(values)).mean(),
            "value_loss": expectile_loss(advantage, self.config.expectile),
            "policy_loss": self.policy_loss(batch, advantage.detach()),
        }
        # Each loss reaches just one of the networks, so one backward pass serves all three.
        optimisers = [self.critic_optimiser, self.value_optimiser, self.optimiser]
        descend_together(losses["loss"] + losses["value_loss"] + losses["policy_loss"], optimisers)
        diagnostics = {name: loss.detach() for name, loss in losses.items()}
        return diagnostics | {"q_value": values.detach().mean()}, advantage.detach()
