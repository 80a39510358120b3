"""Generated tensors in fenced memory, and the comparison of a tape with PyTorch on them."""

import ctypes
import math
import mmap
import random
from collections.abc import Callable
from contextlib import nullcontext
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lab.engine.recording.trace import Recorder
from lab.engine.tape.tape import Tape

LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 35, 64, 81]  # around the widths of SSE, AVX2 and AVX-512
LIBC = ctypes.CDLL(None)


def fenced(size: int, at_end: bool = True) -> Tensor:
    """Return bytes of 255 next to a page that cannot be touched: to read or write past them ends the process."""
    if not size:
        return torch.empty(0, dtype=torch.int64).view(torch.uint8)
    page, room = mmap.PAGESIZE, -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, room + 2 * page)
    for start in (0, page + room):
        assert LIBC.mprotect(ctypes.byref(ctypes.c_char.from_buffer(memory, start)), ctypes.c_size_t(page), 0) == 0
    return torch.frombuffer(memory, dtype=torch.uint8, count=size, offset=page + at_end * (room - size)).fill_(255)


def fence_temporaries(instructions) -> None:
    for buffer in {view.buffer for each in instructions for view in each.views if view.buffer.storage is None}:
        buffer.storage = fenced(buffer.size).untyped_storage()


class Recording:
    """A step without arguments as a tape. Its temporaries are each fenced, or else share an arena as usual."""

    def __init__(self, step: Callable, fence: bool = True) -> None:
        recorder, self.seconds = Recorder(torch.device("cpu"), []), {}
        recorder.run_recorded(step, (), {})
        recorder.undo()
        assert recorder.hazard is None, recorder.hazard
        with mock.patch("lab.engine.tape.tape.allocate", fence_temporaries) if fence else nullcontext():
            self.tape = Tape(recorder.trace, [], self.seconds)
        self.operators = {each.operator for each in recorder.trace.operations}
        self.names = [each.name for each in self.tape.instructions]

    def __call__(self) -> list[Tensor]:
        return list(self.tape.run(as_arrays=False))


class Draw:
    """Gives a case its tensors and choices: the same ones each time that it runs, but for their values."""

    def __init__(self, seed: int, dtype: torch.dtype = torch.float32, odd_values: bool = False) -> None:
        self.seed, self.dtype, self.odd_values = seed, dtype, odd_values
        self.memories: list[Tensor] = []  # each tensor's whole buffer, with the gaps and margins around it
        self._tensors: list[Tensor] = []
        self._fills: list[Callable] = []
        self._numbers, self._layouts = np.random.default_rng(seed), random.Random(seed)

    def restart(self) -> None:
        self.random, self.given = random.Random(self.seed), []
        self.pick = lambda *options: self.random.choice(options)
        self.shape = self.new_shape(self.pick(0, 1, 1, 2, 2, 2, 3, 3, 4, 5))

    def new_shape(self, rank: int) -> tuple[int, ...]:
        shape = [self.pick(*LENGTHS) for _ in range(rank)]
        while math.prod(shape) > 1500:
            shape[self.random.randrange(rank)] = self.pick(1, 2, 3)
        if rank and self.random.random() < 0.08:
            shape[self.random.randrange(rank)] = 0
        return tuple(shape)

    def ranked(self, *ranks: int) -> tuple[int, ...]:
        self.shape = self.new_shape(self.pick(*ranks))
        return self.shape

    def dim(self) -> int:
        return self.random.randrange(-(rank := max(len(self.shape), 1)), rank)

    def dims(self) -> list[int]:
        rank = max(len(self.shape), 1)
        return [dim - self.pick(0, rank) for dim in self.random.sample(range(rank), self.random.randint(1, rank))]

    def x(self, *shape: int, dtype=None, fill=None, written: bool = False) -> Tensor:
        """Return a tensor, by default of the draw's shape and type. One that is `written` repeats no element."""
        if len(self.given) == len(self._tensors):
            self._add(shape[0] if shape and isinstance(shape[0], tuple) else shape or self.shape, dtype, fill, written)
        tensor = self._tensors[len(self.given)].detach()
        self.given.append(tensor.requires_grad_(tensor.is_floating_point() and not written))
        return tensor

    def y(self, **options) -> Tensor:
        """Return a tensor that broadcasts to the draw's shape."""
        kept = self.shape[self.pick(0, 0, 0, 1, len(self.shape)) :]
        return self.x(tuple(self.pick(length, length, 1) for length in kept), **options)

    def own(self, *shape: int, **options) -> Tensor:
        return self.x(*shape, written=True, **options)

    def between(self, low: float, high: float, *shape: int, **options) -> Tensor:
        return self.x(*shape, fill=lambda size: self._numbers.uniform(low, high, size), **options)

    def index(self, low: int, high: int, *shape: int, dtype=torch.int64) -> Tensor:
        return self.x(*shape, dtype=dtype, fill=lambda size: self._numbers.integers(low, max(high, low + 1), size))

    def distinct(self, *shape: int) -> Tensor:
        return self.own(*shape, fill=self._numbers.permutation).requires_grad_(self.dtype.is_floating_point)

    def mask(self) -> Tensor:
        return self.y(dtype=torch.bool)

    def _add(self, shape, dtype, fill, written: bool) -> None:
        """Lay a tensor out plainly, or else transposed, sliced, expanded and offset."""
        dtype, pick, order = dtype or self.dtype, self._layouts.choice, list(range(len(shape)))[::-1]
        if plain := pick([True, False]):
            strides, offset = torch.empty(shape, device="meta").stride(), 0
        else:
            strides, stride, offset = [0] * len(shape), pick([1, 1, 2]), pick([0, 1, 5])
            for axis in pick([order, self._layouts.sample(order, len(order))]):
                if written or pick(range(5)):
                    strides[axis], stride = stride, stride * (shape[axis] + pick([0, 0, 1]) or 1)
        span = 1 + sum(max(length - 1, 0) * stride for length, stride in zip(shape, strides, strict=True))
        size = offset + span + (0 if plain else pick([0, 3]))
        memory = fenced(size * dtype.itemsize, at_end=pick([True, True, False])).view(dtype)
        self.memories.append(memory)
        self._tensors.append(memory.as_strided(shape, strides, offset))
        self._fills.append(lambda: memory.copy_(torch.from_numpy(fill(size) if fill else self._values(size, dtype))))
        self._fills[-1]()

    def _values(self, size: int, dtype: torch.dtype) -> np.ndarray:
        numbers = self._numbers
        if not dtype.is_floating_point:
            return numbers.integers(*{torch.bool: (0, 2), torch.uint8: (0, 256)}.get(dtype, (-9, 10)), size)
        round_ones = [0, -0.0, 1, -1, 0.5, 2, -2.5] + [math.nan, math.inf, -math.inf] * self.odd_values
        return np.where(numbers.random(size) < 0.15, numbers.choice(round_ones, size), numbers.normal(0, 2, size))

    def refill(self) -> None:
        for fill in self._fills:
            fill()

    @property
    def is_degenerate(self) -> bool:
        return not self.shape or any(not each.numel() for each in self._tensors)


