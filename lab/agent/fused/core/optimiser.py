"""Adam, AdamW and RMSprop as `torch.optim` defines them, with gradient clipping, Lookahead and target networks."""

import math

import numpy as np

from lab.agent.fused.core.compiling import inlined, kernel, shared
from lab.agent.fused.core.products import dot
from lab.agent.fused.core.structs import Floats, Struct


class Descent(Struct):
    """An `Optimiser`'s buffers and settings. RMSprop is Adam with no momentum and no correction of the start."""

    weights: Floats
    gradients: Floats
    first_moment: Floats
    second_moment: Floats
    steps: Floats  # one number
    lr: float
    is_adam: bool
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float  # added to the gradient
    decoupled_decay: float  # AdamW's: shrinks the weights directly
    max_norm: float  # 0 for no clipping
    slow_weights: Floats  # Lookahead's; empty without it
    slow_rate: float
    slow_period: int


class Follower(Struct):
    """A target network's weights, and those that it follows."""

    target: Floats
    online: Floats
    rate: float
    periodic: bool  # it follows at the end of a round when `due`, and not after each step
    due: bool


@inlined
def clear(numbers: Floats) -> None:
    for i in range(len(numbers)):
        numbers[i] = 0


@kernel
def follow(target: Floats, online: Floats, rate: float) -> None:
    """Move `target` towards `online`. A rate of 1 copies exactly."""
    step = np.float32(rate)
    for i in range(len(target)):
        target[i] = online[i] if rate == 1 else target[i] + step * (online[i] - target[i])


@inlined
def follow_if_due(followers: list[Follower]) -> None:
    for follower in followers:
        if follower.due:
            follow(follower.target, follower.online, follower.rate)


@shared
def descend(descent: Descent) -> None:
    """Take one step along the gradients."""
    descent.steps[0] += 1
    steps = float(descent.steps[0])
    clipping = np.float32(1)
    if descent.max_norm > 0:
        clipping = np.float32(min(descent.max_norm / (_norm(descent.gradients) + 1e-6), 1.0))
    step_size = np.float32(descent.lr / (1 - descent.beta1**steps))
    correction = np.float32(1 / math.sqrt(1 - descent.beta2**steps) if descent.is_adam else 1.0)
    beta1, rest1 = np.float32(descent.beta1), np.float32(1 - descent.beta1)
    beta2, rest2 = np.float32(descent.beta2), np.float32(1 - descent.beta2)
    decay, shrink = np.float32(descent.weight_decay), np.float32(1 - descent.lr * descent.decoupled_decay)
    epsilon = np.float32(descent.epsilon)

    weights, first, second = descent.weights, descent.first_moment, descent.second_moment
    for i in range(len(weights)):
        gradient = clipping * descent.gradients[i] + decay * weights[i]
        mean = beta1 * first[i] + rest1 * gradient
        square = beta2 * second[i] + rest2 * gradient * gradient
        weights[i] = shrink * weights[i] - step_size * mean / (math.sqrt(square) * correction + epsilon)
        first[i], second[i] = mean if descent.is_adam else np.float32(0), square

    if len(descent.slow_weights) and int(steps) % descent.slow_period == 0:
        follow(descent.slow_weights, weights, descent.slow_rate)
        follow(weights, descent.slow_weights, 1.0)


@inlined
def _norm(numbers: Floats) -> float:
    row = numbers[np.newaxis]
    return math.sqrt(dot(row, 0, row, 0, len(numbers)))
