"""The loss that fits predicted values to their targets."""

import torch
from torch import Tensor

from lab.agent.nets import names
from lab.agent.nets.config import LossConfig
from lab.maths.losses import symlog
from lab.util.errors import InputError


class ValueLoss:
    """The spec's `torch.nn` loss for each sample, optionally on a symmetric log scale."""

    def __init__(self, config: LossConfig, symlog: bool = False) -> None:
        self.symlog = symlog
        try:
            self._loss = names.LOSSES[config.name](**config.arguments | {"reduction": "none"})
            losses = self._loss(torch.tensor([-2.0, 3.0]), torch.tensor([3.0, -2.0]))
        except (TypeError, ValueError, RuntimeError, IndexError) as error:
            raise InputError(
                f"agent.net.loss_spec: {config.name} cannot compare a value with its target: {error}"
            ) from error
        if losses.shape != (2,) or not losses.isfinite().all():
            raise InputError(
                f"agent.net.loss_spec: {config.name} is not a loss for values; try MSELoss or SmoothL1Loss"
            )

    def __call__(self, value: Tensor, target: Tensor) -> Tensor:
        return self._loss(symlog(value), symlog(target)) if self.symlog else self._loss(value, target)
