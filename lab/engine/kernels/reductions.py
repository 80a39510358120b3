"""Kernels that work along one axis: reductions, cumulative sums and sorting."""

import functools
import math
import operator
from collections.abc import Callable

import torch
from torch import float32, float64, int64

from lab.engine.kernels.functions import maximum, minimum
from lab.engine.kernels.language import LANES, Array, Number, Variable, lane_numbers, loop, number, vectors, when, where
from lab.engine.kernels.library import kernel

Combine = Callable[[Number, Number], Number]

_PARTIALS = 4  # independent partial results, so that one addition need not wait for the last


def _reduce(combine: Combine, neutral: float, out: Array, source: Array) -> None:
    """Set each out[i] from source[i, :], with vectors along whichever axis lies side by side."""
    (rows, length), dtype = source.shape, out.dtype
    if math.isinf(neutral) and not dtype.is_floating_point:
        neutral = torch.iinfo(dtype).max if neutral > 0 else torch.iinfo(dtype).min

    def total(terms: Array, lanes: int, count: Number | None = None) -> Number:
        partials = [Variable(number(neutral, dtype, lanes)) for _ in range(_PARTIALS)]
        whole = terms.shape[0] - terms.shape[0] % _PARTIALS
        for k in loop(0, whole, _PARTIALS):
            for offset, partial in enumerate(partials):
                partial.set(combine(partial.get(), terms.at(k + offset).load(lanes, count)))
        for k in loop(whole, terms.shape[0]):
            partials[0].set(combine(partials[0].get(), terms.at(k).load(lanes, count)))
        return functools.reduce(combine, [partial.get() for partial in partials])

    along = (source.strides[1] == 1) & (length >= LANES // 2)
    across = ~along & (source.strides[0] == 1) & (out.strides[0] == 1)
    with when(along):
        for i in loop(0, rows):
            rest = length % LANES
            whole = total(Array(source.at(i).address, dtype, (length // LANES,), (LANES,)), LANES)
            last = where(lane_numbers() < rest.to(torch.int32), source.at(i, length - rest).load(LANES, rest), neutral)
            out.at(i).store(combine(whole, last).fold(combine))
    with when(across):
        for i, count in vectors(rows):
            out.at(i).store(total(source.at(i), LANES, count), count)
    with when(~along & ~across):
        for i in loop(0, rows):
            out.at(i).store(total(source.at(i), 1))


def _accumulate(combine: Combine, neutral: float, out: Array, source: Array) -> None:
    wide = float64 if out.dtype.is_floating_point else int64
    for i in loop(0, out.shape[0]):
        total = Variable(number(neutral, wide))
        for k in loop(0, out.shape[1]):
            total.set(combine(total.get(), source.at(i, k).load().to(wide)))
            out.at(i, k).store(total.get())


_SIGNATURES = [(dtype, dtype) for dtype in (float32, float64, int64)]
_REDUCTIONS: dict[str, tuple[Combine, float]] = {
    "sum": (operator.add, 0),
    "prod": (operator.mul, 1),
    "amax": (maximum, -math.inf),
    "amin": (minimum, math.inf),
}
for _name, _settings in _REDUCTIONS.items():
    kernel(*_SIGNATURES, axes=(0, 1), name=_name)(functools.partial(_reduce, *_settings))
for _name in ("sum", "prod"):
    kernel(*_SIGNATURES, axes=(1, 1), name=f"cum{_name}")(functools.partial(_accumulate, *_REDUCTIONS[_name]))


@kernel(*[(dtype, int64, dtype, torch.bool) for dtype in (float32, float64, int64)], axes=(1, 1, 1, 0))
def sort(values: Array, indices: Array, source: Array, descending: Array) -> None:
    """Put each element of a dense row at its rank. That is stable, and for short rows quicker than branching."""
    length, down = source.shape[1], descending.load()
    positions = lane_numbers().to(int64)
    for i in loop(0, source.shape[0]):
        for k in loop(0, length):
            own, ranks = source.at(i, k).load(), Variable(number(0, int64, LANES))
            for start, count in vectors(length):
                others = source.at(i, start).load(LANES, count)
                less, more = _is_less(others, own), _is_less(own, others)
                before = where(down, more, less) | ~less & ~more & (positions + start < k)
                ranks.set(ranks.get() + (before & (positions + start < length)).to(int64))
            rank = ranks.get().fold(operator.add)
            values.at(i, rank).store(own)
            indices.at(i, rank).store(k)


def _is_less(x: Number, y: Number) -> Number:
    """NaN counts as the largest."""
    return (x < y) | (y != y) & (x == x)
