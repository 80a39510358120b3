"""The loss that fits a value to its target, as in `ValueLoss`."""

import math

from lab.agent.fused.core.compiling import inlined
from lab.agent.fused.core.structs import Struct


class ValueFit(Struct):
    """A multiple of Huber's loss, which is MSELoss, SmoothL1Loss or HuberLoss according to its two numbers."""

    factor: float
    corner: float  # the size of error at which the parabola gives way to a line
    symlog: bool


@inlined
def fit(loss: ValueFit, value: float, target: float) -> tuple[float, float]:
    """Return the loss, and its slope with respect to `value`."""
    stretch = 1.0
    if loss.symlog:
        stretch = 1 / (1 + abs(value))
        value, target = math.copysign(math.log1p(abs(value)), value), math.copysign(math.log1p(abs(target)), target)
    error = value - target
    pull = limit(error, -loss.corner, loss.corner)
    return loss.factor * pull * (error - pull / 2), loss.factor * pull * stretch


@inlined
def limit(number: float, low: float, high: float) -> float:
    """Clamp a number. A NaN stays a NaN, so that it reaches the loss and is reported."""
    return low if number < low else high if number > high else number
