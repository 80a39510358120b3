"""Stopping cleanly on Ctrl-C or SIGTERM."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from lab.util.processes import in_main_thread

PATIENCE_SECONDS = 3.9  # after Ctrl-C: longer than executors give their workers, and short enough to exit within 5 s

Handler = Callable[[int, FrameType | None], None]


def _interrupt_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):  # unlike the other way, this also ends a sleep or a blocked read
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)


@contextmanager
def handling(numbers: Iterable[int], handler: Handler) -> Iterator[None]:
    """Handle these signals for a while. Does nothing outside the main thread, which alone receives them."""
    before = {number: signal.signal(number, handler) for number in numbers if in_main_thread()}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


@contextmanager
def stopping_on_signals(ask_to_stop: Callable[[], None]) -> Iterator[None]:
    """Turn SIGINT and SIGTERM into a request to stop, and into KeyboardInterrupt if that goes unheeded."""
    timer = threading.Timer(PATIENCE_SECONDS, _interrupt_main_thread)
    timer.daemon = True
    asked_at: float | None = None

    def on_signal(_number: int, _frame: FrameType | None) -> None:
        nonlocal asked_at
        if asked_at is None:
            asked_at = time.monotonic()
            ask_to_stop()
            timer.start()
        elif time.monotonic() - asked_at >= PATIENCE_SECONDS:
            raise KeyboardInterrupt

    with handling([signal.SIGINT, signal.SIGTERM], on_signal):
        try:
            yield
        finally:
            timer.cancel()
