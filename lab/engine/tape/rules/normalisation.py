"""Layer and batch normalisation."""

from typing import Any

from lab.engine.tape.program import View
from lab.engine.tape.rules.registry import require, rule


def _centred(x: View, dims: list[int]) -> tuple[View, View, View]:
    """Return x less its mean, the mean, and the variance."""
    require(x.numel)
    mean = x.mean(dims)
    centred = x - mean
    return centred, mean, (centred * centred).mean(dims)


def _scaled(normal: View, weight: View | None, bias: View | None) -> View:
    if weight is None:
        return normal if bias is None else normal + bias
    return normal * weight if bias is None else bias.addcmul(normal, weight)


def _through_statistics(gradient: View, normal: View, dims: list[int]) -> View:
    """Take out the parts of a gradient that normalising undoes: a shift and a stretch."""
    return (gradient - gradient.mean(dims)).addcmul(normal, -(gradient * normal).mean(dims))


@rule("native_layer_norm")
def layer_norm(out: Any, x: View, shape: list[int], weight: Any, bias: Any, epsilon: float) -> tuple[View, ...]:
    centred, mean, variance = _centred(x, list(range(-len(shape), 0)))
    inverse_std = (variance + epsilon).rsqrt()
    return _scaled(centred * inverse_std, weight, bias), mean, inverse_std


@rule("native_layer_norm_backward")
def layer_norm_backward(
    out: Any, gradient: View, x: View, shape: list[int], mean: View, inverse_std: View, weight: Any, *_: Any
) -> tuple[View, ...]:
    samples, normal = list(range(len(x.shape) - len(shape))), (x - mean) * inverse_std
    require(x.numel)
    to_inputs = _through_statistics(_scaled(gradient, weight, None), normal, list(range(-len(shape), 0)))
    return to_inputs * inverse_std, *(each.sum(samples) if samples else each for each in (gradient * normal, gradient))


def _by_channel(x: View, *vectors: View | None) -> list[Any]:
    """Return all axes but the channels', and then each vector lined up with that one."""
    shape = (x.shape[1],) + (1,) * (len(x.shape) - 2)
    return [[0, *range(2, len(x.shape))], *(each and each.reshape(shape) for each in vectors)]


@rule("native_batch_norm")
def batch_norm(out: Any, x: View, *arguments: Any) -> tuple[View, ...]:
    dims, weight, bias, running_mean, running_var = _by_channel(x, *arguments[:4])
    training, momentum, epsilon = arguments[4:]
    if not training:
        return (_scaled((x - running_mean) * (running_var + epsilon).rsqrt(), weight, bias),)
    centred, mean, variance = _centred(x, dims)
    if running_mean is not None:
        count = x.numel // x.shape[1]
        require(count > 1)
        for running, value in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
            running.copy((running * (1 - momentum)).addcmul(value[0], momentum))
    inverse_std = (variance + epsilon).rsqrt()
    return _scaled(centred * inverse_std, weight, bias), mean, inverse_std


@rule("native_batch_norm_backward")
def batch_norm_backward(out: Any, gradient: View, x: View, weight: Any, *arguments: Any) -> tuple[View, ...]:
    require(x.numel)
    training, epsilon, _ = arguments[4:]
    dims, weight, mean, broadcast = _by_channel(x, weight, *(arguments[2:4] if training else arguments[:2]))
    inverse_std = broadcast if training else (broadcast + epsilon).rsqrt()
    normal = (x - mean) * inverse_std
    to_inputs = _through_statistics(gradient, normal, dims) if training else gradient
    return to_inputs * _scaled(inverse_std, weight, None), (gradient * normal).sum(dims), gradient.sum(dims)
