"""REINFORCE (Williams, 1992): raise each action's log-probability in proportion to the return that followed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.policy_gradient import DEFAULT_NET, PolicyGradient, PolicyGradientConfig, Samples, standardise
from lab.agent.memory.config import RolloutConfig
from lab.agent.memory.rollout import rollout_for
from lab.agent.records import select
from lab.maths.losses import Scalar
from lab.maths.returns import discounted_returns
from lab.spec.config import NonNegative, PositiveCount


class ReinforceConfig(PolicyGradientConfig):
    training_frequency: PositiveCount = 2
    """Episodes per update, or vector steps with `OnPolicyBatchReplay`."""
    center_return: bool = True
    """Subtract the batch's mean return, as a baseline."""
    normalize_advantages: bool = False
    """Standardise each batch's returns."""
    policy_loss_coef: NonNegative = 1.0
    """The weight of the policy loss."""


class Reinforce(PolicyGradient):
    Config = ReinforceConfig
    config: ReinforceConfig
    defaults = {"net": DEFAULT_NET | {"optim_spec": {"lr": 2e-3}}, "memory": {"name": "OnPolicyReplay"}}
    logged = ("loss", "entropy")

    def __init__(self, setup: Setup[ReinforceConfig, RolloutConfig]) -> None:
        super().__init__(setup, rollout_for(setup.memory, setup.num_envs, setup.config.training_frequency))
        self.step = self.captured(self._step)

    def take_samples(self) -> Samples[Any]:
        """With no critic, a return that is cut short counts only the rewards seen."""
        steps = self.rollout.take()
        returns = discounted_returns(
            steps.reward, steps.terminal, steps.cut, np.zeros_like(steps.reward), self.config.gamma
        )
        advantage = returns.astype(np.float32).ravel()
        samples: Samples[Any] = Samples(steps.observation, steps.mask, steps.action, None, None, advantage, None)
        samples = samples if steps.rows is None else select(samples, steps.rows)
        baseline = samples.advantage.mean() if self.config.center_return else 0
        advantage = samples.advantage - baseline
        if self.config.normalize_advantages:
            advantage = standardise(torch.from_numpy(advantage)).numpy()
        return samples._replace(advantage=advantage)

    def update(self) -> dict[str, Any]:
        samples, weight = self.tensors(self.padded(self.take_samples()))
        samples = samples._replace(observation=self.augment(samples.observation))
        diagnostics = self.step(samples, weight, self.config.entropy_coef(self.frame))
        self.count_step()
        return diagnostics

    def _step(self, samples: Samples, weight: Tensor, entropy_coef: Scalar) -> dict[str, Tensor]:
        log_prob, entropy = self.distribution.judge(self.actor(samples.observation), samples.action, samples.mask)
        policy_loss, entropy = -(weight * log_prob * samples.advantage).sum(), (weight * entropy).sum()
        loss = self.config.policy_loss_coef * policy_loss - entropy_coef * entropy
        self.optimiser.descend(loss)
        return {"loss": loss.detach(), "entropy": entropy.detach()}
