"""Matrix products for small networks, where a BLAS library spends longer packing its operands than multiplying them."""

from collections.abc import Callable

import numpy as np

from lab.agent.fused.core.compiling import inlined, kernel
from lab.agent.fused.core.structs import Floats, Matrix, StridedMatrix
from lab.agent.fused.core.vectors import LANES, REGISTERS, Vector, load, repeat, store, total, transpose_square

WIDEST = LANES * REGISTERS // 8  # four rows of this many sums fill half of the registers


def _strip_of(lanes: int) -> Callable[..., None]:
    """Make the kernel that computes `lanes` columns of a product, four rows at a time, with the sums in registers."""

    @inlined
    def start(out: Matrix, bias: Floats, add: bool, row: int, column: int) -> Vector:
        return load(out, row, column, lanes) if add else repeat(bias[row] if len(bias) else np.float32(0), lanes)

    @inlined
    def strip(out: Matrix, left: StridedMatrix, right: Matrix, bias: Floats, add: bool, column: int) -> None:
        rows, depth = left.shape
        for row in range(0, rows - 3, 4):
            first = start(out, bias, add, row, column)
            second = start(out, bias, add, row + 1, column)
            third = start(out, bias, add, row + 2, column)
            fourth = start(out, bias, add, row + 3, column)
            for k in range(depth):
                shared = load(right, k, column, lanes)
                first += left[row, k] * shared
                second += left[row + 1, k] * shared
                third += left[row + 2, k] * shared
                fourth += left[row + 3, k] * shared
            store(out, row, column, first)
            store(out, row + 1, column, second)
            store(out, row + 2, column, third)
            store(out, row + 3, column, fourth)
        for row in range(rows - rows % 4, rows):
            last = start(out, bias, add, row, column)
            for k in range(depth):
                last += left[row, k] * load(right, k, column, lanes)
            store(out, row, column, last)

    return strip


_wide_strip, _half_strip, _narrow_strip = _strip_of(WIDEST), _strip_of(WIDEST // 2), _strip_of(LANES)


@kernel
def multiply(out: Matrix, left: StridedMatrix, right: Matrix, bias: Floats, add: bool, columns: int) -> None:
    """Set the first `columns` (a multiple of LANES) of `out` to `left @ right` plus `out` if `add`, else plus `bias`.

    An empty `bias` is none.
    """
    column = 0
    while column < columns:
        if columns - column >= WIDEST:
            _wide_strip(out, left, right, bias, add, column)
            column += WIDEST
        elif columns - column >= WIDEST // 2:
            _half_strip(out, left, right, bias, add, column)
            column += WIDEST // 2
        else:
            _narrow_strip(out, left, right, bias, add, column)
            column += LANES


@inlined
def dot(left: Matrix, left_row: int, right: Matrix, right_row: int, length: int) -> float:
    """Return the dot product of the first `length` numbers of two rows."""
    whole = length - length % LANES
    sums = repeat(0, LANES)
    for k in range(0, whole, LANES):
        sums += load(left, left_row, k, LANES) * load(right, right_row, k, LANES)
    result = total(sums)
    for k in range(whole, length):
        result += left[left_row, k] * right[right_row, k]
    return result


@inlined
def transpose(source: Matrix, target: Matrix, rows: int, columns: int) -> None:
    """Set `target[:columns, :rows]` to the transpose of `source[:rows, :columns]`; both are multiples of LANES."""
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            transpose_square(source, row, column, target)
