"""The replays of one step for one set of shapes, and when they are due to be recorded again."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.engine.graph import Graph, side_stream
from lab.engine.recording.guards import Guards
from lab.engine.recording.trace import Location, Recorder, Trace
from lab.engine.recording.watch import Watch
from lab.engine.trees import builder, map_leaves, signature

FIRST_CHECKS = 3  # calls that are recorded and compared, before anything is taken on trust

_MOST_VERSIONS = 4


@dataclass(eq=False, slots=True)
class Version:
    """A recording, which holds for as long as its guards do."""

    trace: Trace
    guards: Guards
    player: Any  # a Tape or a Graph
    build_result: Callable[[Any], Any]

    def follows(self, drawn: list[Any]) -> bool:
        """Make those of the step's live calls that `drawn` lacks, for as long as they answer as they did."""
        for position, (function, recorded) in enumerate(self.trace.live):
            if position == len(drawn):
                drawn.append(function())
            if type(recorded) is np.ndarray:
                recorded[...] = drawn[position]
            elif drawn[position] != recorded:
                return False
        return True


class Replay:
    """Keeps a few versions, so that going to and fro between branches, or `train()` and `eval()`, costs nothing."""

    def __init__(self, step: Callable[..., Any], values: Sequence[Any], device: torch.device) -> None:
        self._step, self._device = step, device
        self._inputs = [torch.empty(each.shape, dtype=each.dtype, device=device) for each in map(_as_tensor, values)]
        self._call: tuple[Any, Any] = (), {}  # the step's arguments and keywords, made of `_inputs`
        self.versions: list[Version] = []
        self.simple: Callable[[list[Any]], np.ndarray | None] | None = None  # the newest version, if it gives one array
        self.calls = 0  # in this process
        self.unchecked = 0  # calls to come before the next comparison

    def choose(self, drawn: list[Any], trusted: list[Version]) -> Version | None:
        """Return the version that is right for this call. The guards of the `trusted` ones are known to hold."""
        for version in self.versions:
            if version not in trusted:
                if not version.guards.hold():
                    continue
                trusted.append(version)
            if version.follows(drawn):
                return version
        return None

    def record(self, call: tuple[Any, Any], recorder: Recorder) -> Any:
        """Take the step in PyTorch, on copies of its arguments, and return its result."""
        values: list[Any] = []
        signature(call, [], values)
        for tensor, value in zip(self._inputs, values, strict=True):
            tensor.copy_(_as_tensor(value))
        inputs = iter(self._inputs)
        self._call = map_leaves(lambda leaf: leaf if leaf is None or type(leaf) in (bool, str) else next(inputs), call)
        with side_stream(self._device) if self._device.type == "cuda" else nullcontext():
            result = recorder.run_recorded(self._step, *self._call)
        for tensor, value in zip(self._inputs, values, strict=True):
            if recorder.changed_arguments and isinstance(value, Tensor | np.ndarray):
                torch.as_tensor(value).copy_(tensor)
        call_number = self.calls + 1
        self.unchecked = next(each for each in _checks() if each > call_number) - call_number
        return result

    def adopt(self, trace: Trace, watch: Watch, seconds: dict[str, float]) -> Version:
        if self._device.type == "cuda":
            player: Any = Graph(partial(self._step, *self._call[0], **self._call[1]), self._inputs, self._device)
        else:
            from lab.engine.tape.tape import Tape

            player = Tape(trace, self._inputs, seconds)
        own = {tensor.untyped_storage()._cdata for tensor in self._inputs}
        guards = watch.guards(
            [storage for storage in trace.lasting.values() if storage._cdata not in own], trace.learns, player.differs
        )
        version = Version(trace, guards, player, builder(trace.result, Location))
        is_simple = isinstance(trace.result, Location) and not trace.live and self._device.type == "cpu"
        self.simple = player.as_function(guards.hold) if is_simple else None
        self.versions = [version, *self.versions][:_MOST_VERSIONS]
        return version


def _checks() -> Iterator[int]:
    """Yield the calls that are recorded again. Each costs as much as a hundred replays, so they soon grow rare."""
    yield from (*range(1, FIRST_CHECKS + 1), 8)
    yield from (32 * 4**power for power in itertools.count())


def _as_tensor(value: Any) -> Tensor:
    """Numbers become what torch would make of them beside a float32 tensor."""
    return torch.tensor(value, dtype=torch.float32) if isinstance(value, float) else torch.as_tensor(value)
