"""Exploration noise that is correlated over time, so that an agent keeps pushing one way for long enough to get far."""

import math
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import model_validator

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.off_policy import OffPolicy
from lab.runtime.state import State
from lab.spec.config import Config, Positive
from lab.util.errors import InputError

# Equal parts that each last four times as long as the one before add up to a power of 1 / frequency.
_PINK_STEPS = 4.0 ** np.arange(-1, 5)
_THETA, _DT = 0.15, 1.0


class ActionNoiseConfig(Config):
    """Exploration noise that is correlated over time. Its name alone may stand for this block."""

    name: Literal["pink", "ornstein_uhlenbeck"]
    """`pink` (Eberhard et al., 2023) mixes every time scale up to 256 steps, at a standard deviation of 1.
    `ornstein_uhlenbeck` starts each episode from 0, and moves by -theta·dt·x + √dt·N(0, 1) in each step."""
    theta: Positive = _THETA
    """Ornstein-Uhlenbeck: the pull towards 0."""
    dt: Positive = _DT
    """Ornstein-Uhlenbeck: the length of a step. Stable-Baselines3's is 0.01."""

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_name(cls, raw: Any) -> Any:
        return {"name": raw} if isinstance(raw, str) else raw

    @model_validator(mode="after")
    def _check_pull(self) -> Self:
        if self.name == "pink" and (self.theta, self.dt) != (_THETA, _DT):
            raise ValueError("theta and dt are for ornstein_uhlenbeck; pink noise has no settings")
        if self.theta * self.dt > 1:
            raise ValueError(f"theta × dt is {self.theta * self.dt:g}; above 1 the noise overshoots 0 in every step")
        return self


class CorrelatedNoise:
    """For each environment and dimension, a sum of processes x ← decay·x + sigma·N(0, 1)."""

    def __init__(self, config: ActionNoiseConfig, num_envs: int, size: int) -> None:
        if config.name == "pink":
            self._decay = np.exp(-1 / _PINK_STEPS)
            self._first_sigma = np.full(len(_PINK_STEPS), len(_PINK_STEPS) ** -0.5)
            self._sigma = self._first_sigma * np.sqrt(1 - self._decay**2)
        else:
            self._decay = np.array([1 - config.theta * config.dt])
            self._first_sigma = self._sigma = np.array([math.sqrt(config.dt)])
        self.std = math.sqrt((self._sigma**2 / (1 - self._decay**2)).sum())  # in the long run
        self.parts = np.zeros((num_envs, size, len(self._decay)))
        self.starts = np.ones(num_envs, bool)  # whose next sample begins an episode, as the stage tells it

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Return the next (N, size) values."""
        normal = rng.standard_normal(self.parts.shape)
        self.parts = self._decay * self.parts + self._sigma * normal
        if self.starts.any():
            self.parts[self.starts] = self._first_sigma * normal[self.starts]
        return self.parts.sum(2, dtype=np.float32)

    def state_dict(self) -> State:
        return {"parts": self.parts}

    def load_state_dict(self, state: State) -> None:
        self.parts = state["parts"]


class NoisyOffPolicy(OffPolicy):
    """Explores with its config's `action_noise`, if there is one, from the first random action on."""

    correlated_noise: CorrelatedNoise | None = None

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if isinstance(config := getattr(self.config, "action_noise", None), ActionNoiseConfig):
            if setup.actions.choices:
                raise InputError(
                    f"agent.algorithm.action_noise needs Box actions, but the environment's are {setup.actions.space}"
                )
            self.correlated_noise = CorrelatedNoise(config, setup.num_envs, setup.actions.size)

    def random_actions(self, mask: np.ndarray | None) -> np.ndarray:
        """Return an action for each environment, uniformly distributed."""
        if (noise := self.correlated_noise) is None:
            return self.setup.actions.random(self.setup.num_envs, mask, self.rng)
        return torch.from_numpy(noise.sample(self.rng) / (noise.std * math.sqrt(2))).erf().numpy()
