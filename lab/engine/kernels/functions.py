"""Elementary functions on float32 vectors, to within a few units in the last place."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from lab.engine.kernels.language import Number, Variable, intrinsic, when, where


def maximum(x: Number, y: Any) -> Number:
    """A NaN wins, as in torch."""
    return where((x > y) | (x != x), x, y)


def minimum(x: Number, y: Any) -> Number:
    return where((x < y) | (x != x), x, y)


def absolute(x: Number) -> Number:
    return intrinsic("fabs", x) if x.dtype.is_floating_point else where(x < 0, -x, x)


def sqrt(x: Number) -> Number:
    return intrinsic("sqrt", x)


def exp(x: Number) -> Number:
    """Write x as n ln 2 + r with r small, so that exp(x) is 2^n times a short Taylor series in r."""
    limited = where(x > -104, where(x < 89, x, 89), -104)
    n = intrinsic("rint", limited * (1 / math.log(2)))
    r = (limited - n * 0.693359375) + n * 2.12194440e-4  # ln 2 in two parts, the first exact
    series = _polynomial(r, [1 / math.factorial(power) for power in range(8)])
    whole = n.to(torch.int32)
    half = whole >> 1  # 2^n itself may be out of range
    return where(x == x, series * _power_of_two(half) * _power_of_two(whole - half), x)


def expm1(x: Number) -> Number:
    series = x * _polynomial(x, [1 / math.factorial(power) for power in range(1, 8)])
    return where(absolute(x) < 0.3, series, exp(x) - 1)


def log(x: Number) -> Number:
    """Write x as 2^n m with m near 1, and sum the series of log m = 2 artanh((m - 1) / (m + 1))."""
    bits = x.view(torch.int32)
    n = (bits - 0x3F3504F3) >> 23  # those are the bits of √½
    m = (bits - (n << 23)).view(torch.float32)
    s = (m - 1) / (m + 1)
    usual = s * _polynomial(s * s, [2 / power for power in range(1, 11, 2)]) + n.to(torch.float32) * math.log(2)
    return where(x > 0, where(x < math.inf, usual, x), where(x == 0, x - math.inf, math.nan))


def log1p(x: Number) -> Number:
    """The second factor makes up for the rounding of 1 + x."""
    rounded = 1 + x
    return where((rounded == 1) | (x == math.inf), x, log(rounded) * (x / (rounded - 1)))


def tanh(x: Number) -> Number:
    """A ratio of polynomials, with the coefficients that Eigen uses. Past its range the answer is ±1."""
    square = x * x
    odd = [4.89352455891786e-3, 6.37261928875436e-4, 1.48572235717979e-5, 5.12229709037114e-8]
    odd += [-8.60467152213735e-11, 2.00018790482477e-13, -2.76076847742355e-16]
    even = [4.89352518554385e-3, 2.26843463243900e-3, 1.18534705686654e-4, 1.19825839466702e-6]
    ratio = x * _polynomial(square, odd) / _polynomial(square, even)
    return where(x > 7.9, 1, where(x < -7.9, -1, ratio))


def sigmoid(x: Number) -> Number:
    return 1 / (1 + exp(-x))


def erf(x: Number) -> Number:
    """Abramowitz and Stegun's 7.1.26, and near 0, where its error would stand out, the Taylor series."""
    t = 1 / (1 + 0.3275911 * absolute(x))
    tail = _polynomial(t, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * exp(-x * x)
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)]
    return where(absolute(x) < 0.5, x * _polynomial(x * x, terms), where(x < 0, tail - 1, 1 - tail))


def wave(name: str, x: Number) -> Number:
    """`sin` or `cos`. Half turns are taken off in double precision; the C library, which is slow, takes huge angles."""
    lead, wide = 0.5 * (name == "cos"), x.to(torch.float64)
    turns = intrinsic("rint", wide * (1 / math.pi) + lead)
    r = (wide - (turns - lead) * math.pi).to(torch.float32)
    series = r * _polynomial(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)])
    result, huge = Variable(where(turns.to(torch.int32) & 1 == 0, series, -series)), ~(absolute(x) < 1e4)
    with when(huge.fold(operator.or_) if x.lanes > 1 else huge):
        result.set(where(huge, intrinsic(name, x), result.get()))
    return result.get()


def remainder(x: Number, y: Number) -> Number:
    """It takes the sign of `y`. An integer division by 0 or -1 could end the process, even in a lane that is unused."""
    rest = x % (y if x.dtype.is_floating_point else where(absolute(y) > 1, y, 1))
    return where((rest != 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def _polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    """The constant term comes first."""
    return coefficients[0] + x * (_polynomial(x, coefficients[1:]) if len(coefficients) > 2 else coefficients[1])


def _power_of_two(exponent: Number) -> Number:
    return ((exponent + 127) << 23).view(torch.float32)
