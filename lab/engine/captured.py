"""A step that is recorded once and then replayed, for as long as that gives what PyTorch would."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lab.engine.graph import CaptureError
from lab.engine.history import MOST_SHAPES, History
from lab.engine.recording.hazards import PASS_IT, STAY_IN_TENSORS, Hazard
from lab.engine.recording.trace import Recorder, Trace
from lab.engine.recording.watch import Watch
from lab.engine.replay import FIRST_CHECKS, Replay
from lab.engine.trees import NUMBERS, map_leaves, signature
from lab.util.errors import InputError

if TYPE_CHECKING:
    from lab.engine.engine import Engine

_FREE_RECORDINGS, _CALLS_FOR_ONE_MORE = 40, 10
_LARGE_CONVOLUTIONS = 3e7  # multiply-adds, beside which a replay saves nothing
_MOST_OPTIONAL_BYTES = 2**24  # of arguments, which each call copies


class _Taken(NamedTuple):
    """PyTorch has taken the step, while it was being recorded."""

    result: Any


class Captured:
    """Call it as the step itself. Arrays reach the step as tensors, and in a recording so do numbers."""

    def __init__(self, engine: Engine, step: Callable[..., Any], optional: bool) -> None:
        self.engine, self.step, self.optional = engine, step, optional
        self.name: str = getattr(step, "__qualname__", type(step).__name__)
        self.history = History()
        self._replays: dict[tuple[Any, ...], Replay | None] = {}
        self._latest: Replay | None = None
        self._recordings = 0
        self._on_cpu = engine.device.type == "cpu"

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call(arguments, keywords, as_arrays=False)

    def arrays(self, *arguments: Any) -> Any:
        """Call the step, and return NumPy arrays in place of its tensors."""
        return self._call(arguments, {}, as_arrays=True)

    def each(self, items: Iterable[np.ndarray], *shared: Any) -> np.ndarray:
        """Stack the tensors `step(item, *shared)`. The guards and `shared` are dealt with once, not for every item."""
        results: list[Any] = []
        loaded: dict[tuple[int, ...], Replay | None] = {}
        for item in items:
            if (replay := loaded.get(item.shape)) and replay.unchecked and not self.history.declined:
                replay.current.player.load([item])
                results += self._run(replay)
            else:
                self._latest = None
                results.append(self._call((item, *shared), {}, as_arrays=self._on_cpu))
                loaded[item.shape] = self._latest if self._on_cpu else None
        return np.array(results) if self._on_cpu else torch.stack(results).numpy(force=True)

    def restore(self, history: History) -> None:
        """Go on as a saved run did. Under `fused` a hazard is an error, so there it is looked for afresh."""
        self.history, hazard, history.declined = history, history.declined, None
        self._replays.clear()
        if hazard and (self.optional or self.engine.mode != "fused"):
            self.decline(Hazard(*hazard))

    def decline(self, hazard: Hazard, inexact: bool = False) -> None:
        """Leave the step to PyTorch from now on."""
        if self.engine.mode == "fused" and not self.optional:
            raise InputError(f"meta.engine is fused, but {self.name} {hazard}; or use auto or torch")
        self.history.declined = list(hazard)
        self._replays.clear()
        if inexact:
            self.engine.exact = False
            doubt = "Its replays so far may differ from PyTorch's steps, so exact_resume is false. It"
            self.engine.say(f"Engine: torch for {self.name} from now on. {doubt}", hazard, logging.WARNING)
        elif not self.optional:
            self.engine.say(f"Engine: torch for {self.name}, as it", hazard)

    def _call(self, arguments: tuple[Any, ...], keywords: dict[str, Any], as_arrays: bool) -> Any:
        engine, ready = self.engine, None
        if engine.replays and not engine.busy and not self.history.declined:
            ready = self._prepare(arguments, keywords)
        if type(ready) is Replay:
            try:
                outputs = self._run(ready)
            except CaptureError as error:
                self.decline(Hazard(f"cannot be captured as a CUDA graph: {error}", "", STAY_IN_TENSORS))
            else:
                convert = (None if as_arrays else torch.from_numpy) if self._on_cpu else as_arrays and _to_array
                return ready.current.build_result(map(convert, outputs) if convert else iter(outputs))
        result = ready.result if isinstance(ready, _Taken) else self._in_pytorch(arguments, keywords)
        return map_leaves(_to_array, result) if as_arrays else result

    def _run(self, replay: Replay) -> list[Any]:
        outputs = replay.current.player.run()
        replay.count_call()
        self.history.calls += 1
        return outputs

    def _in_pytorch(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return self.step(*map(self._to_tensors, arguments), **self._to_tensors(keywords))

    def _to_tensors(self, tree: Any) -> Any:
        """A nest without arrays stays the caller's own."""
        signature([tree], [], values := [])
        if not any(type(value) is np.ndarray for value in values):
            return tree
        device = self.engine.device
        return map_leaves(lambda leaf: torch.as_tensor(leaf, device=device) if type(leaf) is np.ndarray else leaf, tree)

    def _prepare(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Replay | _Taken | None:
        """Return a replay with the arguments in place, if there can be one."""
        parts: list[Any] = [torch.is_grad_enabled(), torch.is_inference_mode_enabled()]
        values: list[Any] = []
        signature((arguments, keywords) if keywords else arguments, parts, values)
        if (replay := self._replays.get(key := tuple(parts))) is None:
            replay = self._replays[key] = None if key in self._replays else self._admit(key, values)
            if replay is None:
                return None
        self._latest, valid = replay, replay.is_valid()
        if valid and replay.unchecked:
            replay.current.player.load(values)
            return replay
        return self._record(replay, (arguments, keywords), values, replay.current.trace if valid else None)

    def _admit(self, key: tuple[Any, ...], values: list[Any]) -> Replay | None:
        for value in values:
            if type(value) not in (Tensor, np.ndarray, *NUMBERS) or getattr(value, "requires_grad", False):
                kind = "a tensor that needs gradients" if isinstance(value, Tensor) else f"a {type(value).__name__}"
                self.decline(
                    Hazard(f"is given {kind}", "", "Pass plain tensors and numbers, in tuples, lists or dicts")
                )
                return None
        too_large = self.optional and sum(getattr(value, "nbytes", 0) for value in values) > _MOST_OPTIONAL_BYTES
        if too_large or torch.is_inference_mode_enabled():
            return None
        if self.history.admits(key):
            return Replay(self.step, values, self.engine.device)
        if not self.optional:
            hazard = Hazard(f"has met more than {MOST_SHAPES} shapes of arguments", "", "Keep its batches of one size")
            self.engine.say(f"Engine: torch for some calls of {self.name}, as it", hazard)
        return None

    def _record(self, replay: Replay, call: Any, values: list[Any], expected: Trace | None) -> Replay | _Taken:
        """Take the step under watch. If it can be replayed, undo it: no result may depend on when it was recorded."""
        recorder, watch = Recorder(self.engine.device, expected), None if expected else Watch(self.step)
        try:
            with self.engine.recording():
                result = replay.record(call, values, recorder, watch)
        except Exception as error:
            recorder.undo()
            result = self._in_pytorch(*call)  # which raises it again, unless recording was the cause
            self.decline(recorder.hazard or Hazard(f"fails when it is recorded: {error!r}", "", STAY_IN_TENSORS))
            return _Taken(result)
        if recorder.hazard:
            # Late, some replays may have been wrong. After a resume, the first run may have given up at another call.
            self.decline(recorder.hazard, recorder.drifted and (replay.calls >= FIRST_CHECKS or self.engine.resumed))
        elif watch:
            self._adopt(replay, recorder.trace, watch)
        if self.history.declined:
            return _Taken(result)
        if self._on_cpu:
            recorder.undo()
            return replay
        replay.count_call()  # a graph runs the very same kernels, so there the step can stand
        return _Taken(map_leaves(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else leaf, result))

    def _adopt(self, replay: Replay, trace: Trace, watch: Watch) -> None:
        """Make a fresh recording the one to replay, unless replaying would be wrong or would not pay."""
        self._recordings += 1
        changed = self.history.note(watch.plain_reads())
        change = changed and Hazard(f"reads `{changed.label}`, which changes between calls", changed.line, PASS_IT)
        if watch.hazard:
            self.decline(watch.hazard)
        elif self._on_cpu and self.engine.mode != "fused" and trace.convolution_work > _LARGE_CONVOLUTIONS:
            self.decline(Hazard("has large convolutions", "", "PyTorch is quicker for those"))
        elif change and self.history.changes_too_often:
            self.decline(change)
        elif (
            replay.current
            and not change
            and self._recordings > _FREE_RECORDINGS + self.history.changes + replay.calls // _CALLS_FOR_ONE_MORE
        ):
            label, line, _ = replay.current.guards.failed
            hazard = Hazard(f"reads `{label}`, which keeps being replaced", line, PASS_IT)
            self.decline(hazard, inexact=self.engine.resumed)
        else:
            if change:
                self.engine.say(
                    "Engine: a step is recorded anew at each change, or if those are many runs in torch. It", change
                )
            replay.adopt(trace, watch, self.engine.seconds)


def _to_array(leaf: Any) -> Any:
    return leaf.numpy(force=True) if isinstance(leaf, Tensor) else leaf
