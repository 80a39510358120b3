"""Matrix products for small networks, where a BLAS library spends longer preparing its operands than multiplying."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import float32, int64

from lab.engine.kernels.functions import minimum
from lab.engine.kernels.language import LANES, REGISTERS, Array, Number, Variable, loop, number, vectors, when, where
from lab.engine.kernels.library import kernel

PLAIN, RECTIFY, GATE = range(3)  # a product may end in a ReLU, or in the gradient of one

WIDEST = REGISTERS // 8  # vectors in a row of a tile, whose six rows of sums then fill three quarters of the registers
DEPTH = 128  # terms summed at a time, so that their panel of the right matrix stays in the first cache
PANEL = DEPTH * WIDEST * LANES

_FEWEST_ROWS_TO_PACK = 12


@kernel((float32,) * 6 + (int64,), axes=(2, 1, 2, 2, 2, 2, 0))
def product(out: Array, panel: Array, left: Array, right: Array, start: Array, gate: Array, ending: Array) -> None:
    """Set `out` to `start + left @ right`, with vectors along its rows. Those are dense, as in `start` and `gate`.

    Either the rows or the columns of `right` are dense. `panel` is room to work in.
    """
    for batch in loop(0, out.shape[0]):
        _multiply(panel.at(0), ending.load(), *(each.at(batch) for each in (out, left, right, start, gate)))


def _multiply(panel: Array, ending: Number, out: Array, left: Array, right: Array, start: Array, gate: Array) -> None:
    (rows, depth), columns = left.shape, out.shape[1]
    for column, width in _blocks(columns, sorted({WIDEST * LANES, 2 * LANES, LANES}, reverse=True), overhang=True):
        count = minimum(columns - column, LANES) if width == LANES else None
        for k in loop(0, depth, DEPTH):
            terms = minimum(depth - k, DEPTH)
            packed = _pack(_corner(right, k, column, (terms, minimum(columns - column, width))), panel, width, rows)
            so_far = Array(
                where(k == 0, start.address, out.address),
                float32,
                (),
                (where(k == 0, start.strides[0], out.strides[0]), 1),
            )
            last = where(k + terms == depth, ending, PLAIN)
            for row, height in _blocks(rows, (6, 4, 2, 1)):
                corners = (_corner(each, row, column, (height, width), dense=True) for each in (out, so_far, gate))
                _tile(_corner(left, row, k, (height, terms)), packed, last, count, *corners)


def _tile(
    left: Array, right: Array, ending: Number, count: Number | None, out: Array, start: Array, gate: Array
) -> None:
    """Keep a few rows of sums in registers while all of their terms go by."""
    rows, columns = range(out.shape[0]), range(0, out.shape[1], LANES)
    sums = {position: Variable(start.at(*position).load(LANES, count)) for position in itertools.product(rows, columns)}
    for k in loop(0, left.shape[1]):
        shared = {column: right.at(k, column).load(LANES, count) for column in columns}
        for row in rows:
            factor = number(left.at(row, k).load(), lanes=LANES)
            for column in columns:
                sums[row, column].set(sums[row, column].get() + factor * shared[column])
    with when(ending == RECTIFY):
        for total in sums.values():
            total.set(where(total.get() < 0, 0, total.get()))
    with when(ending == GATE):
        for position, total in sums.items():
            total.set(where(gate.at(*position).load(LANES, count) <= 0, 0, total.get()))
    for position, total in sums.items():
        out.at(*position).store(total.get(), count)


def _pack(right: Array, panel: Array, width: int, uses: Number) -> Array:
    """Return a strip of the right matrix with dense rows: where it lies if that will do, or else in `panel`."""
    (terms, columns), packed = right.shape, replace(panel, strides=(width, 1))
    transposed = right.strides[1] != 1
    scattered = (right.strides[0] != width) | (right.address % (4 * LANES) != 0)
    copied = ~transposed & scattered & (uses >= _FEWEST_ROWS_TO_PACK)
    with when(transposed):
        for column in loop(0, width, LANES):
            for k in loop(0, terms, LANES):
                count = minimum(terms - k, LANES)
                lines = [right.at(k, minimum(column + i, columns - 1)).load(LANES, count) for i in range(LANES)]
                for i, line in enumerate(_transpose(lines)):
                    packed.at(k + i, column).store(line)
    with when(copied):
        for k in loop(0, terms):
            for offset in range(0, width, LANES):
                source = replace(right, strides=(right.strides[0], 1)).at(k, offset)
                packed.at(k, offset).store(source.load(LANES, columns if width == LANES else None))
    moved = transposed | copied
    return Array(where(moved, panel.address, right.address), float32, (), (where(moved, width, right.strides[0]), 1))


def _transpose(lines: list[Number]) -> list[Number]:
    """log2(LANES) perfect shuffles transpose a square."""
    half = LANES // 2
    zips = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
    for _ in range(half.bit_length()):
        lines = [lines[i].shuffle(lines[i + half], picks) for i in range(half) for picks in zips]
    return lines


@kernel((float32,) * 4, axes=(2, 2, 2, 2))
def dots(out: Array, left: Array, right: Array, start: Array) -> None:
    """Set `out` to `start + left @ right`, with vectors along the terms, which are dense. This suits a narrow `out`."""
    for batch in loop(0, out.shape[0]):
        for row in loop(0, out.shape[1]):
            for column, width in _blocks(out.shape[2], (4, 1)):
                sums = [Variable(number(0, float32, LANES)) for _ in range(width)]
                for k, count in vectors(left.shape[2]):
                    shared = left.at(batch, row, k).load(LANES, count)
                    for i, total in enumerate(sums):
                        total.set(total.get() + shared * right.at(batch, k, column + i).load(LANES, count))
                for i, total in enumerate(sums):
                    position = batch, row, column + i
                    out.at(*position).store(start.at(*position).load() + total.get().fold(operator.add))


def _blocks(length: Number, sizes: Sequence[int], overhang: bool = False) -> Iterator[tuple[Number, int]]:
    """Cover an axis with blocks, the largest first. With `overhang`, the smallest may reach past its end."""
    done = number(0)
    for size in sizes:
        stop = length if overhang and size == sizes[-1] else length - (length - done) % size
        for start in loop(done, stop, size):
            yield start, size
        done = stop


def _corner(matrix: Array, row: Number, column: Number, shape: tuple[object, ...], dense: bool = False) -> Array:
    strides = (matrix.strides[0], 1) if dense else matrix.strides
    return Array(replace(matrix, strides=strides).at(row, column).address, float32, shape, strides)
