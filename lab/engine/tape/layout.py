"""Giving instructions their addresses: temporaries share an arena, and every view is checked against its buffer."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from lab.engine.kernels.library import KERNELS, LOOPS, Library
from lab.engine.tape.passes import uses_of
from lab.engine.tape.program import Buffer, Instruction, View

Axis = tuple[int, list[int]]  # a loop's length, and each operand's stride in it

_LINE = 64  # bytes in a cache line
_SHORTEST_INNER_LOOP = 8


def allocate(instructions: list[Instruction]) -> None:
    """Reuse a temporary's slot after its last reader, so that the step's working memory stays in the cache."""
    lives = {buffer: positions for buffer, positions in uses_of(instructions).items() if buffer.storage is None}
    births, deaths = (sorted(lives, key=lambda buffer: lives[buffer][end], reverse=True) for end in (0, -1))
    free: dict[int, list[int]] = defaultdict(list)
    top = 0
    for buffer in reversed(births):
        while lives[deaths[-1]][-1] < lives[buffer][0]:
            free[_room(deaths[-1])].append(deaths.pop().start)
        if free[_room(buffer)]:
            buffer.start = free[_room(buffer)].pop()
        else:
            buffer.start, top = top, top + _room(buffer)
    arena = torch.zeros(top, dtype=torch.uint8).untyped_storage()
    for buffer in lives:
        buffer.storage = arena


def _room(buffer: Buffer) -> int:
    """The extra line keeps buffers of the same round size from competing for the same sets of the cache."""
    return (buffer.size // _LINE + 1) * _LINE


def tensor_of(view: View) -> Tensor:
    storage, offset = _checked(view)
    return torch.empty(0, dtype=view.dtype).set_(storage, offset // view.dtype.itemsize, view.shape, view.strides)


def _checked(view: View) -> tuple[torch.UntypedStorage, int]:
    buffer = view.buffer
    assert buffer.storage is not None
    inside = view.offset >= 0 and min(view.strides, default=0) >= 0 and view.end <= buffer.size
    if not (inside or view.numel == 0) or buffer.start + buffer.size > buffer.storage.nbytes():
        raise IndexError(f"a view of shape {view.shape} and strides {view.strides} leaves its {buffer.size} bytes")
    return buffer.storage, buffer.start + view.offset


def encode(instruction: Instruction, library: Library) -> Iterator[list[int]]:
    """Yield the instruction as words: more than once, if its loops do not merge into the few that a kernel has."""
    views, loops = instruction.views, instruction.loops
    key = instruction.name, tuple(view.dtype for view in views)
    for view, axes in zip(views, KERNELS[key][1], strict=True):
        if view.shape[:loops] != views[0].shape[:loops] or len(view.shape) != loops + axes:
            raise IndexError(f"the shapes {[view.shape for view in views]} do not suit the kernel {instruction.name}")
    addresses = [storage.data_ptr() + offset for storage, offset in map(_checked, views)]
    nest = _merged(
        [(length, [view.strides[axis] for view in views]) for axis, length in enumerate(views[0].shape[:loops])]
    )
    nest = [(1, [0] * len(views))] * (LOOPS - len(nest)) + nest
    outer, inner = nest[:-LOOPS], nest[-LOOPS:]
    for indices in itertools.product(*(range(length) for length, _ in outer)):
        words = [length for length, _ in inner]
        for operand, (view, address) in enumerate(zip(views, addresses, strict=True)):
            skipped = sum(index * strides[operand] for index, (_, strides) in zip(indices, outer, strict=True))
            words += [address + skipped * view.dtype.itemsize, *(strides[operand] for _, strides in inner)]
            words += [*view.shape[loops:], *view.strides[loops:]]
        yield [library.addresses[key], 8 * (2 + len(words)), *words]


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """Order loops as the first operand lies in memory, join those that continue each other, and keep the last long."""
    nest: list[Axis] = []
    for length, strides in sorted((axis for axis in axes if axis[0] != 1), key=lambda axis: -axis[1][0]):
        if nest and nest[-1][1] == [length * stride for stride in strides]:
            length *= nest.pop()[0]
        nest.append((length, strides))
    return sorted(nest, key=lambda axis: axis[0]) if nest and nest[-1][0] < _SHORTEST_INNER_LOOP else nest
