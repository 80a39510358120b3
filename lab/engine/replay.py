"""The replays of one step for one set of shapes, and when they are due to be recorded again."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lab.engine.graph import Graph, side_stream
from lab.engine.recording.guards import Guards
from lab.engine.recording.trace import Place, Recorder, Trace
from lab.engine.recording.watch import Watch
from lab.engine.trees import builder, map_leaves

FIRST_CHECKS = 3  # calls that are recorded and compared, before those at 8, 16, 32 and so on


class Version(NamedTuple):
    """A recording, which holds for as long as its guards do."""

    trace: Trace
    guards: Guards
    player: Any  # a Tape or a Graph
    build_result: Callable[[Any], Any]


class Replay:
    def __init__(self, step: Callable[..., Any], values: Sequence[Any], device: torch.device) -> None:
        self._step, self._device = step, device
        self._inputs = [torch.empty(each.shape, dtype=each.dtype, device=device) for each in map(_as_tensor, values)]
        self._call: tuple[Any, Any] = (), {}  # the step's arguments and keywords, made of `_inputs`
        self.current: Any = None
        self._earlier: Version | None = None  # so that going between `train()` and `eval()` records only twice
        self.calls = 0  # in this process
        self.unchecked = 0  # calls to come before the next comparison

    def is_valid(self) -> bool:
        if self.current is not None and self.current.guards.hold():
            return True
        if self._earlier is None or not self._earlier.guards.hold():
            return False
        self.current, self._earlier = self._earlier, self.current
        return True

    def record(self, call: tuple[Any, Any], values: Sequence[Any], recorder: Recorder, watch: Watch | None) -> Any:
        """Take the step in PyTorch, on copies of its arguments, and return its result."""
        for tensor, value in zip(self._inputs, values, strict=True):
            tensor.copy_(_as_tensor(value))
        inputs = iter(self._inputs)
        self._call = map_leaves(lambda leaf: leaf if leaf is None or type(leaf) in (bool, str) else next(inputs), call)
        with side_stream(self._device) if self._device.type == "cuda" else nullcontext(), watch or nullcontext():
            result = recorder.run_recorded(self._step, *self._call)
        for tensor, value in zip(self._inputs, values, strict=True):
            if recorder.changed_arguments and isinstance(value, Tensor | np.ndarray):
                torch.as_tensor(value).copy_(tensor)
        call_number = self.calls + 1
        self.unchecked = 1 if call_number < FIRST_CHECKS else max(8, 1 << call_number.bit_length()) - call_number
        return result

    def adopt(self, trace: Trace, watch: Watch, seconds: dict[str, float]) -> None:
        if self._device.type == "cuda":
            player: Any = Graph(partial(self._step, *self._call[0], **self._call[1]), self._inputs, self._device)
        else:
            from lab.engine.tape.tape import Tape

            player = Tape(trace, self._inputs, seconds)
        own = {tensor.untyped_storage()._cdata for tensor in self._inputs}
        guards = watch.guards([storage for storage in trace.lasting.values() if storage._cdata not in own])
        self.current, self._earlier = Version(trace, guards, player, builder(trace.result, Place)), self.current

    def count_call(self) -> None:
        self.calls += 1
        self.unchecked -= 1


def _as_tensor(value: Any) -> Tensor:
    """Numbers become what torch would make of them beside a float32 tensor."""
    return torch.tensor(value, dtype=torch.float32) if isinstance(value, float) else torch.as_tensor(value)
