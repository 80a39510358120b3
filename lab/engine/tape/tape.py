"""A recorded step, ready to be replayed on a CPU."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.engine.kernels import library
from lab.engine.recording.trace import Trace
from lab.engine.tape.layout import allocate, encode, tensor_of
from lab.engine.tape.lowering import Lowering
from lab.engine.tape.passes import optimise
from lab.engine.tape.program import Instruction


class Tape:
    """Reads its arguments from `inputs` and leaves its results in `outputs`. It keeps alive all that it points at."""

    def __init__(self, trace: Trace, inputs: list[Tensor], seconds: dict[str, float]) -> None:
        lowering = Lowering(trace)
        outputs = [torch.empty(location.shape, dtype=location.dtype) for location in trace.outputs]
        for output, location in zip(outputs, trace.outputs, strict=True):
            lowering.program.view_of(output).copy(lowering.view(location))
        self.instructions = optimise(lowering.program)
        allocate(self.instructions)
        self._inputs = inputs
        self._input_arrays, self._outputs = ([each.numpy() for each in tensors] for tensors in (inputs, outputs))
        self._library, self._seconds = library.load(), seconds
        self.differs = self._library.differs
        self._errors: dict[int, Exception | None] = {}  # by the instruction's address
        self._code: list[np.ndarray] = []
        self._parts: list[Callable[[], Any]] = []
        for in_torch, run in itertools.groupby(self.instructions, key=lambda each: each.call is not None):
            if in_torch:
                self._parts += [partial(self._call, each, list(map(tensor_of, each.views))) for each in run]
            else:
                self._parts.append(partial(self._library.run, self._assemble(list(run))))

    def load(self, arguments: Sequence[Any]) -> None:
        """Copy in the first arguments; any others keep their values."""
        targets, sources = [], []
        for tensor, array, argument in zip(self._inputs, self._input_arrays, arguments, strict=False):
            if type(argument) is Tensor:
                targets.append(tensor)
                sources.append(argument)
            else:
                array[...] = argument
        if targets:
            torch._foreach_copy_(targets, sources)

    def run(self, as_arrays: bool) -> Iterator[Any]:
        for part in self._parts:
            if failed := part():
                raise copy.copy(self._errors[failed]) or RuntimeError
        outputs = map(np.ndarray.copy, self._outputs)
        return outputs if as_arrays else map(torch.from_numpy, outputs)

    def as_function(self, holds: Callable[[], bool]) -> Callable[[list[Any]], np.ndarray | None]:
        """Return `load` and `run` in one, for a lone result. It gives None, having done nothing, unless `holds()`."""
        slots, parts, result = self._input_arrays, self._parts, self._outputs[0].copy

        def function(arguments: list[Any]) -> np.ndarray | None:
            if not holds():
                return None
            for position, argument in enumerate(arguments):
                slots[position][...] = argument
            for part in parts:
                if failed := part():
                    raise copy.copy(self._errors[failed]) or RuntimeError
            return result()

        return function

    def _assemble(self, instructions: list[Instruction]) -> int:
        rows = [(each, words) for each in instructions for words in encode(each, self._library)]
        self._code.append(np.array([*itertools.chain.from_iterable(words for _, words in rows), 0], np.int64))
        first = address = self._code[-1].ctypes.data
        for instruction, words in rows:
            self._errors[address] = instruction.error
            address += 8 * len(words)
        return first

    def _call(self, instruction: Instruction, tensors: list[Tensor]) -> None:
        assert instruction.call is not None
        start = perf_counter()
        instruction.call(tensors)
        self._seconds[instruction.name] = self._seconds.get(instruction.name, 0) + perf_counter() - start
