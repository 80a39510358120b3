"""Linear layers whose large products go to oneDNN.

Torch gives them to MKL, which leaves AVX-512 unused on AMD's processors and so runs at half of oneDNN's speed there.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lab.util.machine import is_amd

_LEAST_WEIGHTS = 2**16
_LEAST_PRODUCTS = 2**22  # below this, oneDNN's cost for each call outweighs its gain


def dense_layer(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    wide = inputs * outputs >= _LEAST_WEIGHTS and _one_dnn_is_faster()
    return (WideLinear if wide else nn.Linear)(inputs, outputs, bias)


@cache
def _one_dnn_is_faster() -> bool:
    wide_vectors = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide_vectors and is_amd() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class WideLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
        suits = not traced and input.is_cpu and input.dim() == 2 and input.dtype == torch.float32
        if suits and input.shape[0] * weight.numel() >= _LEAST_PRODUCTS:
            return _linear(input, weight, self.bias)
        return functional.linear(input, weight, self.bias)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.is_grad_enabled() and (weight.requires_grad or inputs.requires_grad):
        return _Product.apply(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


class _Product(torch.autograd.Function):
    """The oneDNN operator has no gradient of its own."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), wanted = context.saved_tensors, context.needs_input_grad
        return (
            _linear(gradient, weight.t()) if wanted[0] else None,
            _linear(gradient.t(), inputs.t()) if wanted[1] else None,
            gradient.sum(0) if wanted[2] else None,
        )
