"""One session's captured steps: whether they are replayed, and what the log and the checkpoint say of them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import torch

from lab.engine.captured import Captured
from lab.engine.history import History
from lab.engine.recording.hazards import Hazard
from lab.runtime.state import State
from lab.util.errors import InputError

logger = logging.getLogger(__name__)


class Engine:
    """`mode` is `auto`, `fused` (what cannot be replayed is an error), `torch` (only CUDA graphs), or `off`."""

    def __init__(self, mode: str = "off", device: torch.device | None = None) -> None:
        self.mode, self.device = mode, device or torch.device("cpu")
        self.replays = mode != "off" if self.device.type == "cuda" else self.device.type == "cpu" and self._wants_tapes
        self.steps: dict[str, Captured] = {}
        self.seconds: dict[str, float] = {}  # spent in each operator that fell to PyTorch within a replay
        self.exact = True  # false once a result may depend on when a recording was made
        self.busy = False  # while a step is being recorded, those that it calls are simply part of it
        self.resumed = self._started = False
        self._said: set[tuple[str, str]] = set()

    @property
    def _wants_tapes(self) -> bool:
        return self.mode in ("auto", "fused")

    @property
    def name(self) -> str:
        """`fused` if every step that matters is replayed in compiled kernels, and otherwise `torch`."""
        steps = [step for step in self.steps.values() if not step.optional]
        taped = self.replays and self.device.type == "cpu" and not any(step.history.declined for step in steps)
        return "fused" if steps and taped else "torch"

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

    def start(self, owner: str, compile_now: bool = True) -> None:
        """Say which engine will run, and have its kernels ready."""
        self._started = True
        reason = None
        if not self._wants_tapes:
            reason = "dev mode checks its gradients" if self.mode == "off" else "the spec asks"
        elif self.device.type != "cpu":
            reason = f"the fused engine does not run on {self.device.type}"
        elif compile_now and (reason := _load_kernels()):
            self.replays = False
        elif self.name == "torch":
            reason = f"{owner} wraps no step in `self.captured`"
        if reason and self.mode == "fused":
            raise InputError(f"meta.engine is fused, but {reason}. Use auto or torch")
        logger.info("Engine: %s", f"torch, as {reason}" if reason else "fused")

    @contextmanager
    def recording(self) -> Iterator[None]:
        self.busy = True
        try:
            yield
        finally:
            self.busy = False

    def say(self, message: str, hazard: Hazard, level: int = logging.INFO) -> None:
        """Log each hazard once, however many steps meet it."""
        if level > logging.INFO or (hazard.cause, hazard.line) not in self._said:
            self._said.add((hazard.cause, hazard.line))
            logger.log(level, "%s %s", message, hazard)

    def state_dict(self) -> State:
        return {name: asdict(step.history) for name, step in self.steps.items() if step.history != History()}

    def load_state_dict(self, state: State) -> None:
        self.resumed = any(saved["calls"] for saved in state.values())
        for name, step in self.steps.items():
            step.restore(History(**state.get(name, {})) if self.replays else History())


def _load_kernels() -> str | None:
    """Return what went wrong, if anything did."""
    try:
        from lab.engine.kernels import library

        library.load()
    except Exception as error:
        return f"the fused engine's kernels cannot be compiled here ({type(error).__name__}: {error})"
    return None
