"""Adam in one pass over its buffers."""

from torch import float32, float64

from lab.engine.kernels.functions import sqrt
from lab.engine.kernels.language import LANES, Array, intrinsic, vectors
from lab.engine.kernels.library import kernel


@kernel((float32,) * 4 + (float64,) * 3, axes=(1, 1, 1, 1, 0, 0, 1))
def adam(
    weights: Array, first: Array, second: Array, gradients: Array, step: Array, rate: Array, settings: Array
) -> None:
    """The four buffers are dense. `decay` is added to the gradient; AdamW's `shrink` acts on the weights directly."""
    beta1, beta2, epsilon, decay, shrink = (settings.at(0, position).load() for position in range(5))
    step_size = rate.load() / (1 - intrinsic("pow", beta1, step.load()))
    correction = 1 / sqrt(1 - intrinsic("pow", beta2, step.load()))
    doubles = 1 - beta1, beta2, 1 - beta2, epsilon, decay, 1 - rate.load() * shrink, step_size, correction
    rest1, beta2, rest2, epsilon, decay, kept, step_size, correction = (each.to(float32) for each in doubles)
    for i, count in vectors(weights.shape[1]):
        weight, mean, square, gradient = (
            each.at(0, i).load(LANES, count) for each in (weights, first, second, gradients)
        )
        gradient += decay * weight
        mean += rest1 * (gradient - mean)
        square = beta2 * square + rest2 * gradient * gradient
        first.at(0, i).store(mean, count)
        second.at(0, i).store(square, count)
        weights.at(0, i).store(kept * weight - step_size * mean / (sqrt(square) * correction + epsilon), count)
