"""The memory: an LSTM whose output is a mixture of Gaussians over the next latent."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lab.agent.distributions import HALF_LOG_TWO_PI
from lab.world_model.config import MemoryConfig

_MIN_LOG_STD = -7.0  # a latent that never moves would otherwise send the likelihood to infinity

Recurrent = tuple[Tensor, Tensor]


class Mixture(NamedTuple):
    """A mixture of Gaussians for each latent dimension. Each field is (..., latent size, mixtures)."""

    logits: Tensor
    means: Tensor
    log_stds: Tensor

    def log_likelihood(self, latents: Tensor) -> Tensor:
        """Return the log-density of each dimension of `latents`."""
        deviation = (latents[..., None] - self.means) * (-self.log_stds).exp()
        components = -deviation.square() / 2 - self.log_stds - HALF_LOG_TWO_PI
        return (self.logits.log_softmax(-1) + components).logsumexp(-1)

    def sample(self, temperature: float, rng: np.random.Generator) -> Tensor:
        """Draw latents. The temperature evens out the choice of component, and multiplies its variance."""
        gumbel = self.logits.new_tensor(rng.gumbel(size=self.logits.shape))
        chosen = (self.logits / temperature + gumbel).argmax(-1, keepdim=True)
        mean, log_std = (field.gather(-1, chosen)[..., 0] for field in (self.means, self.log_stds))
        return mean + log_std.exp() * math.sqrt(temperature) * mean.new_tensor(rng.standard_normal(mean.shape))


class MemoryRNN(nn.Module):
    """Sequences are (N, T, size)."""

    def __init__(self, config: MemoryConfig, latent_size: int, action_size: int) -> None:
        super().__init__()
        self._shape = (3, latent_size, config.mixtures)
        self.lstm = nn.LSTM(latent_size + action_size, config.hidden_size, batch_first=True)
        self.head = nn.Linear(config.hidden_size, math.prod(self._shape))
        with torch.no_grad():  # components that start alike are slow to separate
            self.head.bias.view(self._shape)[1] += torch.linspace(-1, 1, config.mixtures + 2)[1:-1] * 2
        features = latent_size + config.hidden_size
        self.register_buffer("feature_moments", torch.eye(features + 1))  # see GradientStage.features
        # How much of each dimension lasts into the next step. It is learnt, since unused dimensions are fresh noise.
        self.carry = nn.Parameter(torch.ones(latent_size)) if config.predict_change else None

    def forward(self, latents: Tensor, actions: Tensor, state: Recurrent | None = None) -> tuple[Mixture, Recurrent]:
        """Predict what follows each latent and the action taken on it."""
        hidden, after = self.lstm(torch.cat([latents, actions], -1), state)
        logits, means, log_stds = self.head(hidden).unflatten(-1, self._shape).unbind(-3)
        if self.carry is not None:
            means = means + (self.carry * latents)[..., None]
        return Mixture(logits, means, log_stds.clamp(min=_MIN_LOG_STD)), after

    def loss(self, latents: Tensor, actions: Tensor, mask: Tensor) -> Tensor:
        """The negative log-likelihood per dimension of T + 1 latents, over the T steps that `mask` keeps."""
        mixture, _ = self(latents[:, :-1], actions)
        return -(mixture.log_likelihood(latents[:, 1:]).mean(-1) * mask).sum() / mask.sum()
