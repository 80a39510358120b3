"""A list of instructions, and the means to add to it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.engine.kernels.library import KERNELS
from lab.engine.kernels.pointwise import COMPARISONS
from lab.engine.tape.views import Buffer, View, dense_strides


class UnsupportedError(Exception):
    """No kernel covers this use of an operator, so PyTorch will run it."""


@dataclass(eq=False, slots=True)
class Instruction:
    name: str  # of a kernel, or of the operator that `call` calls
    writes: list[View]
    reads: list[View]
    loops: int = 0  # how many leading axes all of the views share
    error: Exception | None = None  # what it raises if the data is wrong
    call: Callable[[Sequence[Tensor]], None] | None = None  # takes the views as tensors

    @property
    def views(self) -> list[View]:
        return self.writes + self.reads


class Program:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._constants: dict[tuple[str, torch.dtype], View] = {}

    def new(self, shape: Sequence[int], dtype: torch.dtype = torch.float32, like: View | None = None) -> View:
        """Return a temporary, with its axes in the same order in memory as those of `like`."""
        order = like and 0 not in like.strides and sorted(range(len(shape)), key=lambda axis: -like.strides[axis])
        buffer = Buffer(self, math.prod(shape) * dtype.itemsize)
        return View(buffer, 0, tuple(shape), dense_strides(shape, order or None), dtype)

    def view_of(self, tensor: Tensor) -> View:
        storage = tensor.untyped_storage()
        offset = int(tensor.storage_offset()) * tensor.element_size()
        return View(Buffer(self, storage.nbytes(), storage), offset, tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def constant(self, value: Any, dtype: torch.dtype) -> View:
        """Return a number, or a list of them."""
        if (key := (repr(value), dtype)) not in self._constants:
            self._constants[key] = self.view_of(torch.from_numpy(np.array(value)).to(dtype, copy=True))
        return self._constants[key]

    def emit(
        self, name: str, writes: list[View], reads: list[View], loops: int, error: Exception | None = None
    ) -> None:
        instruction = Instruction(name, writes, reads, loops, error)
        if (name, tuple(view.dtype for view in instruction.views)) not in KERNELS:
            raise UnsupportedError
        if 0 not in instruction.views[0].shape[:loops]:
            self.instructions.append(instruction)

    def pointwise(self, name: str, *operands: Any, dtype: torch.dtype | None = None) -> View:
        """Apply a kernel to views and numbers, broadcast and converted to `dtype`, by default as torch would."""
        condition = [operands[0]] if name == "where" else []
        values = operands[len(condition) :]
        dtype = dtype or promoted(values)
        views = [each.to(dtype) if isinstance(each, View) else self.constant(each, dtype) for each in values]
        if not (dtype.is_floating_point or dtype.is_complex or (dtype == torch.bool and name.startswith("bitwise"))):
            dtype = torch.int64  # which gives the same low bits as a narrower type would
        reads = condition + [view.to(dtype) for view in views]
        shapes = {view.shape for view in reads} - {()}
        shape = min(shapes) if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        like = next(view for view in [*reads, None] if view is None or view.shape == shape)
        out = self.new(shape, torch.bool if name in COMPARISONS else dtype, like)
        self.emit(name, [out], [view.expand(shape) for view in reads], len(shape))
        return out


def promoted(operands: Sequence[Any]) -> torch.dtype:
    """Torch's rule: a number, or a tensor with no axes, counts only if it is of a higher kind, such as a float."""
    groups: list[list[torch.dtype]] = [[], [], []]
    for each in operands:
        if isinstance(each, View):
            groups[not each.shape].append(each.dtype)
        else:
            groups[2].append({bool: torch.bool, int: torch.int64}.get(type(each), torch.float32))
    dtypes = [functools.reduce(torch.promote_types, group) for group in groups if group]
    return max(dtypes, key=lambda dtype: (dtype != torch.bool) + dtype.is_floating_point)
