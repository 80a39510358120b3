"""Conservative Q-learning (Kumar et al., 2020): values are pushed down, except those of the recorded actions.

This is CQL(H) with a fixed weight: on soft actor-critic for Box actions, and on double DQN for discrete ones.
"""

import math
from functools import cache
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.dqn import DoubleDQN, VanillaDQN
from lab.agent.algorithms.offline import VALUE_LEARNING, Offline, OfflineConfig
from lab.agent.algorithms.sac import SoftActorCritic, SoftActorCriticConfig
from lab.agent.distributions import Gaussian
from lab.agent.memory.replay import Batch
from lab.agent.records import Features
from lab.maths.losses import conservative_penalty, td_target
from lab.spec.config import NonNegative, PositiveCount


class CQLConfig(OfflineConfig, SoftActorCriticConfig):  # type: ignore[misc]  # the first takes keys away
    """With discrete actions, only `gamma` and `conservative_weight` apply."""

    conservative_weight: NonNegative = 1.0
    """The weight of the penalty on values above the recorded action's."""
    num_action_samples: PositiveCount = 4
    """Box actions drawn from each of three sources to estimate that penalty."""


class CQL(Offline):
    """Conservative Q-learning (Kumar et al., 2020).

    Building this, or a subclass, gives the form that suits the actions.
    """

    Config = CQLConfig
    config: CQLConfig
    defaults = VALUE_LEARNING
    action_spaces: ClassVar[Any] = (spaces.Discrete, spaces.Box, spaces.Dict, spaces.Tuple)
    squashed = True

    def __new__(cls, setup: Setup) -> Any:
        suited = ContinuousCQL if setup.actions.dimensions else DiscreteCQL
        return super().__new__(suited if cls is CQL else _in_form(cls, suited))


@cache
def _in_form(subclass: type[CQL], form: type[CQL]) -> type[CQL]:
    """Return `subclass` with `form` beneath it, unless it has chosen one itself."""
    if issubclass(subclass, VanillaDQN | SoftActorCritic):
        return subclass
    return type(subclass.__name__, (subclass, form), {"__module__": subclass.__module__})


class DiscreteCQL(CQL, DoubleDQN):  # type: ignore[misc]
    action_spaces = (spaces.Discrete,)

    def loss(self, batch: Batch, values: Tensor, value: Tensor, target: Tensor) -> Tensor:
        penalty = conservative_penalty(values, value)
        return super().loss(batch, values, value, target) + self.config.conservative_weight * penalty


class ContinuousCQL(CQL, SoftActorCritic):  # type: ignore[misc]
    action_spaces: ClassVar[Any] = (spaces.Box, spaces.Dict, spaces.Tuple)
    logged: ClassVar[Any] = (*SoftActorCritic.logged, "conservative_loss")
    distribution: Gaussian

    def critic_noise(self, batch: Batch) -> Any:
        """Return unit normal noise for the policy's actions now and next, and the uniform actions."""
        shape = (self.config.num_action_samples, *batch.action.shape)
        normal = self.draw(lambda rng: rng.standard_normal((2, *shape), dtype="float32"))
        return normal, self.draw(lambda rng: 2 * rng.random(shape, dtype="float32") - 1)

    def sampled(self, observation: Features, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the policy's (n, B, dimensions) actions, their (n, B) log-densities, and its likeliest action."""
        outputs = self.actor(observation)
        action, log_density = self.distribution.squash(outputs.repeat(len(noise), 1), noise.flatten(0, 1))
        return action.view_as(noise), log_density.view(len(noise), -1), self.distribution.split(outputs)[0].tanh()

    def _critic_step(self, batch: Batch, noise: Any) -> tuple[dict[str, Tensor], Tensor]:
        assert self.target is not None
        normal, uniform = noise
        with torch.no_grad(), self.evaluating():
            policy_actions, density, _ = self.sampled(batch.observation, normal[0])
            next_actions, next_density, next_mode = self.sampled(batch.next_observation, normal[1])
            # As in the paper's experiments, the target has no entropy bonus.
            next_value = self.target.network(batch.next_observation, next_mode).amin(0)[:, 0]
            target = td_target(batch.reward, batch.discount, next_value)
        uniform_density = torch.full_like(density, -self.setup.actions.size * math.log(2))
        log_density = torch.cat([density, next_density, uniform_density])
        actions = torch.cat([batch.action[None], policy_actions, next_actions, uniform])
        values = self.critics.for_each(batch.observation, actions)[..., 0]
        value, others = values[:, 0], values[:, 1:]
        # The log of the integral of exp(Q) over all actions, by importance sampling (the paper's appendix F).
        penalty = conservative_penalty(others - log_density, value)
        loss = self.value_loss(value, target.expand_as(value)).mean()
        self.critic_optimiser.descend(loss + self.config.conservative_weight * penalty)
        value = value.detach()
        diagnostics = {"loss": loss.detach(), "q_value": value.mean(), "conservative_loss": penalty.detach()}
        return diagnostics, (target - value).abs().mean(0)
