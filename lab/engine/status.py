"""What the captured steps of one engine share."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lab.engine.recording.hazards import Hazard
from lab.engine.recording.trace import Recorder

logger = logging.getLogger(__name__)


class Status:
    def __init__(self, mode: str, device: torch.device) -> None:
        self.mode, self.device = mode, device
        self.replays = mode in {"cpu": ("auto", "fused"), "cuda": ("auto", "torch")}.get(device.type, ())
        self.seconds: dict[str, float] = {}  # spent in each operator that fell to PyTorch within a replay
        self.exact = True  # false once a result may depend on when a recording was made
        self.recorder: Recorder | None = None  # while a step is recorded, those that it calls are simply part of it
        self.used = False  # whether a step that is not optional has run in PyTorch, as it does within another's
        self.resumed = False
        self._said: set[tuple[str, str]] = set()

    @contextmanager
    def recording(self, recorder: Recorder) -> Iterator[None]:
        """The garbage collector waits meanwhile, or else the code that it runs would seem to be the step's."""
        self.recorder, collects = recorder, gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            self.recorder = None
            if collects:
                gc.enable()

    def say(self, message: str, hazard: Hazard, level: int = logging.INFO) -> None:
        """Log each hazard once, however many steps meet it."""
        if level > logging.INFO or (hazard.cause, hazard.line) not in self._said:
            self._said.add((hazard.cause, hazard.line))
            logger.log(level, "%s %s", message, hazard)
