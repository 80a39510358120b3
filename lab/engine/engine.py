"""One session's captured steps: whether they are replayed, and what the log and the checkpoint say of them."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict
from typing import Any, Self

import torch

from lab.engine.captured import Captured
from lab.engine.history import History
from lab.engine.recording.hazards import Hazard
from lab.engine.status import Status
from lab.runtime.stage import StageContext
from lab.runtime.state import State
from lab.util.errors import InputError

logger = logging.getLogger(__name__)


class Engine(Status):
    """`mode` is `auto`, `fused` (what cannot be replayed is an error), `torch` (only CUDA graphs), or `off`."""

    def __init__(self, mode: str = "off", device: torch.device | None = None) -> None:
        super().__init__(mode, device or torch.device("cpu"))
        self.steps: dict[str, Captured] = {}
        self._started = self._has_learnt = False
        self._loaded: State = {}

    @classmethod
    def for_stage(cls, context: StageContext, device: torch.device) -> Self:
        return cls("off" if context.debug else context.engine, device)

    @property
    def makes_tapes(self) -> bool:
        return self.replays and self.device.type == "cpu"

    @property
    def name(self) -> str:
        """`fused` if learning is replayed in compiled kernels, or is still expected to be, and otherwise `torch`."""
        needed = [step.history for step in self.steps.values() if not step.optional]
        replayed = any(step.history.learns and not step.history.declined for step in self.steps.values())
        whole = self.makes_tapes and not any(history.declined for history in needed)
        return "fused" if whole and (replayed or (needed and (self.used or not self._has_learnt))) else "torch"

    def capture(self, step: Callable[..., Any], optional: bool = False) -> Captured:
        """An `optional` step only saves a little time, so it stays in PyTorch without a word."""
        if known := next((each for each in self.steps.values() if each.step == step), None):
            return known
        captured = Captured(self, step, optional)
        if self._started:  # a resumed run could not tell which recording was which
            captured.decline(Hazard("was wrapped after training began", "", "Call `captured` once, in `__init__`"))
        else:
            self.steps[f"{len(self.steps)}:{captured.name}"] = captured
        return captured

    def start(self, owner: str, obstacle: str | None = None, compile_now: bool = True) -> None:
        """Say which engine will run, and have its kernels ready. Given an `obstacle`, nothing is replayed."""
        self._started = True
        if self.makes_tapes and compile_now:
            obstacle = obstacle or _load_kernels()
        self.replays &= not obstacle
        if self.mode in ("off", "torch"):
            reason: str | None = "dev mode checks its gradients" if self.mode == "off" else "the spec asks"
        elif self.device.type != "cpu":
            reason = f"the fused engine does not run on {self.device.type}"
        else:
            reason = obstacle or (f"{owner} wraps no step in `self.captured`" if self.name == "torch" else None)
        self._announce(reason)

    def confirm(self, owner: str) -> None:
        """Call this once a gradient step has been taken, to find out if it went round the captured steps."""
        if not self._has_learnt:
            expected, self._has_learnt = self.name, True
            if expected != self.name:
                self._announce(f"{owner} learns by no step that it has wrapped in `self.captured`")
            elif expected == "fused" and all(step.optional for step in self.steps.values()):
                self._announce(None)  # it wraps none, but all of its learning could be recorded unasked

    def _announce(self, reason: str | None) -> None:
        if reason and self.mode == "fused":
            raise InputError(f"meta.engine is fused, but {reason}. Use auto or torch")
        logger.info("Engine: %s", f"torch, as {reason}" if reason else "fused")

    def live(self, function: Callable[[], Any]) -> Any:
        """Call a function that takes nothing from the step's tensors. In a step, it is called again for each replay.

        It may return an array, which must go straight into a tensor, or a bool to branch on.
        """
        return function() if self.recorder is None or self.device.type != "cpu" else self.recorder.live(function)

    def state_dict(self) -> State:
        """Return the part of a stage's state that is the engine's. There is none until a step has been recorded."""
        now = {name: asdict(step.history) for name, step in self.steps.items() if step.history != History()}
        return {"engine": self._loaded | now} if now or self._loaded else {}

    def load_state_dict(self, state: State) -> None:
        self._loaded = state.get("engine", {})
        self.resumed = any(saved["calls"] for saved in self._loaded.values())
        for name, step in self.steps.items():
            if self.replays:
                step.restore(History(**deepcopy(self._loaded.get(name, {}))))


def _load_kernels() -> str | None:
    """Return what went wrong, if anything did."""
    try:
        from lab.engine.tape.tape import library  # and with it the rules, which the first recording will need

        library.load()
    except Exception as error:
        return f"the fused engine's kernels cannot be compiled here ({type(error).__name__}: {error})"
    return None
