"""The usual losses, and their gradients."""

from typing import Any

import torch

from lab.engine.tape.program import View
from lab.engine.tape.rules.activations import log_sigmoid
from lab.engine.tape.rules.indexing import gather, scatter
from lab.engine.tape.rules.registry import require, rule

NONE, MEAN, SUM = range(3)


def _reduced(losses: View, reduction: int) -> View:
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()


def _chained(slope: View, gradient: View, reduction: int, factor: float = 1) -> View:
    factor /= max(slope.numel, 1) if reduction == MEAN else 1
    return slope * (gradient if factor == 1 else gradient * factor)


def _huber(error: View, corner: float) -> View:
    pull = error.clamp(-corner, corner)
    return pull * error.addcmul(pull, -0.5)


@rule("mse_loss")
def mse(out: View, value: View, target: View, reduction: int = MEAN) -> View:
    return _reduced((error := value - target) * error, reduction)


@rule("mse_loss_backward")
def mse_backward(out: View, gradient: View, value: View, target: View, reduction: int) -> View:
    return _chained(value - target, gradient, reduction, 2)


@rule("huber_loss")
def huber(out: View, value: View, target: View, reduction: int = MEAN, delta: float = 1.0) -> View:
    return _reduced(_huber(value - target, delta), reduction)


@rule("huber_loss_backward")
def huber_backward(out: View, gradient: View, value: View, target: View, reduction: int, delta: float) -> View:
    return _chained((value - target).clamp(-delta, delta), gradient, reduction)


@rule("smooth_l1_loss")
def smooth_l1(out: View, value: View, target: View, reduction: int = MEAN, beta: float = 1.0) -> View:
    require(beta)
    return _reduced(_huber(value - target, beta) / beta, reduction)


@rule("smooth_l1_loss_backward")
def smooth_l1_backward(out: View, gradient: View, value: View, target: View, reduction: int, beta: float) -> View:
    require(beta)
    return _chained((value - target).clamp(-beta, beta), gradient, reduction, 1 / beta)


@rule("binary_cross_entropy_with_logits")
def logistic(out: View, x: View, target: View, weight: Any = None, positive: Any = None, reduction: int = MEAN) -> View:
    require(weight is None and positive is None)
    return _reduced((1 - target) * x - log_sigmoid(x), reduction)


@rule("nll_loss_forward")
def nll(out: Any, x: View, target: View, weight: Any, reduction: int, ignored: int) -> tuple[View, Any]:
    counted, index = _classes(x, target, weight, ignored)
    gather(chosen := x.program.new(index.shape, x.dtype), x, 1, index)
    losses, count = counted.where(-chosen, 0), counted.to(x.dtype).sum()
    return (losses, 0) if reduction == NONE else (losses.sum() / (count if reduction == MEAN else 1), count)


@rule("nll_loss_backward")
def nll_backward(out: View, gradient: View, x: View, target: View, weight: Any, reduction: int, *rest: Any) -> None:
    ignored, count = rest
    counted, index = _classes(x, target, weight, ignored)
    share = gradient.unsqueeze(-1) / (count if reduction == MEAN else 1)
    scatter(out, out.program.constant(0, out.dtype), 1, index, counted.where(-share, 0))


def _classes(x: View, target: View, weight: Any, ignored: int) -> tuple[View, View]:
    require(weight is None and len(x.shape) == 2 and x.numel)
    counted = (column := target.to(torch.int64).unsqueeze(1)).ne(ignored)
    return counted, counted.where(column, 0)
