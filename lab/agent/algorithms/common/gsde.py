"""Generalised state-dependent exploration (Raffin et al., 2021).

The noise on an action is φ·θ, where φ is the actor's last hidden layer and θ ~ N(0, σ²) is held for several steps. So
it changes as smoothly as the state does, and at any one step it is a Gaussian with the variance φ²·σ².
"""

import numpy as np
import torch
from torch import Tensor, nn

from lab.agent.algorithms.base import Algorithm, Setup
from lab.agent.distributions import LOG_STD_RANGE, Distribution, Gaussian, distribution_for
from lab.agent.nets.network import Network
from lab.agent.records import Choice, Features
from lab.runtime.state import State
from lab.spec.config import Config, PositiveCount
from lab.util.errors import InputError

_LOG_STD_INIT = -3.0  # where the network's block gives none
_LEAST_VARIANCE = 1e-6


class GSDEConfig(Config):
    """Noise that is a function of the actor's last hidden layer. `net.log_std_init` (or else -3) is for each weight."""

    sample_freq: PositiveCount | None = 8
    """Vector steps for which the noise's weights are held. Null holds them until the next update."""
    expln: bool = False
    """Let a weight's standard deviation grow only logarithmically beyond 1."""


class StateDependentGaussian(Gaussian):
    """The actor learns only the means, and `log_std` is (features, dimensions).

    Each state's own log standard deviations are added to the actor's outputs, where a plain Gaussian would have them.
    """

    log_std: nn.Parameter

    def __init__(self, setup: Setup, actor: Network, learns_features: bool) -> None:
        super().__init__(setup.actions.size, 0.0, setup.device)
        shape, start = (actor.head.in_features, self.size), setup.net.log_std_init
        self.log_std = nn.Parameter(torch.full(shape, _LOG_STD_INIT if start is None else start, device=setup.device))
        self.actor, self.learns_features, self.sample_freq = actor, learns_features, setup.config.gsde.sample_freq
        self.expln = setup.config.gsde.expln
        self.noise = np.zeros((setup.num_envs, *shape), np.float32)  # θ / σ
        self.period = -1  # for which the noise was drawn
        self._acting_step = setup.engine.capture(self._act, optional=True)
        actor.extend_outputs = self._with_log_stds

    def _weights_log_std(self) -> Tensor:
        return self.log_std.clamp(max=0) + self.log_std.relu().log1p().log1p() if self.expln else self.log_std

    def std(self, hidden: Tensor) -> Tensor:
        return (hidden.square() @ (2 * self._weights_log_std()).exp() + _LEAST_VARIANCE).sqrt()

    def _with_log_stds(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        log_stds = self.std(hidden if self.learns_features else hidden.detach()).log()
        return torch.cat([outputs[:, : self.size], log_stds, outputs[:, self.size :]], 1)

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs[:, : self.size], outputs[:, self.size : 2 * self.size].clamp(*LOG_STD_RANGE)

    def sample(self, outputs: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        """Sample as if the weights had just been drawn."""
        mean, log_std = (each.numpy() for each in self.split(torch.as_tensor(outputs)))
        return mean + np.exp(log_std) * rng.standard_normal(mean.shape, dtype=np.float32)

    def explore(self, algorithm: Algorithm, observation: Features) -> Choice:
        """Sample with each environment's held weights, which are first redrawn if they are due."""
        steps = algorithm.frame // len(self.noise)
        period = algorithm.opt_step if self.sample_freq is None else steps // self.sample_freq
        if period != self.period:
            self.period, self.noise = period, algorithm.rng.standard_normal(self.noise.shape, dtype=np.float32)
        return Choice(*self._acting_step.arrays(observation, self.noise))

    @torch.no_grad()
    def _act(self, observation: Features, noise: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.actor.last_hidden(observation)
        outputs = self.actor.read_out(hidden)
        mean, log_std = self.split(outputs)
        # In units of its own deviation, so that the sample has the distribution's even where that is clamped.
        unit_noise = (hidden[:, :, None] * self._weights_log_std().exp() * noise).sum(1) / self.std(hidden)
        return mean + log_std.exp() * unit_noise, outputs

    def state_dict(self) -> State:
        return {"noise": self.noise, "period": self.period}

    def load_state_dict(self, state: State) -> None:
        self.noise, self.period = state["noise"].copy(), state["period"]


def stochastic_policy(setup: Setup, value_outputs: int, learns_features: bool) -> tuple[Network, Distribution]:
    """Return an actor and the distribution that it describes, with gSDE if the algorithm's block asks for it.

    With `learns_features`, the gradient of gSDE's variance reaches the actor's layers.
    """
    if not isinstance(getattr(setup.config, "gsde", None), GSDEConfig):
        distribution = distribution_for(setup.actions, setup.net.log_std_init, setup.device)
        return setup.actor(distribution.outputs, value_outputs), distribution
    if setup.actions.choices:
        raise InputError(f"agent.algorithm.gsde needs Box actions, but the environment's are {setup.actions.space}")
    actor = setup.actor(setup.actions.size, value_outputs)
    return actor, StateDependentGaussian(setup, actor, learns_features)
