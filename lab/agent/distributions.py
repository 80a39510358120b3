"""How a network's outputs describe a distribution over actions.

Sampling runs in NumPy, so that one generator drives either engine on any device.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lab.agent.actions import Actions, BoxActions, DiscreteActions

LOG_STD_RANGE = (-20.0, 2.0)
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Finite, so that a forbidden choice adds 0 × this to the entropy and not NaN.
MASKED_LOGIT = -1e9


def masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    return scores if mask is None else scores.masked_fill(~mask, MASKED_LOGIT)


class Categorical:
    """An independent choice for each slot, from logits."""

    def __init__(self, actions: DiscreteActions) -> None:
        self.actions = actions
        self.outputs = actions.outputs

    def sample(self, outputs: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        logits = outputs[:, : self.outputs]
        return self.actions.best(logits + rng.gumbel(size=logits.shape), mask)

    def probabilities(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """Return the (B, choices) probability of every choice, slot after slot."""
        logits = masked(outputs[:, : self.outputs], mask)
        return torch.cat([logits[:, slot].softmax(1) for slot in self.actions.slots], 1)

    def judge(self, outputs: Tensor, action: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the log-probability of `action` and the entropy, each (B,)."""
        logits = masked(outputs[:, : self.outputs], mask)
        slots = (
            [logits.log_softmax(1)]
            if self.actions.size == 1
            else [logits[:, slot].log_softmax(1) for slot in self.actions.slots]
        )
        chosen = [log_probs.gather(1, action[:, slot, None]) for slot, log_probs in enumerate(slots)]
        every = slots[0] if len(slots) == 1 else torch.cat(slots, 1)
        return sum(chosen[1:], chosen[0]).squeeze(1), -(every.exp() * every).sum(1)


class Gaussian:
    """Independent normals: the means, then their log standard deviations unless those are a free parameter."""

    _viewed = 0, np.zeros(0), b"", np.zeros(0)  # the address of `log_std`, an array of it, its bytes, and their exp

    def __init__(self, size: int, log_std_init: float | None, device: torch.device) -> None:
        self.size = size
        self.outputs = 2 * size if log_std_init is None else size
        self.log_std = (
            None if log_std_init is None else torch.nn.Parameter(torch.full((size,), log_std_init, device=device))
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_viewed"}

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean = outputs if outputs.shape[1] == self.size else outputs[:, : self.size]
        if self.log_std is not None:
            return mean, self.log_std.expand_as(mean)
        return mean, outputs[:, self.size : self.outputs].clamp(*LOG_STD_RANGE)

    def sample(self, outputs: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        sample = rng.standard_normal((len(outputs), self.size), dtype=np.float32)
        if self.log_std is None:
            low, high = LOG_STD_RANGE
            sample *= np.exp(np.minimum(np.maximum(outputs[:, self.size : self.outputs], low), high))
        else:
            sample *= self._std(self.log_std)
        sample += outputs if outputs.shape[1] == self.size else outputs[:, : self.size]
        return sample

    def _std(self, log_std: Tensor) -> np.ndarray:
        """This takes as long as the rest of a sample and changes only in updates, so the last is kept."""
        address, array, content, std = self._viewed
        if address != log_std.data_ptr() or array.tobytes() != content:
            std = np.exp(array := log_std.numpy(force=True))
            self._viewed = log_std.data_ptr() if log_std.is_cpu else 0, array, array.tobytes(), std
        return std

    def judge(self, outputs: Tensor, action: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the log-probability of `action` and the entropy, each (B,)."""
        mean, log_std = self.split(outputs)
        log_scale = log_std.sum(1) + self.size * HALF_LOG_TWO_PI
        distance = ((action - mean) / log_std.exp()).square().sum(1)
        return -0.5 * distance - log_scale, log_scale + 0.5 * self.size

    def squash(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return tanh of the sample for unit normal `noise`, and its log-probability in [-1, 1] units."""
        mean, log_std = self.split(outputs)
        sample = torch.addcmul(mean, log_std.exp(), noise)
        # log(1 - tanh² x) = log 4 + 2x - 2 log(1 + exp 2x), which stays finite where tanh has rounded to ±1.
        surprise = torch.addcmul(log_std, noise, noise, value=0.5)
        surprise = surprise.add(sample, alpha=2).sub(functional.softplus(sample, beta=2), alpha=4)
        return sample.tanh(), -surprise.sum(1) - self.size * (HALF_LOG_TWO_PI + math.log(4))


class Mixed:
    """A Categorical and a Gaussian, independent of each other. In outputs and in actions, the first comes first."""

    def __init__(self, categorical: Categorical, gaussian: Gaussian) -> None:
        self.categorical, self.gaussian = categorical, gaussian
        self.outputs = categorical.outputs + gaussian.outputs

    def sample(self, outputs: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        choices = self.categorical.sample(outputs, mask, rng)
        values = self.gaussian.sample(outputs[:, self.categorical.outputs :], None, rng)
        return np.concatenate([choices, values], 1, dtype=np.float32)

    def probabilities(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return self.categorical.probabilities(outputs, mask)

    def judge(self, outputs: Tensor, action: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the log-probability of `action` and the entropy, each (B,)."""
        slots = self.categorical.actions.size
        choices = self.categorical.judge(outputs, action[:, :slots].long(), mask)
        values = self.gaussian.judge(outputs[:, self.categorical.outputs :], action[:, slots:], None)
        return choices[0] + values[0], choices[1] + values[1]


Distribution = Categorical | Gaussian | Mixed


def distribution_for(actions: Actions, log_std_init: float | None, device: torch.device) -> Distribution:
    if isinstance(actions, DiscreteActions):
        return Categorical(actions)
    if isinstance(actions, BoxActions) or actions.discrete is None:
        return Gaussian(actions.size, log_std_init, device)
    categorical = Categorical(actions.discrete)
    return Mixed(categorical, Gaussian(actions.dimensions, log_std_init, device)) if actions.dimensions else categorical


def free_parameters(distribution: Distribution | None) -> list[torch.nn.Parameter]:
    """Return what must be optimised along with the actor."""
    gaussian = distribution.gaussian if isinstance(distribution, Mixed) else distribution
    return [gaussian.log_std] if isinstance(gaussian, Gaussian) and gaussian.log_std is not None else []
