"""Activation functions and their slopes, on vectors, to within a few units in the last place of float32."""

from lab.agent.fused.core.compiling import inlined
from lab.agent.fused.core.vectors import Vector, power_of_two, where

RELU, LEAKY_RELU, TANH, SIGMOID, SELU, SILU = range(6)

_LEAK = 0.01
_SELU_SCALE = 1.0507009873554805
_SELU_DEPTH = 1.6732632423543772 * _SELU_SCALE
_ROUNDER = 1.5 * 2**23  # adding this to a float32 leaves no room for a fraction


@inlined
def clamp(x: Vector, low: float, high: float) -> Vector:
    """Limit each lane to a range. A NaN stays a NaN."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


@inlined
def exp(x: Vector) -> Vector:
    """Write x as n ln 2 + r with r small, so that exp(x) is 2^n times a short Taylor series in r."""
    x = clamp(x, -87.0, 88.0)
    n = (x * 1.4426950408889634 + _ROUNDER) - _ROUNDER
    r = (x - n * 0.693359375) + n * 2.12194440e-4  # ln 2 in two parts, the first exact
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    return (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * series)))) * power_of_two(where(n > -127, n, 0))


@inlined
def tanh(x: Vector) -> Vector:
    """A ratio of polynomials, with the coefficients that Eigen uses."""
    x = clamp(x, -7.90531110763549805, 7.90531110763549805)
    s = x * x
    odd = 5.12229709037114e-08 + s * (-8.60467152213735e-11 + s * (2.00018790482477e-13 - s * 2.76076847742355e-16))
    odd = 4.89352455891786e-03 + s * (6.37261928875436e-04 + s * (1.48572235717979e-05 + s * odd))
    even = 4.89352518554385e-03 + s * (2.26843463243900e-03 + s * (1.18534705686654e-04 + s * 1.19825839466702e-06))
    return x * odd / even


@inlined
def activate(kind: int, x: Vector) -> Vector:
    if kind == RELU:
        return where(x < 0, 0, x)
    if kind == TANH:
        return tanh(x)
    if kind == LEAKY_RELU:
        return where(x < 0, _LEAK * x, x)
    if kind == SELU:
        return where(x < 0, _SELU_DEPTH * (exp(x) - 1), _SELU_SCALE * x)
    sigmoid = 1 / (1 + exp(0 - x))
    return sigmoid if kind == SIGMOID else x * sigmoid


@inlined
def chain(kind: int, x: Vector, y: Vector, gradient: Vector) -> Vector:
    """Carry a gradient back through `y = activate(kind, x)`. Only SiLU reads `x`, so the others can work in place."""
    if kind == RELU:
        return where(y > 0, gradient, 0)
    if kind == TANH:
        return gradient * (1 - y * y)
    if kind == LEAKY_RELU:
        return where(y > 0, gradient, _LEAK * gradient)
    if kind == SELU:
        return gradient * where(y > 0, _SELU_SCALE, y + _SELU_DEPTH)
    if kind == SIGMOID:
        return gradient * y * (1 - y)
    sigmoid = 1 / (1 + exp(0 - x))
    return gradient * (sigmoid + y * (1 - sigmoid))
