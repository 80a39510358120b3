"""Matrix products, each by whichever kernel suits its shape."""

from typing import Any

import torch

from lab.engine.kernels.language import LANES
from lab.engine.kernels.products import PANEL, PLAIN
from lab.engine.tape.program import View
from lab.engine.tape.rules.registry import require, rule

# Multiply-adds from which PyTorch's BLAS is quicker: on one thread, and where it can use several.
_MOST_ALONE, _MOST_WITH_THREADS = 2**30, 2**24
_CYCLES_TO_COPY = 1.5  # one element, across the grain

rule("mm", "bmm")(lambda out, left, right: multiply(left, right))
rule("mv")(lambda out, matrix, vector: multiply(matrix, vector.unsqueeze(1)))
rule("dot")(lambda out, left, right: multiply(left.unsqueeze(0), right.unsqueeze(1)))


@rule("addmm.default", "baddbmm.default")
def add_product(out: View, start: View, left: View, right: View, beta: float = 1, alpha: float = 1) -> View:
    require(beta == alpha == 1)
    return multiply(left, right, start)


@rule("_linear_pointwise.default")
def linear(out: View, inputs: View, weight: View, bias: View | None, activation: str, *_: Any) -> View:
    require(activation == "none" and len(inputs.shape) == 2)
    return multiply(inputs, weight.transpose(0, 1), bias)


def multiply(left: View, right: View, start: View | None = None) -> View:
    """Return `start + left @ right`, for matrices or batches of them."""
    program, (*batch, rows, depth), columns = left.program, left.shape, right.shape[-1]
    require(rows * depth * columns < (_MOST_ALONE if torch.get_num_threads() == 1 else _MOST_WITH_THREADS))
    shape = (*batch, rows, columns)
    if not depth or not rows * columns:
        return program.new(shape, left.dtype).copy(start or 0)
    flipped = _flip(right), _flip(left)
    copy_back = _CYCLES_TO_COPY * rows * columns * (rows > 1 and columns > 1)
    costs = [_cycles_of_product(left, right), _cycles_of_product(*flipped) + copy_back, _cycles_of_dots(left, right)]
    if min(costs) == costs[0]:
        return _product(left, right, start and start.expand(shape))
    if min(costs) == costs[1]:
        return _flip(_product(*flipped, start and _flip(start.expand(shape))))
    out = program.new(shape, left.dtype)
    views = [
        out,
        _dense_rows(left),
        _flip(_dense_rows(_flip(right))),
        (start or program.constant(0, left.dtype)).expand(shape),
    ]
    if rows > columns:  # the kernel takes four columns at a time
        views = [_flip(views[position]) for position in (0, 2, 1, 3)]
    program.emit("dots", views[:1], views[1:], len(batch))
    return out


def _product(left: View, right: View, start: View | None) -> View:
    program, batch = left.program, left.shape[:-2]
    start = start or program.constant([0] * right.shape[-1], left.dtype).expand((*left.shape[:-1], right.shape[-1]))
    out, panel = program.new(start.shape, left.dtype), program.new((PANEL,)).expand((*batch, PANEL))
    right = right if _has_dense_rows(_flip(right)) else _dense_rows(right)
    if not _has_dense_rows(start):  # where its rows are all the same, one will do
        rows = [1 if stride == 0 else length for length, stride in zip(start.shape[:-1], start.strides, strict=False)]
        start = start.restrided((*rows, start.shape[-1]), start.strides).clone().expand(start.shape)
    ending = program.constant(PLAIN, torch.int64).expand(batch)
    program.emit("product", [out, panel], [left, right, start, start, ending], len(batch))
    return out


def _cycles_of_product(left: View, right: View) -> float:
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    packing = 0 if _has_dense_rows(right) else 100 * _vectors(depth) * _vectors(columns)
    return packing + rows * (depth + 2) * max(0.55 * _vectors(columns), 1 if rows > 3 else 4 / rows)


def _cycles_of_dots(left: View, right: View) -> float:
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    copied = sum(each.shape[-2] * depth for each in (left, _flip(right)) if not _has_dense_rows(each))
    return _CYCLES_TO_COPY * copied + rows * columns * (6 + _vectors(depth))


def _vectors(length: int) -> int:
    return -(-length // LANES)


def _flip(matrix: View) -> View:
    return matrix.restrided(*((*each[:-2], each[-1], each[-2]) for each in (matrix.shape, matrix.strides)))


def _has_dense_rows(matrix: View) -> bool:
    return matrix.strides[-1] == 1 or matrix.shape[-1] == 1


def _dense_rows(matrix: View) -> View:
    return matrix.restrided(matrix.shape, (*matrix.strides[:-1], 1)) if _has_dense_rows(matrix) else matrix.clone()
