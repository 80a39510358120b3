"""Advantage actor-critic (Mnih et al., 2016), with GAE, n-step or Monte Carlo advantages."""

from typing import Any

from pydantic import model_validator
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.common.minibatches import mean_diagnostics, stack_diagnostics
from lab.agent.algorithms.policy_gradient import (
    DEFAULT_NET,
    CriticConfig,
    PolicyGradientWithCritic,
    Samples,
    standardise,
)
from lab.agent.memory.config import RolloutConfig
from lab.agent.memory.rollout import rollout_for
from lab.agent.records import as_sequences
from lab.maths.losses import Scalar
from lab.maths.returns import explained_variance
from lab.spec.config import Fraction, NonNegative, PositiveCount


class ActorCriticConfig(CriticConfig):
    lam: Fraction | None = 0.95
    """GAE's lambda. Null, or left out beside `num_step_returns`, gives n-step or Monte Carlo returns."""
    num_step_returns: PositiveCount | None = None
    """Where `lam` is null: the most steps before a bootstrap, and the length of a fixed-length rollout."""
    training_frequency: PositiveCount = 32
    """Vector steps per update, or episodes with `OnPolicyReplay`."""
    policy_loss_coef: NonNegative = 1.0
    """The weight of the policy loss."""
    normalize_advantages: bool = False
    """Standardise each batch's advantages."""

    @model_validator(mode="before")
    @classmethod
    def _prefer_given_estimator(cls, raw: Any) -> Any:
        return {"lam": None} | raw if isinstance(raw, dict) and raw.get("num_step_returns") is not None else raw


class ActorCritic(PolicyGradientWithCritic):
    Config = ActorCriticConfig
    config: ActorCriticConfig
    defaults = {"net": DEFAULT_NET | {"optim_spec": {"lr": 1e-3}}}
    learns_sequences = True
    logged = ("loss", "entropy", "policy_loss", "value_loss", "explained_variance")

    def __init__(self, setup: Setup[ActorCriticConfig, RolloutConfig]) -> None:
        config = setup.config
        self.n_step = config.num_step_returns if config.lam is None else None
        length = config.training_frequency if setup.memory.episodic or not self.n_step else self.n_step
        super().__init__(setup, rollout_for(setup.memory, setup.num_envs, length))
        self.lam = 1.0 if config.lam is None else config.lam
        self.step = self.captured(stack_diagnostics(self, self._step))

    def update(self) -> dict[str, Any]:
        estimates = self.estimate(self.rollout.take(), self.lam)
        samples = self.tensors(estimates)
        samples = samples._replace(observation=self.augment(samples.observation))
        if self.rollout.keeps_every_step:
            samples = samples._replace(observation=as_sequences(samples.observation, self.setup.num_envs))
        result = self.step(samples, self.config.entropy_coef(self.frame), self.value_scale)
        self.count_step()
        explained = explained_variance(estimates.value, estimates.target)
        return mean_diagnostics(self, [result.numpy(force=True)]) | {"explained_variance": explained}

    def _step(self, samples: Samples, entropy_coef: Scalar, value_scale: Scalar) -> dict[str, Tensor]:
        config, new = self.config, self.judge(samples.observation, samples.action, samples.mask)
        advantage = standardise(samples.advantage) if config.normalize_advantages else samples.advantage
        policy_loss = -(new.log_prob * advantage).mean()
        value_loss = self.fit(new.value, samples.target, value_scale).mean()
        entropy = new.entropy.mean()
        loss = config.policy_loss_coef * policy_loss + config.val_loss_coef * value_loss - entropy_coef * entropy
        self.descend(loss)
        return {"loss": loss, "entropy": entropy, "policy_loss": policy_loss, "value_loss": value_loss}
