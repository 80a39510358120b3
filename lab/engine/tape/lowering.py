"""Turning each recorded operator into instructions, by its rule if it has one, and otherwise into a call to PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lab.engine.recording.trace import Location, Operation, Trace
from lab.engine.tape.program import Buffer, Instruction, Program, UnsupportedError, View
from lab.engine.tape.rules import rule_for
from lab.engine.trees import leaves_of, map_leaves


class Lowering:
    def __init__(self, trace: Trace) -> None:
        self.program = Program()
        self._buffers = [
            Buffer(self.program, size, trace.lasting.get(number)) for number, size in enumerate(trace.sizes)
        ]
        self._owned = set(self._buffers)  # by the step's own tensors, rather than by a rule
        for operation in trace.operations:
            self._lower(operation)

    def view(self, location: Any) -> Any:
        if not isinstance(location, Location):
            return location
        offset = location.offset * location.dtype.itemsize
        return View(self._buffers[location.storage], offset, location.shape, location.strides, location.dtype)

    def _lower(self, operation: Operation) -> None:
        instructions, start = self.program.instructions, len(self.program.instructions)
        arguments, keywords, outs = map_leaves(self.view, operation[1:4])
        try:
            values = rule_for(operation.operator)(outs, *arguments, **keywords)
            pairs = zip(leaves_of(operation.results), values if isinstance(values, tuple) else [values], strict=False)
            adopted = dict(self._assign(location, value, operation) for location, value in pairs)
        except UnsupportedError:
            del instructions[start:]
            instructions.append(_call(operation, (arguments, keywords), outs, map_leaves(self.view, operation.written)))
            return
        for number, buffer in adopted.items():
            if number is not None:
                self._buffers[number] = buffer

    def _assign(self, location: Location | None, value: Any, operation: Operation) -> tuple[int | None, Any]:
        """Copy a rule's value to where the operator puts it or, if they are laid out alike, adopt its buffer."""
        if location is None or value is None:
            return None, None
        out = self.view(location)
        if isinstance(value, View):
            if value.numel == out.numel:  # it may have kept or dropped axes of length 1
                value = value.reshape(out.shape)
            spare = value.buffer not in self._owned and value.buffer.storage is None and value.fills_buffer
            alike = value.dtype == out.dtype and value.layout == out.layout
            if spare and alike and out.fills_buffer and not operation.written:
                self._owned.add(value.buffer)
                return location.storage, value.buffer
        out.copy(value)
        return None, None


def _call(operation: Operation, arguments: Any, outs: Any, written: list[View]) -> Instruction:
    reads = [leaf for leaf in leaves_of(arguments) if isinstance(leaf, View)]
    results = {
        index: out
        for index, out in enumerate(leaves_of(outs))
        if isinstance(out, View) and not any(out.buffer is view.buffer for view in reads)
    }

    def call(tensors: Sequence[Tensor]) -> None:
        inputs = iter(tensors[len(results) + len(written) :])
        positional, keywords = map_leaves(lambda leaf: next(inputs) if isinstance(leaf, View) else leaf, arguments)
        with torch.set_grad_enabled(operation.with_gradients):  # some operators keep more if a backward pass may follow
            returned = leaves_of(operation.operator(*positional, **keywords))
        for index, out in zip(results, tensors, strict=False):
            out.copy_(returned[index])

    return Instruction(str(operation.operator), [*results.values(), *written], reads, call=call)
