"""Pointwise operators that are more than one kernel of the same name."""

import math
from typing import Any

import torch

from lab.engine.tape.program import View
from lab.engine.tape.rules.registry import require, rule

_GELU_SCALE, _GELU_CUBE = math.sqrt(2 / math.pi), 0.044715

rule("clamp_min")(lambda out, x, low: x.to(out.dtype).maximum(low))
rule("clamp_max")(lambda out, x, high: x.to(out.dtype).minimum(high))
rule("hardtanh")(lambda out, x, low=-1, high=1: x.clamp(low, high))
rule("masked_fill")(lambda out, x, mask, value: out.program.pointwise("where", mask, value, x, dtype=out.dtype))
rule("sgn")(lambda out, x: out.program.pointwise("sign", x))
rule("log2")(lambda out, x: x.to(out.dtype).log() / math.log(2))
rule("celu")(lambda out, x, alpha=1.0: out.program.pointwise("elu", x, alpha, 1, 1 / alpha))
rule("isnan")(lambda out, x: x.ne(x))
rule("isinf")(lambda out, x: x.abs().eq(math.inf))
rule("logical_not")(lambda out, x: ~x.to(torch.bool))
rule("logical_and")(lambda out, x, y: x.to(torch.bool) & y.to(torch.bool))
rule("logical_or")(lambda out, x, y: x.to(torch.bool) | y.to(torch.bool))
rule("log_sigmoid_forward")(lambda out, x: (log_sigmoid(x), None))
rule("log_sigmoid_backward")(lambda out, gradient, x, buffer: gradient * (-x).sigmoid())


def log_sigmoid(x: View) -> View:
    return x.minimum(0) - (-x.abs()).exp().log1p()


@rule("clamp")
def clamp(out: View, x: View, low: Any = None, high: Any = None) -> View:
    x = x.to(out.dtype)
    return x.maximum(low) if high is None else x.minimum(high) if low is None else x.clamp(low, high)


@rule("remainder")
def remainder(out: View, x: Any, divisor: Any) -> View:
    require(out.dtype.is_floating_point or isinstance(divisor, int))  # a tensor may come to hold a 0, and must raise
    return out.program.pointwise("remainder", x, divisor, dtype=out.dtype)


@rule("nan_to_num")
def nan_to_num(out: View, x: View, nan: Any = None, high: Any = None, low: Any = None) -> View:
    require(x.dtype.is_floating_point)
    most = torch.finfo(x.dtype).max
    x = x.eq(math.inf).where(most if high is None else high, x.eq(-math.inf).where(-most if low is None else low, x))
    return x.ne(x).where(nan or 0, x)


@rule("threshold_backward")
def threshold_backward(out: View, gradient: View, x: View, limit: float) -> View:
    return out.program.pointwise("relu_backward", gradient, x - limit if limit else x)


@rule("pow.Tensor_Scalar", "pow.Scalar")
def power(out: View, x: Any, exponent: Any) -> View:
    if isinstance(exponent, View) or exponent not in (1, 2, 3, 0.5, -0.5, -1, -2):
        return out.program.pointwise("pow", x, exponent, dtype=out.dtype)
    x = x.to(out.dtype)
    positive = x.sqrt() if abs(exponent) == 0.5 else math.prod([x] * (int(abs(exponent)) - 1), start=x)
    return positive if exponent > 0 else 1 / positive


@rule("gelu")
def gelu(out: View, x: View, approximate: str = "none") -> View:
    return x * _gelu_share(x, approximate)


@rule("gelu_backward")
def gelu_backward(out: View, gradient: View, x: View, approximate: str = "none") -> View:
    share = _gelu_share(x, approximate)
    if approximate == "none":
        return gradient * share.addcmul(x, (x * x * -0.5).exp() / math.sqrt(2 * math.pi))
    return gradient * share.addcmul(x * share * (1 - share), (x * x * (3 * _GELU_CUBE) + 1) * (2 * _GELU_SCALE))


def _gelu_share(x: View, approximate: str) -> View:
    require(approximate in ("none", "tanh"))
    inner = (x / math.sqrt(2)).erf() if approximate == "none" else ((x * x * _GELU_CUBE + 1) * x * _GELU_SCALE).tanh()
    return (inner + 1) * 0.5
