"""Kernels whose addresses depend on data. Each checks every index, and fails rather than leave its buffer."""

import torch
from torch import float32, float64, int64

from lab.engine.kernels.language import LANES, TYPES, Array, finish, loop, vectors, when
from lab.engine.kernels.library import kernel


def _pick(choices: Array, index: Array) -> Array:
    position = index.load()
    with when((position < 0) | (position >= choices.shape[0])):
        finish(1)
    return choices.at(position)


@kernel(*[(dtype, int64, dtype) for dtype in TYPES], axes=(0, 0, 1))
def gather(out: Array, index: Array, source: Array) -> None:
    one_dense_row = (index.strides[0] == 0) & (source.strides[0] == 1) & (out.strides[0] == 1)
    with when(one_dense_row):
        for i, count in vectors(out.shape[0]):
            out.at(i).store(_pick(source.at(i), index).load(LANES, count), count)
    with when(~one_dense_row):
        for i in loop(0, out.shape[0]):
            out.at(i).store(_pick(source.at(i), index.at(i)).load())


@kernel(*[(dtype, int64, dtype) for dtype in TYPES], axes=(1, 0, 0))
def scatter(out: Array, index: Array, source: Array) -> None:
    for i in loop(0, out.shape[0]):
        _pick(out.at(i), index.at(i)).store(source.at(i).load())


@kernel(*[(dtype, int64, dtype) for dtype in (float32, float64, int64)], axes=(1, 0, 0))
def scatter_add(out: Array, index: Array, source: Array) -> None:
    for i in loop(0, out.shape[0]):
        position = _pick(out.at(i), index.at(i))
        position.store(position.load() + source.at(i).load())


@kernel((torch.bool,))
def require(condition: Array) -> None:
    for i in loop(0, condition.shape[0]):
        with when(~condition.at(i).load()):
            finish(1)
