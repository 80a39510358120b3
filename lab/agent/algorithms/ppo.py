"""Proximal policy optimisation (Schulman et al., 2017): several passes over a rollout, with clipped changes."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.policy_gradient import (
    DEFAULT_NET,
    CriticConfig,
    PolicyGradientWithCritic,
    Samples,
    standardise,
)
from lab.agent.memory.mirror import fits_on
from lab.agent.memory.rollout import Rollout
from lab.agent.records import Features, select, to_tensors
from lab.agent.running import follow_range
from lab.agent.schedules import Schedule, constant
from lab.maths.returns import explained_variance
from lab.spec.config import Fraction, PositiveCount


class PPOConfig(CriticConfig):
    lam: Fraction = 0.95
    """GAE's lambda."""
    time_horizon: PositiveCount = 1024
    """Vector steps per rollout. An episodic memory waits for as many frames in whole episodes."""
    minibatch_size: PositiveCount = 64
    """Frames per gradient step."""
    training_epoch: PositiveCount = 10
    """Passes over each rollout."""
    clip_eps_spec: Schedule = constant(0.2)
    """How far the probability ratio may move from 1."""
    clip_vloss: bool = False
    """Clip the value's change by the same amount, taking half the worse of the two losses."""
    normalize_advantages: Literal["standardize", "percentile", "none"] = "standardize"
    """Standardise each minibatch, or divide by the running range between the 5th and 95th percentiles if above 1."""
    symlog: bool = False
    """Compare values and targets on a symmetric log scale."""


def clipped_objective(ratio: Tensor, advantage: Tensor, clip: Tensor | float) -> Tensor:
    return torch.min(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()  # type: ignore[arg-type]


class PPO(PolicyGradientWithCritic):
    Config = PPOConfig
    defaults = {"net": DEFAULT_NET | {"optim_spec": {"lr": 3e-4, "eps": 1e-5}}}
    logged = ("loss", "entropy", "policy_loss", "value_loss", "approx_kl", "clip_fraction", "explained_variance")

    def __init__(self, setup: Setup) -> None:
        horizon, quantile = setup.config.time_horizon, setup.memory.cross_entropy
        if setup.memory.episodic:
            rollout = Rollout(setup.copies, horizon * setup.copies, "episode frames", quantile)
        else:
            rollout = Rollout(setup.copies, horizon, "steps", quantile)
        super().__init__(setup, rollout, setup.config.symlog)
        self.advantage_range: float | None = None
        self.step = self.captured(self._step)
        self.judge_old = setup.engine.capture(self.old_log_prob, optional=True)
        self.minibatch_step = setup.engine.capture(self._minibatch_step, optional=True)

    def take_samples(self, values_of: Callable[[Features], np.ndarray] | None = None) -> Samples:
        samples = self.estimate(self.rollout.take(), self.config.lam, values_of)
        if self.config.normalize_advantages != "percentile":
            return samples
        self.advantage_range = follow_range(self.advantage_range, samples.advantage)
        return samples._replace(advantage=samples.advantage / max(1.0, self.advantage_range))

    def update(self) -> dict[str, Any]:
        config, estimates = self.config, self.take_samples()
        fits = fits_on(self.setup.device, sum(part.nbytes for part in estimates.observation.values()))
        samples = self.tensors(estimates._replace(observation={}))
        observation = to_tensors(estimates.observation, self.setup.device if fits else torch.device("cpu"))
        old_log_prob, samples = self.judge_old(samples), samples._replace(outputs=None)
        settings = config.clip_eps_spec.at(self.frame), config.entropy_coef(self.frame), self.value_scale
        step = self.minibatch_step.repeated(samples, observation, old_log_prob, *settings)
        results = [step(rows) for rows in self._minibatches(len(old_log_prob))]
        self.opt_step += len(results)
        means = [*np.mean(results, axis=0).tolist(), explained_variance(estimates.value, estimates.target)]
        return dict(zip(self.logged, means, strict=True))

    def _minibatches(self, count: int) -> Iterator[np.ndarray]:
        size = self.config.minibatch_size
        for _ in range(self.config.training_epoch):
            order = self.rng.permutation(count)
            yield from (order[start : start + size] for start in range(0, count, size))

    def _minibatch_step(
        self, rows: Tensor, samples: Samples, observation: Features, old_log_prob: Tensor, *settings: Any
    ) -> Tensor:
        seen = self.tensors({key: select(part, rows.to(part.device)) for key, part in observation.items()})
        minibatch = select(samples, rows)._replace(observation=self.augment(seen))
        return self.step(minibatch, select(old_log_prob, rows), *settings)

    def _step(self, samples: Samples, old_log_prob: Tensor, clip: Any, entropy_coef: Any, value_scale: Any) -> Tensor:
        now = self.judge(samples.observation, samples.action, samples.mask)
        log_ratio = now.log_prob - old_log_prob
        ratio = log_ratio.exp()
        advantage = (
            standardise(samples.advantage) if self.config.normalize_advantages == "standardize" else samples.advantage
        )
        policy_loss = -clipped_objective(ratio, advantage, clip)
        value_loss = self._value_loss(now.value, samples, clip, value_scale)
        entropy = now.entropy.mean()
        loss = policy_loss.add(value_loss, alpha=self.config.val_loss_coef)
        if torch.is_tensor(entropy_coef) or entropy_coef:  # a zero needs no gradient, but a replay cannot branch
            loss = loss - entropy_coef * entropy
        self.descend(loss)
        with torch.no_grad():
            change = ratio - 1
            approx_kl, clip_fraction = (change - log_ratio).mean(), (change.abs() > clip).float().mean()
            return torch.stack([loss, entropy, policy_loss, value_loss, approx_kl, clip_fraction])

    def _value_loss(self, value: Tensor, samples: Samples, clip: Any, scale: Any) -> Tensor:
        losses = self.fit(value, samples.target, scale)
        if not self.config.clip_vloss:
            return losses.mean()
        clipped = samples.value + (value - samples.value).clamp(-clip * scale, clip * scale)
        return 0.5 * torch.max(losses, self.fit(clipped, samples.target, scale)).mean()
