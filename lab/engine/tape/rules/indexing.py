"""Gathering, scattering and indexing with tensors."""

import functools
import operator
from typing import Any

import numpy as np
import torch

from lab.engine.tape.program import View
from lab.engine.tape.rules.registry import require, rule


class IndexOutOfRangeError(IndexError, RuntimeError):
    """Torch raises one or the other, depending on the operator."""


def _move(kernel: str, table: View, axis: tuple[int, int], index: View, values: View) -> None:
    """Carry `values` to or from `table`, which has their shape, at `index` steps along an axis of (length, stride)."""
    length, stride = axis
    choices = table.restrided((*table.shape, length), (*table.strides, stride))
    out, source = (values, choices) if kernel == "gather" else (choices, values)
    error = IndexOutOfRangeError(f"an index is out of range in a recorded {kernel} of shape {values.shape}")
    table.program.emit(kernel, [out], [index.to(torch.int64).expand(values.shape), source], len(values.shape), error)


def _along(kernel: str, table: View, dim: int, index: View, values: View) -> None:
    require(table.shape and len(table.shape) == len(values.shape))
    strides = list(table.strides)
    axis, strides[dim] = (table.shape[dim], strides[dim]), 0
    _move(kernel, table.restrided(values.shape, strides), axis, index, values)


def _lined_up(index: View, dim: int, rank: int) -> View:
    require(rank)
    return index.reshape([index.numel if axis == dim % rank else 1 for axis in range(rank)])


@rule("gather")
def gather(out: View, x: View, dim: int, index: View, sparse_grad: bool = False) -> None:
    _along("gather", x, dim, index, out)


@rule("index_select")
def index_select(out: View, x: View, dim: int, index: View) -> None:
    _along("gather", x, dim, _lined_up(index, dim, len(x.shape)), out)


@rule("embedding")
def embedding(out: View, table: View, index: View, *_: Any) -> None:
    rows = table.restrided(out.shape, (0,) * len(index.shape) + table.strides[1:])
    _move("gather", rows, (table.shape[0], table.strides[0]), index.unsqueeze(-1), out)


@rule("embedding_dense_backward")
def embedding_backward(out: View, gradient: View, index: View, count: int, padding: int, by_frequency: bool) -> None:
    require(not by_frequency)
    rows = gradient.reshape((index.numel, out.shape[1]))
    index_add(out, out.program.constant(0, out.dtype), 0, index, rows)
    if padding >= 0:
        out[padding].copy(0)


@rule("flip")
def flip(out: View, x: View, dims: list[int]) -> View:
    require(x.shape)
    for dim in dims:
        backwards = x.program.constant(list(range(x.shape[dim]))[::-1], torch.int64)
        index_select(flipped := x.program.new(x.shape, x.dtype), x, dim, backwards)
        x = flipped
    return x


@rule("scatter.src", "scatter.value")
def scatter(out: View, x: View, dim: int, index: View, source: Any, kernel: str = "scatter") -> None:
    source = source if isinstance(source, View) else out.program.constant(source, out.dtype).expand(index.shape)
    require(len(source.shape) == len(index.shape))
    _along(kernel, out.copy(x), dim, index, source.restrided(index.shape, source.strides))


rule("scatter_add")(functools.partial(scatter, kernel="scatter_add"))


@rule("index_add")
def index_add(out: View, x: View, dim: int, index: View, source: View, alpha: float = 1) -> None:
    index = _lined_up(index, dim, len(out.shape))
    _along("scatter_add", out.copy(x), dim, index, source if alpha == 1 else source * alpha)


@rule("index.Tensor")
def index(out: View, x: View, indices: list[View | None]) -> None:
    _move("gather", *_indexed(x, indices), out)


@rule("index_put")
def index_put(out: View, x: View, indices: list[View | None], values: View, accumulate: bool = False) -> Any:
    if len(indices) == 1 and (mask := indices[0]) and mask.dtype == torch.bool and not (values.shape or accumulate):
        return mask.reshape(mask.shape + (1,) * (len(x.shape) - len(mask.shape))).where(values, x)
    table, axis, offsets = _indexed(out, indices)
    require(len(values.shape) <= len(table.shape) and values.buffer is not out.buffer)
    out.copy(x)
    _move("scatter_add" if accumulate else "scatter", table, axis, offsets, values.expand(table.shape))
    return None


def _indexed(x: View, indices: list[View | None]) -> tuple[View, tuple[int, int], View]:
    """Fold the indexed axes into one, on which the indices make one offset: -1, if any of them is out of range."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    require(x.numel and all(index.dtype in (torch.int64, torch.int32) for index in given.values()))
    offsets, faults = [], []
    for dim, index in given.items():
        counted = (index < 0).where(index + x.shape[dim], index)
        offsets.append(counted * x.strides[dim])
        faults.append(counted.clamp(0, x.shape[dim] - 1).ne(counted))
    offset = functools.reduce(operator.or_, faults).where(-1, functools.reduce(operator.add, offsets))
    rest = [(length, x.strides[dim]) for dim, length in enumerate(x.shape) if dim not in given]
    at = min(given) if np.ptp(list(given)) < len(given) else 0  # indices that are apart put their axes first
    axes = [*rest[:at], *((length, 0) for length in offset.shape), *rest[at:]]
    span = 1 + sum((x.shape[dim] - 1) * x.strides[dim] for dim in given)
    table = x.restrided([length for length, _ in axes], [stride for _, stride in axes])
    return table, (span, 1), offset.reshape(offset.shape + (1,) * (len(rest) - at))


@rule("_assert_async")
def assertion(out: None, condition: View, message: str = "an assertion in a recorded step failed") -> None:
    condition.program.emit("require", [], [condition.to(torch.bool)], len(condition.shape), ValueError(message))
