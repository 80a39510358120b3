"""The first release's name for a captured step. Algorithms call `self.captured`."""

from collections.abc import Callable
from typing import Any

import torch

from lab import engine


class Captured(engine.Captured):
    def __init__(self, step: Callable[..., Any], device: torch.device, possible: Callable[[], bool]) -> None:
        super().__init__(engine.Engine("torch" if possible() else "off", device), step, optional=False)
