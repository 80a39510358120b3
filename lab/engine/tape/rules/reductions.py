"""Reductions, softmax, sorting and cumulative sums."""

import functools
import math
from typing import Any

import torch

from lab.engine.tape.program import View
from lab.engine.tape.rules.products import multiply
from lab.engine.tape.rules.registry import require, rule

_LONGEST_SORT = 256  # the kernel's time grows with the square of a row's length

rule("sum")(lambda out, x, dims=None, keepdim=False, dtype=None: x.to(out.dtype).sum(dims))
rule("prod")(lambda out, x, dims=None, keepdim=False, dtype=None: x.to(out.dtype).reduce("prod", dims))
rule("amax", "max.default")(lambda out, x, dims=None, keepdim=False: x.reduce("amax", dims))
rule("amin", "min.default")(lambda out, x, dims=None, keepdim=False: x.reduce("amin", dims))
rule("vdot")(lambda out, x, y: (x * y).sum())
rule("mean")(lambda out, x, dims=None, keepdim=False, dtype=None: x.to(out.dtype).mean(dims))
rule("any")(lambda out, x, dims=None, keepdim=False: _count(x.to(torch.bool), dims) > 0)
rule("all", "_is_all_true")(lambda out, x, dims=None, keepdim=False: _count(~x.to(torch.bool), dims).eq(0))
rule("var.correction")(lambda out, *arguments, **options: _moments(*arguments, **options)[0])
rule("std.correction")(lambda out, *arguments, **options: _moments(*arguments, **options)[0].sqrt())
rule("var_mean.correction")(lambda out, *arguments, **options: _moments(*arguments, **options))
rule("argmax")(lambda out, x, dim=None, keepdim=False: _extreme("amax", out, x, dim)[1])
rule("argmin")(lambda out, x, dim=None, keepdim=False: _extreme("amin", out, x, dim)[1])
rule("_softmax_backward_data")(lambda out, gradient, y, dim, dtype: y * (gradient - (gradient * y).sum(dim)))
rule("_log_softmax_backward_data")(lambda out, gradient, y, dim, dtype: gradient.addcmul(y.exp(), -gradient.sum(dim)))


def _count(flags: View, dims: Any) -> View:
    return flags if dims == [] else flags.sum(dims)


def _moments(x: View, dims: Any = None, correction: float | None = None, keepdim: bool = False) -> tuple[View, View]:
    require(x.numel)
    mean = x.mean(dims)
    shifted = x - x.restrided(mean.shape, x.strides)  # by its first element, so that equal values vary by exactly 0
    centred = shifted - shifted.mean(dims)
    freedom = x.numel // mean.numel - (1 if correction is None else correction)
    return (centred * centred).sum(dims) / max(freedom, 0), mean


@rule("std_mean.correction")
def std_mean(out: Any, *arguments: Any, **options: Any) -> tuple[View, View]:
    variance, mean = _moments(*arguments, **options)
    return variance.sqrt(), mean


def _extreme(kernel: str, out: Any, x: View, dim: int | None, keepdim: bool = False) -> tuple[View, View]:
    """Return the largest or least value, and the first position that holds it."""
    x, dim = (x.reshape((x.numel,)), 0) if dim is None or not x.shape else (x, dim)
    best, length = x.reduce(kernel, dim), x.shape[dim]
    positions = x.program.view_of(torch.arange(length)).reshape(
        (length,) + (1,) * (len(x.shape) - 1 - dim % len(x.shape))
    )
    return best, (x.eq(best) | x.ne(x)).where(positions, length).reduce("amin", dim)


rule("max.dim")(functools.partial(_extreme, "amax"))
rule("min.dim")(functools.partial(_extreme, "amin"))


@rule("linalg_vector_norm")
def norm(out: View, x: View, order: float = 2, dims: Any = None, keepdim: bool = False, dtype: Any = None) -> View:
    require(order in (1, 2, math.inf) and x.dtype == out.dtype)
    if order != 2:
        return x.abs().reduce("sum" if order == 1 else "amax", dims)
    if out.numel == 1 and x.dtype == torch.float32:  # in one pass, since this is how gradients are clipped
        row = x.reshape((1, x.numel))
        return multiply(row, row.transpose(0, 1)).sqrt()
    return (x * x).sum(dims).sqrt()


@rule("logsumexp")
def logsumexp(out: View, x: View, dims: list[int], keepdim: bool = False) -> View:
    top = (x := x.to(out.dtype)).reduce("amax", dims)
    top = top.abs().eq(math.inf).where(0, top)
    return (x - top).exp().sum(dims).log() + top


@rule("_softmax")
def softmax(out: View, x: View, dim: int, half_to_float: bool) -> View:
    odds = (x - x.reduce("amax", dim)).exp()
    return odds / odds.sum(dim)


@rule("_log_softmax")
def log_softmax(out: View, x: View, dim: int, half_to_float: bool) -> View:
    shifted = x - x.reduce("amax", dim)
    return shifted - shifted.exp().sum(dim).log()


def _accumulate(kernel: str, out: View, x: View, dim: int, dtype: Any = None) -> None:
    require(x.shape)
    out.program.emit(kernel, [out.movedim(dim, -1)], [x.to(out.dtype).movedim(dim, -1)], len(x.shape) - 1)


rule("cumsum")(functools.partial(_accumulate, "cumsum"))
rule("cumprod")(functools.partial(_accumulate, "cumprod"))


@rule("sort.default", "sort.stable")
def sort(out: Any, x: View, dim: int = -1, descending: bool = False, stable: bool = False) -> tuple[View, View]:
    require(x.shape and x.shape[dim] <= _LONGEST_SORT)
    rows, program = x.movedim(dim, -1), x.program
    rows = rows if rows.strides[-1] == 1 else rows.clone()
    values, indices = program.new(rows.shape, x.dtype), program.new(rows.shape, torch.int64)
    direction = program.constant(descending, torch.bool).expand(rows.shape[:-1])
    program.emit("sort", [values, indices], [rows, direction], len(rows.shape) - 1)
    return values.movedim(-1, dim), indices.movedim(-1, dim)


@rule("topk")
def topk(out: Any, x: View, count: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> tuple[View, ...]:
    return tuple(each.narrow(dim, 0, count) for each in sort(out, x, dim, largest))
