"""A step that is recorded once and then replayed, for as long as that gives what PyTorch would."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.engine.graph import CaptureError
from lab.engine.history import MOST_SHAPES, History
from lab.engine.recording.hazards import PASS_IT, STAY_IN_TENSORS, Hazard, raised_at
from lab.engine.recording.trace import Recorder, Trace
from lab.engine.recording.watch import Watch
from lab.engine.replay import FIRST_CHECKS, Replay, Version
from lab.engine.status import Status
from lab.engine.trees import NUMBERS, map_leaves, signature
from lab.util.errors import InputError

Call = tuple[tuple[Any, ...], dict[str, Any]]

_FREE_RECORDINGS, _CALLS_FOR_ONE_MORE = 12, 10
_AS_TENSORS = "In a recording its numbers arrive as tensors: treat them so, or do that outside the step"
_LARGE_CONVOLUTIONS = 3e7  # multiply-adds, beside which a replay saves nothing
_MOST_OPTIONAL_BYTES = 2**24  # of arguments, which each call copies


class Captured:
    """Call it as the step itself. In a recording, its numbers arrive as tensors; and its results have no gradients."""

    def __init__(self, engine: Status, step: Callable[..., Any], optional: bool) -> None:
        self.engine, self.step, self.optional = engine, step, optional
        self.name: str = getattr(step, "__qualname__", type(step).__name__)
        self.history = History()
        self._replays: dict[tuple[Any, ...], Replay | None] = {}
        self._on_cpu = engine.device.type == "cpu"

    def __getstate__(self) -> dict[str, Any]:
        """A copy has tensors of its own, which the recordings know nothing of."""
        return vars(self) | {"_replays": {}}

    @property
    def is_replayed(self) -> bool:
        return self.engine.replays and (self._on_cpu or not self.optional) and not self.history.declined

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        call = arguments, keywords
        values: list[Any] = []
        return self._replay(self._find(call, values, False), call, values, False, [])

    def arrays(self, *arguments: Any) -> Any:
        """Call the step with NumPy arrays in place of its tensors, and return the same."""
        parts: list[Any] = [torch.is_grad_enabled()]
        values: list[Any] = []
        signature(arguments, parts, values)
        replay = self._replays.get(tuple(parts))
        # Acting comes this way at every frame, and the calls of the general way would double its cost.
        simple = replay and replay.unchecked and self.engine.recorder is None and replay.simple
        if replay and simple and (result := simple(values)) is not None:
            replay.calls += 1
            replay.unchecked -= 1
            self.history.calls += 1
            return result
        call: Call = (arguments, {})
        values = []
        return self._replay(self._find(call, values, True), call, values, True, [])

    def repeated(self, *shared: Any) -> Callable[[Any], Any]:
        """Return `lambda item: self.arrays(item, *shared)`, for a loop that changes nothing that the step reads.

        The guards are then checked, and `shared` copied in, once and not for every item.
        """
        replays: dict[tuple[Any, ...], Replay | None] = {}
        trusted: list[Version] = []

        def call(item: Any) -> Any:
            parts: list[Any] = []
            values: list[Any] = []
            signature((item,), parts, values)
            whole: Call = ((item, *shared), {})
            if not trusted or (replay := replays.get(tuple(parts))) is None:
                replay = replays[tuple(parts)] = self._find(whole, values := [], True)
            return self._replay(replay, whole, values, True, trusted)

        return call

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
            doubt = "Its steps so far may differ from PyTorch's, so exact_resume is false. It"
            self.engine.say(f"Engine: torch for {self.name} from now on. {doubt}", hazard, logging.WARNING)
        elif not self.optional:
            self.engine.say(f"Engine: torch for {self.name}, as it", hazard)

    def _find(self, call: Call, values: list[Any], as_arrays: bool) -> Replay | None:
        """Return the replay for such arguments, if there may be one, and add their tensors and numbers to `values`."""
        engine = self.engine
        if not engine.replays or engine.recorder is not None or self.history.declined:
            return None
        if not self._on_cpu and torch.cuda.is_current_stream_capturing():  # as part of another step
            return None
        parts: list[Any] = [torch.is_grad_enabled()]
        signature(call if call[1] else call[0], parts, values)
        return self._replays.get(key := tuple(parts)) or self._admit(key, values, as_arrays)

    def _replay(
        self, replay: Replay | None, call: Call, values: list[Any], as_arrays: bool, trusted: list[Version]
    ) -> Any:
        if replay is None:
            trusted.clear()
            return _convert(self._in_pytorch(call, as_arrays), as_arrays)
        drawn: list[Any] = []
        version = replay.choose(drawn, trusted)
        if version is None or not replay.unchecked:
            trusted.clear()
            version, result = self._record(replay, call, as_arrays, drawn, version)
            if version is None:
                return _convert(result, as_arrays)
        else:
            version.player.load(values)
        try:
            outputs = version.player.run(as_arrays)
        except CaptureError as error:
            self.decline(Hazard(f"cannot be captured as a CUDA graph: {error}", "", STAY_IN_TENSORS))
            return _convert(self._in_pytorch(call, as_arrays), as_arrays)
        replay.calls += 1
        replay.unchecked -= 1
        self.history.calls += 1
        return version.build_result(outputs)

    def _in_pytorch(self, call: Call, as_arrays: bool) -> Any:
        self.engine.used |= not self.optional
        if as_arrays or not self._on_cpu:
            call = map_leaves(self._to_tensor, call)
        return self.step(*call[0], **call[1])

    def _to_tensor(self, leaf: Any) -> Any:
        return torch.as_tensor(leaf, device=self.engine.device) if type(leaf) is np.ndarray else leaf

    def _admit(self, key: tuple[Any, ...], values: list[Any], as_arrays: bool) -> Replay | None:
        kinds = (Tensor, *NUMBERS) if self._on_cpu and not as_arrays else (Tensor, np.ndarray, *NUMBERS)
        for value in values:
            if type(value) not in kinds or getattr(value, "requires_grad", False):
                kind = (
                    "a tensor that needs gradients"
                    if isinstance(value, Tensor)
                    else f"an argument of type {type(value).__name__}"
                )
                self.decline(Hazard(f"is given {kind}", "", "Pass tensors and numbers, in tuples, lists or dicts"))
                return None
        too_large = self.optional and sum(getattr(value, "nbytes", 0) for value in values) > _MOST_OPTIONAL_BYTES
        if (
            too_large
            or (self.optional and not self._on_cpu)
            or key in self._replays
            or torch.is_inference_mode_enabled()
        ):
            return None
        self._replays[key] = Replay(self.step, values, self.engine.device) if self.history.admits(key) else None
        if self._replays[key] is None and not self.optional:
            hazard = Hazard(f"has met more than {MOST_SHAPES} shapes of arguments", "", "Keep its batches of one size")
            self.engine.say(f"Engine: torch for some calls of {self.name}, as it", hazard)
        return self._replays[key]

    def _record(
        self, replay: Replay, call: Call, as_arrays: bool, drawn: list[Any], version: Version | None
    ) -> tuple[Any, Any]:
        """Take the step under watch, comparing it with `version` if there is one.

        Return its result; or else undo it and return what to replay, so that no result depends on when it was recorded.
        """
        watch = None if version else Watch(self.step)
        recorder = Recorder(self.engine.device, drawn, version.trace if version else None, watch)
        try:
            with self.engine.recording(recorder):
                result = replay.record(call, recorder)
        except Exception as error:
            recorder.undo()
            with self.engine.recording(Recorder(self.engine.device, drawn)):  # only to hand out what was drawn
                result = self._in_pytorch(call, as_arrays)  # which raises it again, unless recording was the cause
            hazard = recorder.hazard or Hazard(f"fails when it is recorded: {error!r}", raised_at(error), _AS_TENSORS)
            self.decline(hazard, inexact=bool(watch and watch.hazard))  # what it did to Python, it has now done twice
            return None, result
        if recorder.hazard:
            # Late, some replays may have been wrong. After a resume, the first run may have given up at another call.
            self.decline(recorder.hazard, recorder.drifted and (replay.calls >= FIRST_CHECKS or self.engine.resumed))
        elif watch and self._is_worth_replaying(replay, recorder.trace, watch):
            version = replay.adopt(recorder.trace, watch, self.engine.seconds)
            self.history.learns |= recorder.trace.learns
        if self.history.declined:
            return None, result
        if self._on_cpu:
            recorder.undo()
            return version, None
        replay.calls, replay.unchecked = replay.calls + 1, replay.unchecked - 1  # a graph would run the same kernels
        return None, map_leaves(lambda leaf: leaf.detach().clone() if isinstance(leaf, Tensor) else leaf, result)

    def _is_worth_replaying(self, replay: Replay, trace: Trace, watch: Watch) -> bool:
        allowed = _FREE_RECORDINGS + self.history.calls // _CALLS_FOR_ONE_MORE
        if watch.hazard:
            self.decline(watch.hazard)
        elif self._on_cpu and self.engine.mode != "fused" and trace.convolution_work > _LARGE_CONVOLUTIONS:
            self.decline(Hazard("has large convolutions", "", "PyTorch is quicker for those"))
        elif changed := self.history.note(watch.plain_reads()):
            hazard = Hazard(f"reads `{changed.label}`, which changes between calls", changed.line, PASS_IT)
            if self.optional or self.history.changes_too_often:
                self.decline(hazard)
            else:
                self.engine.say(f"Engine: {self.name} is recorded anew, or at last left to torch, as it", hazard)
        elif replay.versions and not any(version.guards.hold() for version in replay.versions):
            self.history.renewals += 1
            if self.history.renewals > allowed:
                label, line, _ = replay.versions[0].guards.failed
                self.decline(Hazard(f"reads `{label}`, which keeps being replaced", line, PASS_IT), self.engine.resumed)
        return not self.history.declined


def _convert(result: Any, as_arrays: bool) -> Any:
    if not as_arrays:
        return result
    return map_leaves(lambda leaf: leaf.numpy(force=True) if isinstance(leaf, Tensor) else leaf, result)
