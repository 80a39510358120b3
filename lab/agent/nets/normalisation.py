"""Normalisation layers for batches of vectors."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class BatchNorm(nn.BatchNorm1d):
    """Batch normalisation that accepts a batch of one, by using its running statistics for it."""

    def forward(self, batch: Tensor) -> Tensor:
        if not self.training or len(batch) > 1:  # asking for the length fixes it in an exported model
            return super().forward(batch)
        return functional.batch_norm(batch, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class BatchRenorm(nn.Module):
    """Batch renormalisation (Ioffe, 2017). It starts as batch normalisation and loosens over `warmup_steps` batches."""

    running_mean: Tensor
    running_var: Tensor
    batches: Tensor

    def __init__(
        self,
        features: int,
        momentum: float = 0.01,
        eps: float = 1e-5,
        warmup_steps: int = 10_000,
        r_max: float = 3.0,
        d_max: float = 5.0,
    ) -> None:
        super().__init__()
        self.momentum, self.eps, self.warmup_steps, self.r_max, self.d_max = momentum, eps, warmup_steps, r_max, d_max
        self.weight = nn.Parameter(torch.ones(features))
        self.bias = nn.Parameter(torch.zeros(features))
        self.register_buffer("running_mean", torch.zeros(features))
        self.register_buffer("running_var", torch.ones(features))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, batch: Tensor) -> Tensor:
        if not self.training or len(batch) == 1:
            return (batch - self.running_mean) * (self.running_var + self.eps).rsqrt() * self.weight + self.bias
        with torch.no_grad():
            mean = batch.mean(0)
            variance = (batch - mean).square().mean(0)
            running_std = (self.running_var + self.eps).sqrt()
            warmth = (self.batches / max(self.warmup_steps, 1)).clamp(max=1)
            r_max, d_max = 1 + (self.r_max - 1) * warmth, self.d_max * warmth
            r = ((variance + self.eps).sqrt() / running_std).clamp(1 / r_max, r_max)
            d = ((mean - self.running_mean) / running_std).clamp(-d_max, d_max)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance, self.momentum)
            self.batches += 1
        return functional.batch_norm(
            batch, None, None, self.weight * r, self.weight * d + self.bias, training=True, eps=self.eps
        )
