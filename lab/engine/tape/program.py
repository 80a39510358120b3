"""A list of instructions on views of buffers. Arithmetic on a view adds an instruction to its program."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.engine.kernels.language import TYPES
from lab.engine.kernels.library import KERNELS
from lab.engine.kernels.pointwise import COMPARISONS


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory. A temporary has no storage until the tape is laid out, and then shares one with others."""

    program: Program
    size: int  # in bytes, like `start` and a view's `offset`
    storage: torch.UntypedStorage | None = None
    start: int = 0


def _operator(name: str, *extra: Any, reflected: bool = False) -> Callable[..., View]:
    def apply(self: View, *other: Any) -> View:
        return self.program.pointwise(name, *((*other, self) if reflected else (self, *other)), *extra)

    return apply


def _rearranging(name: str) -> Callable[..., View]:
    """Borrow one of torch's view methods, by applying it to a tensor that has no memory."""

    def apply(self: View, *arguments: Any) -> View:
        moved = getattr(torch.empty_strided(self.shape, self.strides, device="meta"), name)(*arguments)
        offset = self.offset + int(moved.storage_offset()) * self.dtype.itemsize
        return View(self.buffer, offset, tuple(moved.shape), moved.stride(), self.dtype)

    return apply


@dataclass(eq=False, slots=True)
class View:
    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    __add__ = __radd__ = _operator("add", 1)
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__, __neg__ = _operator("sub", 1), _operator("rsub", 1), _operator("neg")
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__, eq, ne = map(_operator, ("lt", "gt", "eq", "ne"))
    __and__, __or__, __invert__ = map(_operator, ("bitwise_and", "bitwise_or", "bitwise_not"))
    abs, exp, log, sqrt, rsqrt = map(_operator, ("abs", "exp", "log", "sqrt", "rsqrt"))
    tanh, sigmoid, log1p, erf = map(_operator, ("tanh", "sigmoid", "log1p", "erf"))
    maximum, minimum, clamp, where = map(_operator, ("maximum", "minimum", "clamp", "where"))  # condition.where(a, b)
    addcmul = _operator("addcmul", 1)
    __getitem__, _view, permute, movedim = map(_rearranging, ("__getitem__", "view", "permute", "movedim"))
    narrow, unsqueeze, transpose = map(_rearranging, ("narrow", "unsqueeze", "transpose"))

    @property
    def program(self) -> Program:
        return self.buffer.program

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """One past the last byte that it reaches."""
        last = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + (last + 1) * self.dtype.itemsize if self.numel else self.offset

    @property
    def layout(self) -> list[tuple[int, int]]:
        """The lengths and strides of the axes that matter."""
        return [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]

    @property
    def is_contiguous(self) -> bool:
        return self.layout == View(self.buffer, 0, self.shape, dense_strides(self.shape), self.dtype).layout

    @property
    def fills_buffer(self) -> bool:
        return self.offset == 0 and self.numel * self.dtype.itemsize == self.end == self.buffer.size

    def coincides(self, other: View) -> bool:
        same_start = self.buffer is other.buffer and self.offset == other.offset
        return same_start and self.dtype == other.dtype and self.layout == other.layout

    def overlaps(self, other: View) -> bool:
        return self.buffer is other.buffer and self.offset < other.end and other.offset < self.end

    def restrided(self, shape: Sequence[int], strides: Sequence[int]) -> View:
        return View(self.buffer, self.offset, tuple(shape), tuple(strides), self.dtype)

    def expand(self, shape: Sequence[int]) -> View:
        if self.shape == shape:
            return self
        added = len(shape) - len(self.shape)
        if any(own not in (1, wanted) for own, wanted in zip(self.shape, shape[added:], strict=True)):
            raise ValueError(f"the shape {self.shape} cannot be broadcast to {shape}")
        kept = (stride * (length != 1) for length, stride in zip(self.shape, self.strides, strict=True))
        return self.restrided(shape, (0,) * added + tuple(kept))

    def reshape(self, shape: Sequence[int]) -> View:
        if self.shape == shape:
            return self
        try:
            return self._view(shape)
        except RuntimeError:
            return self.clone()._view(shape)

    def clone(self) -> View:
        """Return a contiguous copy."""
        return self.program.new(self.shape, self.dtype).copy(self)

    def to(self, dtype: torch.dtype) -> View:
        return self if dtype == self.dtype else self.program.new(self.shape, dtype, like=self).copy(self)

    def copy(self, source: Any) -> View:
        """Write a view or a number into this one."""
        source = source if isinstance(source, View) else self.program.constant(source, self.dtype)
        if self.dtype == source.dtype and self.dtype not in TYPES:  # no kernel knows it, but its bytes can be moved
            self._as_bytes().copy(source._as_bytes())
        elif not self.coincides(source := source.expand(self.shape)):
            self.program.emit("copy", [self], [source], len(self.shape))
        return self

    def _as_bytes(self) -> View:
        size = self.dtype.itemsize
        strides = (*(stride * size for stride in self.strides), 1)
        return View(self.buffer, self.offset, (*self.shape, size), strides, torch.uint8)

    def reduce(self, name: str, dims: Any = None) -> View:
        """Reduce these axes, or all, to a length of 1."""
        rank = len(self.shape)
        chosen = {dim % rank for dim in ([dims] if isinstance(dims, int) else dims or range(rank))} if rank else set()
        kept = [dim for dim in range(rank) if dim not in chosen]
        source = self if self.dtype.is_floating_point else self.to(torch.int64)
        source = source.permute(kept + sorted(chosen, key=lambda dim: -source.strides[dim]))
        out = self.program.new(source.shape[: len(kept)], source.dtype)
        self.program.emit(name, [out], [source.reshape((*out.shape, math.prod(source.shape[len(kept) :])))], len(kept))
        shape = [1 if dim in chosen else length for dim, length in enumerate(self.shape)]
        return out.restrided(shape, dense_strides(shape))

    def sum(self, dims: Any = None) -> View:
        return self.reduce("sum", dims)

    def mean(self, dims: Any = None) -> View:
        total = self.sum(dims)
        return total / (self.numel // max(total.numel, 1))


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Return strides with no gaps, given the axes from the outermost to the innermost."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], stride = stride, stride * max(shape[axis], 1)
    return tuple(strides)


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
