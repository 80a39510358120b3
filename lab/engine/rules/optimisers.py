"""The operators behind `torch.optim.Adam(fused=True)` and its AdamW."""

import functools
from typing import Any

import torch

from lab.engine.rules.registry import require, rule
from lab.engine.tape.views import View


def adam(decoupled: bool, out: None, *lists: list[View], lr: Any, weight_decay: float, **options: Any) -> None:
    require(not any(options.get(name) for name in ("amsgrad", "maximize", "grad_scale", "found_inf")))
    decays = [0.0, weight_decay] if decoupled else [weight_decay, 0.0]
    for weights, gradients, first, second, step in zip(*lists[:4], lists[5], strict=True):
        program, buffers = weights.program, (weights, first, second, gradients)
        require(all(each.is_contiguous and each.shape == weights.shape for each in buffers))
        *changed, gradients = (each.restrided((each.numel,), (1,)) for each in buffers)
        rate = lr if isinstance(lr, View) else program.constant(lr, torch.float64)
        numbers = [each.reshape(()).to(torch.float64) for each in (step, rate)]
        settings = program.constant([options["beta1"], options["beta2"], options["eps"], *decays], torch.float64)
        program.emit("adam", changed, [gradients, *numbers, settings], 0)


rule("_fused_adam")(functools.partial(adam, False))
rule("_fused_adamw")(functools.partial(adam, True))
