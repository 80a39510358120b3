"""Proximal policy optimisation (Schulman et al., 2017): several passes over a rollout, with clipped changes."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.common.minibatches import (
    Minibatches,
    mean_diagnostics,
    shuffled_minibatches,
    shuffled_sequences,
    stack_diagnostics,
)
from lab.agent.algorithms.policy_gradient import (
    DEFAULT_NET,
    CriticConfig,
    PolicyGradientWithCritic,
    Samples,
    standardise,
)
from lab.agent.memory.config import RolloutConfig
from lab.agent.memory.rollout import rollout_for
from lab.agent.records import STARTS, Features
from lab.agent.running import follow_range
from lab.agent.schedules import Schedule, constant
from lab.maths.losses import Scalar, clipped_objective, clipped_value_loss, ratio_diagnostics
from lab.maths.returns import explained_variance
from lab.spec.config import Fraction, Positive, PositiveCount


class PPOConfig(CriticConfig):
    lam: Fraction = 0.95
    """GAE's lambda."""
    time_horizon: PositiveCount = 1024
    """Vector steps per rollout. An episodic memory waits for as many frames in whole episodes."""
    minibatch_size: PositiveCount = 64
    """Frames per gradient step."""
    training_epoch: PositiveCount = 10
    """Passes over each rollout."""
    sequence_length: PositiveCount = 64
    """With a recurrent network, the most steps that gradients go back through; at most a minibatch or a rollout."""
    target_kl: Positive | None = None
    """End an update after the first minibatch whose `approx_kl` is over 1.5 times this."""
    clip_eps_spec: Schedule = constant(0.2)
    """How far the probability ratio may move from 1."""
    clip_vloss: bool = False
    """Clip the value's change by the same amount, taking half the worse of the two losses."""
    normalize_advantages: Literal["standardize", "percentile", "none"] = "standardize"
    """Standardise each minibatch, or divide by the running range between the 5th and 95th percentiles if above 1."""
    symlog: bool = False
    """Compare values and targets on a symmetric log scale."""


class PPO(PolicyGradientWithCritic):
    Config = PPOConfig
    config: PPOConfig
    defaults = {"net": DEFAULT_NET | {"optim_spec": {"lr": 3e-4, "eps": 1e-5}}}
    learns_sequences = True
    logged = ("loss", "entropy", "policy_loss", "value_loss", "approx_kl", "clip_fraction", "explained_variance")

    def __init__(self, setup: Setup[PPOConfig, RolloutConfig]) -> None:
        length = setup.config.time_horizon * (setup.num_envs if setup.memory.episodic else 1)
        rollout = rollout_for(setup.memory, setup.num_envs, length, "episode frames")
        super().__init__(setup, rollout, setup.config.symlog)
        self.advantage_range: float | None = None
        self.step = self.captured(stack_diagnostics(self, self._step))
        self._minibatches = Minibatches(self)

    def take_samples(self, values_of: Callable[[Features], np.ndarray] | None = None) -> Samples[np.ndarray]:
        """Return the rollout with its values, GAE advantages and value targets."""
        samples = self.estimate(self.rollout.take(), self.config.lam, values_of)
        if self.config.normalize_advantages != "percentile":
            return samples
        self.advantage_range = follow_range(self.advantage_range, samples.advantage)
        return samples._replace(advantage=samples.advantage / max(1.0, self.advantage_range))

    def update(self) -> dict[str, Any]:
        config, samples = self.config, self.take_samples()
        old_log_prob = self.rollout_log_prob(samples)
        settings = config.clip_eps_spec.at(self.frame), config.entropy_coef(self.frame), self.value_scale
        step = self._minibatches.of(samples._replace(outputs=None), old_log_prob, settings=settings)
        results = []
        for indices in self._epochs(samples):
            results.append(step(indices))
            if config.target_kl and mean_diagnostics(self, results[-1:])["approx_kl"] > 1.5 * config.target_kl:
                break
        self.opt_step += len(results)
        explained = explained_variance(samples.value, samples.target)
        return mean_diagnostics(self, results) | {"explained_variance": explained}

    def _epochs(self, samples: Samples[np.ndarray]) -> Iterator[np.ndarray]:
        config, count = self.config, len(samples.action)
        for _ in range(config.training_epoch):
            if STARTS in samples.observation and self.rollout.keeps_every_step:
                yield from shuffled_sequences(
                    self.rng, count, self.setup.num_envs, config.minibatch_size, config.sequence_length
                )
            else:
                yield from shuffled_minibatches(self.rng, count, config.minibatch_size)

    def _step(
        self, samples: Samples, old_log_prob: Tensor, clip: Scalar, entropy_coef: Scalar, value_scale: Scalar
    ) -> dict[str, Tensor]:
        config, new = self.config, self.judge(samples.observation, samples.action, samples.mask)
        log_ratio = new.log_prob - old_log_prob
        ratio = log_ratio.exp()
        advantage = samples.advantage
        if config.normalize_advantages == "standardize":
            advantage = standardise(advantage)
        policy_loss = -clipped_objective(ratio, advantage, clip)

        if config.clip_vloss:
            value_loss = clipped_value_loss(
                new.value, samples.value, clip * value_scale, lambda value: self.fit(value, samples.target, value_scale)
            )
        else:
            value_loss = self.fit(new.value, samples.target, value_scale).mean()

        entropy = new.entropy.mean()
        loss = policy_loss.add(value_loss, alpha=config.val_loss_coef)
        if torch.is_tensor(entropy_coef) or entropy_coef:  # a zero needs no gradient, but a replay cannot branch
            loss = loss - entropy_coef * entropy
        self.descend(loss)
        losses = {"loss": loss, "entropy": entropy, "policy_loss": policy_loss, "value_loss": value_loss}
        return losses | ratio_diagnostics(ratio, log_ratio, clip)
