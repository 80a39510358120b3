"""Compiled views of an algorithm's parts. They share its memory, so there is nothing to keep in step."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from lab.agent.distributions import Categorical, Distribution
from lab.agent.fused.core import activations
from lab.agent.fused.core.losses import ValueFit
from lab.agent.fused.core.network import BLOCK, DUELING, LAYER_NORM, LINEAR, Layer, Network
from lab.agent.fused.core.optimiser import Descent
from lab.agent.fused.core.policies import Policy
from lab.agent.fused.core.structs import Floats, Matrix
from lab.agent.nets.config import LossConfig
from lab.agent.nets.network import Dueling
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.wide import WideLinear

KINDS: dict[type[nn.Module], int] = {
    nn.Linear: LINEAR,
    WideLinear: LINEAR,
    nn.LayerNorm: LAYER_NORM,
    Dueling: DUELING,
    nn.ReLU: activations.RELU,
    nn.LeakyReLU: activations.LEAKY_RELU,
    nn.Tanh: activations.TANH,
    nn.Sigmoid: activations.SIGMOID,
    nn.SELU: activations.SELU,
    nn.SiLU: activations.SILU,
}
_CACHE_LINE = 64


def mirror_network(modules: Iterable[nn.Module], inputs: Matrix) -> Network:
    """Give working memory to a chain of modules whose kinds are in KINDS. Networks may share their `inputs`."""
    layers: list[Layer] = []
    input_gradient = workspace(len(inputs))
    for module in modules:
        kind = KINDS[type(module)]
        weights, weight_gradient = _arrays(getattr(module, "weight", None))
        bias, bias_gradient = _arrays(getattr(module, "bias", None))
        width = module.out_features if isinstance(module, nn.Linear) else len(inputs) - (kind == DUELING)
        follows_parameters = bool(layers) and layers[-1].kind in (LINEAR, LAYER_NORM)
        in_place = follows_parameters and kind not in (LINEAR, LAYER_NORM, DUELING, activations.SILU)
        layer = Layer(
            kind=kind,
            inputs=inputs,
            input_gradient=input_gradient,
            outputs=inputs if in_place else workspace(width),
            output_gradient=input_gradient if in_place else workspace(width),
            weights=weights.reshape(width, len(weights) // width),
            weight_gradient=weight_gradient.reshape(width, len(weight_gradient) // width),
            bias=bias,
            bias_gradient=bias_gradient,
            epsilon=getattr(module, "eps", 0.0),
            scratch=workspace(BLOCK, len(inputs)) if kind == LINEAR else workspace(2),
        )
        layers.append(layer)
        inputs, input_gradient = layer.outputs, layer.output_gradient
    first, last = layers[0], layers[-1]
    return Network(
        layers=layers,
        inputs=first.inputs,
        input_gradient=first.input_gradient,
        outputs=last.outputs,
        output_gradient=last.output_gradient,
    )


def mirror_optimiser(optimiser: Optimiser) -> Descent:
    settings, arguments, lookahead = optimiser.settings, optimiser.arguments, optimiser.settings.lookahead
    is_adam, decoupled = settings.name != "RMSprop", settings.name == "AdamW"
    beta1, beta2 = arguments["betas"] if is_adam else (0.0, arguments["alpha"])
    return Descent(
        weights=flat(optimiser.weights),
        gradients=flat(optimiser.gradients),
        first_moment=flat(optimiser.first_moment),
        second_moment=flat(optimiser.second_moment),
        steps=flat(optimiser.steps),
        lr=optimiser.lr,
        is_adam=is_adam,
        beta1=beta1,
        beta2=beta2,
        epsilon=arguments["eps"],
        weight_decay=0.0 if decoupled else arguments["weight_decay"],
        decoupled_decay=arguments["weight_decay"] if decoupled else 0.0,
        max_norm=optimiser.config.clip_grad_val or 0.0,
        slow_weights=flat(optimiser.slow_weights),
        slow_rate=lookahead.alpha if lookahead else 0.0,
        slow_period=lookahead.k if lookahead else 0,
    )


def mirror_policy(distribution: Distribution) -> Policy:
    if isinstance(distribution, Categorical):
        edges = np.cumsum([0, *distribution.actions.choices], dtype=np.int64)
        size, numbers, parameter = len(edges) - 1, distribution.outputs, None
    else:
        edges = np.zeros(0, np.int64)
        size, numbers, parameter = distribution.size, 2 * distribution.size, distribution.log_std
    log_std, log_std_gradient = _arrays(parameter)
    return Policy(
        size=size,
        edges=edges,
        log_std=log_std,
        log_std_gradient=log_std_gradient,
        log_prob_slope=np.zeros(numbers),
        entropy_slope=np.zeros(numbers),
    )


def mirror_loss(config: LossConfig, symlog: bool = False) -> ValueFit:
    beta, delta = config.arguments.get("beta", 1.0), config.arguments.get("delta", 1.0)
    shapes = {"MSELoss": (2.0, math.inf), "SmoothL1Loss": (1 / beta, beta), "HuberLoss": (1.0, delta)}
    factor, corner = shapes[config.name]
    return ValueFit(factor=factor, corner=corner, symlog=symlog)


def workspace(rows: int, columns: int = BLOCK) -> Matrix:
    """Return zeros that start on a cache line: a vector that straddles two costs double."""
    size = rows * columns
    spare = np.zeros(size + _CACHE_LINE, np.float32)
    start = -spare.ctypes.data % _CACHE_LINE // spare.itemsize
    return spare[start : start + size].reshape(rows, columns)


def flat(tensor: torch.Tensor | None) -> Floats:
    """Return a tensor's memory as one row of numbers; None is an empty row."""
    return np.zeros(0, np.float32) if tensor is None else tensor.detach().view(-1).numpy()


def _arrays(parameter: torch.Tensor | None) -> tuple[Floats, Floats]:
    return flat(parameter), flat(None if parameter is None else parameter.grad)
