"""The operators behind optimisers: fused Adam and AdamW, and those that take lists of tensors."""

import functools
from typing import Any

import torch

from lab.engine.tape.program import View
from lab.engine.tape.rules.registry import require, rule, rule_for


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


def foreach(name: str, outs: list[View] | None, targets: list[View], *arguments: Any, **options: Any) -> None:
    """Apply the rule for one tensor to each. Without `outs`, that is in place."""
    require(not any(isinstance(each, torch.dtype) or getattr(each, "shape", ()) for each in arguments))
    family = getattr(torch.ops.aten, "linalg_vector_norm" if name == "norm" else name)
    single = rule_for(family.Tensor if "Tensor" in family.overloads() else family.default)
    for position, (out, target) in enumerate(zip(outs or targets, targets, strict=True)):
        own = (each[position] if isinstance(each, list) else each for each in arguments)
        value = single(out, target, *own, **options)
        out.copy(value.reshape(()) if name == "norm" else value)


_FOREACH = "abs add addcdiv addcmul clamp_max clamp_min copy div lerp maximum minimum mul neg norm sqrt sub zero"
for _name in _FOREACH.split():
    rule(f"_foreach_{_name}")(functools.partial(foreach, _name))
rule("_fused_adam")(functools.partial(adam, False))
rule("_fused_adamw")(functools.partial(adam, True))
