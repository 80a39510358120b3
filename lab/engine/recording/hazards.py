"""What keeps a step from being replayed, and where in the user's code it lies."""

import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "pydantic", "gymnasium"}

PASS_IT = "Work the value out before the step, and pass it as an argument"
RETURN_IT = "Return the value from the step, and keep it outside"
STAY_IN_TENSORS = "Keep to tensors of fixed shapes, with `torch.where` in place of `if`, or do that outside the step"


class Hazard(NamedTuple):
    cause: str  # completes "the step ..."
    line: str
    cure: str

    def __str__(self) -> str:
        return f"{self.cause}{f' ({self.line})' if self.line else ''}. {self.cure}"


def is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES or module.startswith("lab.engine")


def users_line() -> str:
    return _innermost(traceback.walk_stack(sys._getframe(1)))


def raised_at(error: Exception) -> str:
    return _innermost(reversed([*traceback.walk_tb(error.__traceback__)]))


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Name the innermost line of the step that is the user's own or, failing that, ours."""
    ours = ""
    for frame, line in frames:
        if frame.f_code.co_name == "run_recorded":
            break
        module = frame.f_globals.get("__name__", "")
        if not is_library(module):
            if not module.startswith("lab."):
                return f"{frame.f_code.co_filename}:{line}"
            ours = ours or f"{frame.f_code.co_filename}:{line}"
    return ours
