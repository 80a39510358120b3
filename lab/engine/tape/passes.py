"""Taking work out of a program without changing what it computes."""

from collections import defaultdict
from dataclasses import replace

import torch

from lab.engine.kernels.products import GATE, RECTIFY
from lab.engine.tape.program import Buffer, Instruction, Program, View

Uses = dict[Buffer, list[int]]  # the positions of the instructions that touch each buffer


def optimise(program: Program) -> list[Instruction]:
    return _write_in_place(_fuse_rectifiers(_drop_unused(program.instructions)))


def uses_of(instructions: list[Instruction]) -> Uses:
    uses: Uses = defaultdict(list)
    for position, instruction in enumerate(instructions):
        for buffer in dict.fromkeys(view.buffer for view in instruction.views):
            uses[buffer].append(position)
    return uses


def _drop_unused(instructions: list[Instruction]) -> list[Instruction]:
    """A call to PyTorch always stays, as it may draw random numbers or raise an error."""
    needed: set[Buffer] = set()
    kept = []
    for each in reversed(instructions):
        if (
            each.call
            or each.error
            or any(view.buffer.storage is not None or view.buffer in needed for view in each.writes)
        ):
            needed.update(view.buffer for view in each.views)
            kept.append(each)
    return kept[::-1]


def _fuse_rectifiers(instructions: list[Instruction]) -> list[Instruction]:
    """Let a product apply the ReLU, or its gradient, that alone reads it, while the sums are still in registers."""
    uses, absorbed, fused = uses_of(instructions), set(), set()
    for position, each in enumerate(instructions):
        if each.name not in ("relu", "relu_backward") or each.call or each.reads[0].buffer.storage is not None:
            continue
        first, *others = uses[each.reads[0].buffer]
        product = instructions[first]
        if product.name != "product" or others != [position] or first in fused:
            continue
        sums = product.writes[0]
        dense = all(view.is_contiguous and view.numel == sums.numel for view in [sums, *each.views])
        if not dense or any(view.buffer is sums.buffer for view in each.reads[1:]):
            continue
        inputs = {view.buffer for view in product.reads}
        if any(view.buffer in inputs for between in instructions[first + 1 : position + 1] for view in between.writes):
            continue
        out, _, *gate = (view.restrided(sums.shape, sums.strides) for view in each.views)
        ending = out.program.constant(GATE if gate else RECTIFY, torch.int64).expand(product.reads[4].shape)
        reads = [*product.reads[:3], *(gate or product.reads[3:4]), ending]
        instructions[position] = replace(product, writes=[out, product.writes[1]], reads=reads)
        absorbed.add(first)
        fused.add(position)
    return [each for position, each in enumerate(instructions) if position not in absorbed]


def _write_in_place(instructions: list[Instruction]) -> list[Instruction]:
    """Where a temporary ends by being copied whole, build it at its destination instead."""
    uses, dropped = uses_of(instructions), set()
    for position, each in enumerate(instructions):
        if each.name != "copy" or each.call:
            continue
        target, source = each.views
        positions = uses[source.buffer]
        alike = target.dtype == source.dtype and target.layout == source.layout and target.buffer is not source.buffer
        if source.buffer.storage is not None or not source.fills_buffer or not alike or positions[-1] != position:
            continue
        own = [view for at in positions for view in instructions[at].views if view.buffer is source.buffer]
        rivals = [instructions[at] for at in uses[target.buffer] if positions[0] <= at < position and at not in dropped]
        if any(view.dtype != source.dtype for view in own):
            continue
        if any(_disturbs(rival, target, source, rival is instructions[positions[0]]) for rival in rivals):
            continue
        for at in positions[:-1]:
            for views in (instructions[at].writes, instructions[at].reads):
                views[:] = [_moved(view, target) if view.buffer is source.buffer else view for view in views]
        uses[target.buffer] = sorted({*uses[target.buffer], *positions})
        dropped.add(position)
    return [each for position, each in enumerate(instructions) if position not in dropped]


def _disturbs(rival: Instruction, target: View, source: View, is_first: bool) -> bool:
    """The instruction that begins the temporary may read the destination, if it goes element by element."""
    pointwise = not rival.call and all(len(view.shape) == rival.loops for view in rival.views)
    harmless = is_first and pointwise and rival.writes[0].coincides(source)
    return any(view.overlaps(target) and not (harmless and view.coincides(target)) for view in rival.views)


def _moved(view: View, target: View) -> View:
    return replace(view, buffer=target.buffer, offset=view.offset + target.offset)
