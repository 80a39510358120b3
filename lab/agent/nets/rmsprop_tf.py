"""RMSprop as TensorFlow 1 had it, on which the published settings of A2C for Atari were tuned."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class RMSpropTFLike(torch.optim.Optimizer):
    """The mean square starts at 1, and `eps` is added under the root: both shorten the steps of small gradients."""

    def __init__(self, params: Iterable[Tensor], lr: float = 1e-2, alpha: float = 0.99, eps: float = 1e-8) -> None:
        super().__init__(params, {"lr": lr, "alpha": alpha, "eps": eps})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if not (state := self.state[weight]):
                    state["mean_square"] = torch.ones_like(weight)
                mean_square = state["mean_square"].lerp_(weight.grad.square(), 1 - group["alpha"])
                weight.addcdiv_(weight.grad, (mean_square + group["eps"]).sqrt(), value=-group["lr"])
