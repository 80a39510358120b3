"""Dense layers whose weights are perturbed by a learnt amount of factorised noise (Fortunato et al., 2018)."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lab.agent.nets.network import Network


class NoisyLinear(nn.Linear):
    """Takes over the weights of `plain` as its means. `noise` holds a number for each input, then for each output."""

    def __init__(self, plain: nn.Linear, sigma: float, noise: Tensor) -> None:
        super().__init__(plain.in_features, plain.out_features, bias=False, device="meta")
        self.weight, self.bias = plain.weight, plain.bias
        start = sigma / math.sqrt(self.in_features)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, start))
        self.bias_sigma = None if self.bias is None else nn.Parameter(torch.full_like(self.bias, start))
        self.noise = noise

    def forward(self, input: Tensor) -> Tensor:
        incoming, outgoing = self.noise[: self.in_features], self.noise[self.in_features :]
        weight = torch.addcmul(self.weight, self.weight_sigma, outgoing[:, None] * incoming)
        bias = None if self.bias_sigma is None else torch.addcmul(self.bias, self.bias_sigma, outgoing)
        return functional.linear(input, weight, bias)


def make_noisy(network: Network, sigma: float) -> Network:
    """Make the layers of its body and its head noisy, in place.

    All their noise is one vector, `network.noise`. It is no part of the saved weights, so a loaded policy has none.
    """
    dense = {name: layer for name, layer in network.body.named_children() if isinstance(layer, nn.Linear)}
    sizes = [layer.in_features + layer.out_features for layer in (*dense.values(), network.head)]
    noise = network.head.weight.new_zeros(sum(sizes))
    network.register_buffer("noise", noise, persistent=False)
    *parts, last = noise.split(sizes)
    for (name, layer), part in zip(dense.items(), parts, strict=True):
        network.body.add_module(name, NoisyLinear(layer, sigma, part))
    network.head = NoisyLinear(network.head, sigma, last)
    return network.eval()


def redraw_noise(network: Network, draw: Callable[[Callable[[np.random.Generator], np.ndarray]], Tensor]) -> None:
    """Fill a noisy network's noise with sign(x)·√|x| of unit normal x. `draw` is its algorithm's."""
    noise = network.get_buffer("noise")
    size = len(noise)

    def sample(rng: np.random.Generator) -> np.ndarray:
        normal = rng.standard_normal(size, dtype=np.float32)
        return np.copysign(np.sqrt(np.abs(normal)), normal)

    noise.copy_(draw(sample))