def with_gradients(case: Callable, draw: Draw, backward: bool = True) -> Callable[[], list[Tensor]]:
    """Return a step that gives the case's results, and then the gradients of a random mixture of them."""

    def step() -> list[Tensor]:
        draw.restart()
        with torch.set_grad_enabled(backward):
            results = [each for each in tree_leaves(case(draw)) if each is not None]
        inputs, ends = ([each for each in tensors if each.requires_grad] for tensors in (draw.given, results))
        if backward and ends:
            seeds = [draw.between(-1, 1, tuple(end.shape), dtype=end.dtype).detach() for end in ends]
            results += [
                each for each in torch.autograd.grad(ends, inputs, seeds, allow_unused=True) if each is not None
            ]
        return [each.detach() for each in results]

    return step


def compare(step: Callable, draw: Draw, tolerance: float = 2e-5, calls: int = 1) -> Recording:
    """Record a step that has run once. On fresh values, hold its results and all of its memory to PyTorch's."""
    recording = Recording(step, fence=draw.seed % 3 > 0)
    types = {memory.dtype for memory in draw.memories}
    tolerance *= 200 if torch.float16 in types else 1e-6 if types - {torch.bool} == {torch.float64} else 1
    for call in range(calls):
        draw.refill()
        before, outcomes = [memory.clone() for memory in draw.memories], []
        for run in (recording, step):
            for memory, values in zip(draw.memories, before, strict=True):
                memory.copy_(values)
            torch.default_generator.manual_seed(call)
            outcomes.append([each.clone() for each in (*run(), *draw.memories)])
        for place, (got, expected) in enumerate(zip(*outcomes, strict=True)):
            assert_close(got, expected, tolerance, f"seed {draw.seed}, {draw.dtype}, {draw.shape}, result {place}")
    return recording


def assert_close(got: Tensor, expected: Tensor, tolerance: float, label: str) -> None:
    """Integers, NaNs and infinities must match. Sums cancel, so an error counts against the typical size too."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), label
    ours, theirs = got.numpy(), expected.numpy()
    if np.array_equal(ours, theirs, equal_nan=got.is_floating_point()):
        return
    tolerance *= got.is_floating_point()
    sizes = np.abs(theirs[np.isfinite(theirs)], dtype=np.float64)
    typical = max(1, np.median(sizes)) if sizes.size else 1
    wrong = ~np.isclose(ours, theirs, tolerance, tolerance * typical, equal_nan=True)
    assert not wrong.any(), f"{label}: {ours[wrong][:4]} in place of {theirs[wrong][:4]}"
