"""Functions of one element of each operand. One that has an ATen operator's name and arguments is its rule too."""

import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import bool as flag
from torch import float32, float64, int64

from lab.engine.kernels import functions
from lab.engine.kernels.functions import absolute, exp, expm1, log, log1p, maximum, minimum, sigmoid, sqrt, tanh
from lab.engine.kernels.language import (
    LANES,
    TYPES,
    Array,
    Number,
    in_memory,
    intrinsic,
    loop,
    number,
    vectors,
    when,
    where,
)
from lab.engine.kernels.library import kernel

Table = dict[str, Callable[..., Any]]

FLOATS: Table = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "erf": functions.erf,
    "sin": lambda x: functions.wave("sin", x),
    "cos": lambda x: functions.wave("cos", x),
    "atanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "logaddexp": lambda x, y: where(x == y, x + math.log(2), maximum(x, y) + log1p(exp(-absolute(x - y)))),
    "xlogy": lambda x, y: where((x == 0) & (y == y), 0, x * log(y)),
    "tanh_backward": lambda g, y: g * (1 - y * y),
    "sigmoid_backward": lambda g, y: g * (1 - y) * y,
    "threshold": lambda x, limit, value: where(x <= limit, value, x),
    "relu_backward": lambda g, x: where(x <= 0, 0, g),
    "hardtanh_backward": lambda g, x, low, high: where((x <= low) | (x >= high), 0, g),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda g, x, slope, is_result: where(x > 0, g, g * slope),
    "elu": lambda x, alpha, scale, rate: scale * where(x > 0, x, alpha * expm1(x * rate)),
    "elu_backward": lambda g, alpha, scale, rate, is_result, x: (
        g * where(x <= 0, rate * where(is_result != 0, x + alpha * scale, alpha * scale * exp(x * rate)), scale)
    ),
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda g, x: g * (s := sigmoid(x)) * (1 + x * (1 - s)),
    "mish": lambda x: x * tanh(log1p(exp(x))),
    "mish_backward": lambda g, x: g * ((t := tanh(log1p(exp(x)))) + x * sigmoid(x) * (1 - t * t)),
    "softplus": lambda x, beta, limit: where(x * beta > limit, x, log1p(exp(x * beta)) / beta),
    "softplus_backward": lambda g, x, beta, limit: where(x * beta > limit, g, g * sigmoid(x * beta)),
}
REALS: Table = {
    "div": lambda x, y: x / y,
    "reciprocal": lambda x: 1 / x,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1 / sqrt(x),
    "pow": lambda x, y: intrinsic("pow", x, y),
    "floor": lambda x: intrinsic("floor", x),
    "ceil": lambda x: intrinsic("ceil", x),
    "trunc": lambda x: intrinsic("trunc", x),
    "round": lambda x: intrinsic("rint", x),
    "addcdiv": lambda x, y, z, value: x + value * y / z,
    "lerp": lambda x, y, weight: where(absolute(weight) < 0.5, x + weight * (y - x), y - (y - x) * (1 - weight)),
}
NUMBERS: Table = {
    "add": lambda x, y, alpha: x + alpha * y,
    "sub": lambda x, y, alpha: x - alpha * y,
    "rsub": lambda x, y, alpha: y - alpha * x,
    "mul": lambda x, y: x * y,
    "addcmul": lambda x, y, z, value: x + value * y * z,
    "remainder": functions.remainder,
    "neg": lambda x: -x,
    "abs": absolute,
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "relu": lambda x: where(x < 0, 0, x),
    "maximum": maximum,
    "minimum": minimum,
    "clamp": lambda x, low, high: minimum(maximum(x, low), high),
}
COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
BITS: Table = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.inv,
}

POINTWISE = {*FLOATS, *REALS, *NUMBERS, *COMPARISONS, *BITS, "where"}

_SHORTEST_VECTOR = 4  # fewer elements are quicker one by one


def _sweep(function: Callable[..., Number], out: Array, *operands: Array) -> None:
    """Work on vectors if each operand lies side by side or is one repeated element, and otherwise on scalars."""
    length, steps = out.shape[0], [operand.strides[0] for operand in operands]
    dense = functools.reduce(operator.and_, [step <= 1 for step in steps], out.strides[0] == 1)
    dense &= length >= _SHORTEST_VECTOR
    with when(dense):
        sources = [_as_vectors(operand) for operand in operands]
        for i, count in vectors(length):
            out.at(i).store(function(*(source.at(i).load(LANES, count) for source in sources)), count)
    with when(~dense):
        for i in loop(0, length):
            out.at(i).store(function(*(operand.at(i).load() for operand in operands)))


def _as_vectors(operand: Array) -> Array:
    """Broadcast a repeated element over a vector on the stack, so that the loop need not tell the two kinds apart."""
    broadcast = in_memory(number(operand.load(), lanes=LANES))
    address = where(operand.strides[0] == 0, broadcast.address, operand.address)
    return Array(address, operand.dtype, operand.shape, operand.strides)


def _register(name: str, function: Callable[..., Any], *signatures: tuple[torch.dtype, ...]) -> None:
    kernel(*signatures, name=name)(functools.partial(_sweep, function))


_NUMBERS = (float32, float64, int64)
for _table, _dtypes in [(FLOATS, [float32]), (REALS, [float32, float64]), (NUMBERS, _NUMBERS), (BITS, [flag, int64])]:
    for _name, _function in _table.items():
        _count = len(inspect.signature(_function).parameters)
        _register(_name, _function, *[(dtype,) * (1 + _count) for dtype in _dtypes])
for _name, _function in COMPARISONS.items():
    _register(_name, _function, *[(flag, dtype, dtype) for dtype in _NUMBERS])
_register("where", where, *[(dtype, flag, dtype, dtype) for dtype in _NUMBERS])
_register("copy", lambda x: x, *itertools.product(TYPES, repeat=2))  # storing converts
