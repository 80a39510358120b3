"""The lab mode: what the running code is being used for. Users' environments and networks may ask."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from lab.util.errors import InputError

MODES = ("check", "train", "search", "fork", "dev", "eval", "enjoy", "record", "export", "estimate")
_mode: ContextVar[str | None] = ContextVar("lab_mode", default=None)


def current_mode() -> str | None:
    """The mode of the innermost `lab_mode` block; None outside any."""
    return _mode.get()


@contextlib.contextmanager
def lab_mode(mode: str) -> Iterator[None]:
    """Set the mode for a block. The one before comes back afterwards, also after an exception."""
    if mode not in MODES:
        raise InputError(f"unknown mode {mode!r}; choose from {', '.join(MODES)}")
    token = _mode.set(mode)
    try:
        yield
    finally:
        _mode.reset(token)
