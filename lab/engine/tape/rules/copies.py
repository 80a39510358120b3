"""Operators that fill, copy, convert and join."""

from typing import Any

import torch

from lab.engine.tape.program import View
from lab.engine.tape.rules.registry import require, rule

rule("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")(lambda out, *_, **options: None)
rule("zero", "zeros", "zeros_like", "new_zeros", "_efficientzerotensor")(lambda out, *_, **options: 0)
rule("ones", "ones_like", "new_ones")(lambda out, *_, **options: 1)
rule("fill", "full", "full_like", "new_full", "scalar_tensor")(lambda out, *arguments, **options: arguments[-1])
rule("clone", "_to_copy")(lambda out, x, **options: x)
rule("copy")(lambda out, _, source, non_blocking=False: source.expand(out.shape))

for _factory in (torch.arange, torch.linspace, torch.eye):
    rule(_factory.__name__)(lambda out, *arguments, make=_factory, **options: _made(out, make, arguments, options))


def _made(out: View, make: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> View:
    require(not any(isinstance(each, View) for each in arguments))
    return out.program.view_of(make(*arguments, **options))


@rule("cat")
def cat(out: View, parts: list[View], dim: int = 0) -> None:
    start = 0
    for part in filter(lambda part: part.numel, parts):
        out.narrow(dim, start, part.shape[dim]).copy(part)
        start += part.shape[dim]


@rule("stack")
def stack(out: View, parts: list[View], dim: int = 0) -> None:
    cat(out, [part.unsqueeze(dim) for part in parts], dim)


@rule("repeat")
def repeat(out: View, x: View, counts: list[int]) -> None:
    lengths = (1,) * (len(counts) - len(x.shape)) + x.shape
    require(out.is_contiguous)
    tiles = out.reshape([each for pair in zip(counts, lengths, strict=True) for each in pair])
    tiles.copy(x.reshape([each for length in lengths for each in (1, length)]))


@rule("select_backward")
def select_backward(out: View, gradient: View, shape: list[int], dim: int, index: int) -> None:
    _cleared(out, gradient).movedim(dim, 0)[index].copy(gradient)


@rule("slice_backward")
def slice_backward(out: View, gradient: View, shape: list[int], dim: int, start: int, end: int, step: int) -> None:
    _cleared(out, gradient).movedim(dim, 0)[start:end:step].movedim(0, dim).copy(gradient)


def _cleared(out: View, part: View) -> View:
    return out if part.numel == out.numel else out.copy(0)
