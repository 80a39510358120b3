"""Losses and their targets, as pure functions on tensors. B counts samples; a result is a scalar unless it says."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Scalar = Any  # a float, which a captured step receives as a tensor


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Return r + γ·V(s′), all (B,). The discount is 0 after a terminal step."""
    return reward + discount * next_value


def double_q_value(online: Tensor, target: Tensor) -> Tensor:
    """Return the (B,) `target` value of `online`'s best action; both are (B, actions) (van Hasselt et al., 2016)."""
    return target.gather(1, online.argmax(1, keepdim=True))[:, 0]


def soft_q_value(values: Tensor, log_prob: Tensor, alpha: Tensor) -> Tensor:
    """Return min Q - α·log π as (B, actions), from (critics, B, actions) values (Haarnoja et al., 2018, eq. 3)."""
    return torch.addcmul(values.min(0).values, alpha, log_prob, value=-1)


def categorical_projection(probabilities: Tensor, values: Tensor, support: Tensor) -> Tensor:
    """Move (..., N) `probabilities` of `values` onto an evenly spaced (atoms,) `support`, giving (..., atoms).

    Each is shared between the two nearest atoms, or goes to the nearer end if beyond (Bellemare et al., 2017, eq. 7).
    """
    last = len(support) - 1
    position = ((values - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last).expand_as(probabilities)
    lower = position.long().clamp(0, last - 1)
    upper_share = probabilities * (position - lower)
    projected = probabilities.new_zeros(*probabilities.shape[:-1], last + 1)
    return projected.scatter_add(-1, lower, probabilities - upper_share).scatter_add(-1, lower + 1, upper_share)


def quantile_huber_loss(quantiles: Tensor, targets: Tensor, kappa: float = 1.0) -> Tensor:
    """Return (...,) losses that fit (..., N) `quantiles` to (..., M) fixed `targets` (Dabney et al., 2018, eq. 10).

    The quantiles are at the fractions (i + ½) / N, and the loss is the mean over all pairs. Leading axes broadcast.
    """
    count = quantiles.shape[-1]
    with torch.no_grad():
        fractions = (torch.arange(count, dtype=quantiles.dtype, device=quantiles.device)[:, None] + 0.5) / count
        errors = targets[..., None, :] - quantiles[..., None]
        pulls = errors.clamp(-kappa, kappa)
        weighted = torch.where(errors < 0, 1 - fractions, fractions) * pulls
        losses = (weighted * errors.add(pulls, alpha=-0.5)).mean(-1)
    # The slope is known, which spares a backward pass through all N × M pairs.
    return (losses - weighted.mean(-1) * (quantiles - quantiles.detach())).mean(-1) / kappa


def temperature_loss(log_alpha: Tensor, entropy: Tensor, target_entropy: Scalar) -> Tensor:
    """Lowers α while the entropy is above its target (Haarnoja et al., 2018, eq. 18, in log α)."""
    return log_alpha * (entropy - target_entropy)


def clipped_objective(ratio: Tensor, advantage: Tensor, clip: Scalar) -> Tensor:
    """The surrogate that PPO maximises, from (B,) ratios π/π_old and advantages (Schulman et al., 2017, eq. 7)."""
    return torch.min(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def clipped_value_loss(value: Tensor, old_value: Tensor, clip: Scalar, loss_of: Callable[[Tensor], Tensor]) -> Tensor:
    """Half the worse loss of the (B,) values, as they are and within `clip` of the old (Engstrom et al., 2020)."""
    return 0.5 * torch.max(loss_of(value), loss_of(old_value + (value - old_value).clamp(-clip, clip))).mean()


@torch.no_grad()
def ratio_diagnostics(ratio: Tensor, log_ratio: Tensor, clip: Scalar) -> dict[str, Tensor]:
    """Estimate KL(π_old ‖ π) (Schulman, 2020), and give the share of the (B,) ratios beyond the clip."""
    change = ratio - 1
    return {"approx_kl": (change - log_ratio).mean(), "clip_fraction": (change.abs() > clip).float().mean()}


def self_imitation_losses(log_prob: Tensor, advantage: Tensor) -> tuple[Tensor, Tensor]:
    """Return (B,) policy and value losses, from advantages max(R - V, 0) (Oh et al., 2018, eqs. 2 and 3)."""
    return -log_prob * advantage.detach(), 0.5 * advantage.square()


def conservative_penalty(values: Tensor, value: Tensor) -> Tensor:
    """log Σ exp of `values` over axis 1, the actions, less the recorded action's (Kumar et al., 2020, eq. 4)."""
    return (values.logsumexp(1) - value).mean()


def expectile_loss(difference: Tensor, expectile: float) -> Tensor:
    """A squared error that weighs positive (B,) differences by `expectile` (Kostrikov et al., 2022, eq. 5)."""
    return (torch.where(difference < 0, 1 - expectile, expectile) * difference.square()).mean()


def advantage_weighted_loss(log_prob: Tensor, advantage: Tensor, beta: float, max_weight: float) -> Tensor:
    """Imitation of (B,) actions with the weights exp(β·A), up to `max_weight` (Kostrikov et al., 2022, eq. 7)."""
    return -((beta * advantage).clamp(max=math.log(max_weight)).exp() * log_prob).mean()


def td3_bc_loss(action: Tensor, recorded_action: Tensor, value: Tensor, alpha: float) -> Tensor:
    """The (B, dimensions) actions' squared error, less α times their scaled value (Fujimoto and Gu, 2021, eq. 5)."""
    scale = value.detach().abs().mean().clamp(min=1e-6)
    return (action - recorded_action).square().mean() - alpha / scale * value.mean()


def symlog(value: Tensor) -> Tensor:
    """Return sign(x)·ln(1 + |x|), in any shape (Hafner et al., 2023)."""
    sign = torch.where(value < 0, -1, 1)  # `sign()` and `abs()` would leave a value of 0 with no gradient
    return sign * (sign * value).log1p()
