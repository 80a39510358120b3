"""Stopping on request, and noticing when work has stopped by itself."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from lab.util.errors import LabError

PATIENCE_SECONDS = 3.9  # after Ctrl-C: longer than executors give their workers, and short enough to exit within 5 s
UNREACHABLE_SECONDS = 10.0  # after which a hang is taken to be in compiled code, where no exception can be raised

Handler = Callable[[int, FrameType | None], None]


def _can_signal_itself() -> bool:
    return hasattr(signal, "pthread_kill") and threading.current_thread() is threading.main_thread()


def _signal_main_thread(number: int) -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, number)


@contextmanager
def handling(numbers: Iterable[int], handler: Handler) -> Iterator[None]:
    """Handle these signals for a while. Does nothing outside the main thread, which alone receives them."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if in_main_thread}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


@contextmanager
def stopping_on_signals(ask_to_stop: Callable[[], None]) -> Iterator[None]:
    """Turn SIGINT and SIGTERM into a request to stop, and into KeyboardInterrupt if that goes unheeded."""
    timer = threading.Timer(PATIENCE_SECONDS, _signal_main_thread, [signal.SIGINT])
    timer.daemon = True
    asked_at: float | None = None

    def on_signal(_number: int, _frame: FrameType | None) -> None:
        nonlocal asked_at
        if asked_at is None:
            asked_at = time.monotonic()
            ask_to_stop()
            if _can_signal_itself():
                timer.start()
        elif time.monotonic() - asked_at >= PATIENCE_SECONDS:
            raise KeyboardInterrupt

    with handling([signal.SIGINT, signal.SIGTERM], on_signal):
        try:
            yield
        finally:
            timer.cancel()


@contextmanager
def failing_on_stall(seconds: float | None, pulse: Callable[[], object], *, expendable: bool) -> Iterator[None]:
    """Raise LabError, in the code that is stuck, once `pulse()` has not changed for `seconds`.

    An `expendable` process that cannot even raise is ended.
    """
    if seconds is None or not _can_signal_itself():
        yield
        return
    finished = threading.Event()

    def describe(frame: FrameType | None) -> str:
        place = f" in {frame.f_code.co_qualname} ({frame.f_code.co_filename}:{frame.f_lineno})" if frame else ""
        return f"hung: nothing has moved for {seconds:g} s{place}; if that is normal here, raise meta.stall_seconds"

    def on_alarm(_number: int, frame: FrameType | None) -> None:
        raise LabError(describe(frame))

    def watch(limit: float) -> None:
        # Counting looks rather than reading a clock leaves out any time for which the process was suspended.
        period, still, last = min(limit / 4, 1.0), 0.0, pulse()
        while not finished.wait(period):
            now = pulse()
            before, still, last = still, (still + period if now == last else 0.0), now
            if before < limit <= still:
                _signal_main_thread(signal.SIGUSR1)
            elif still >= limit + UNREACHABLE_SECONDS > before:
                print(describe(sys._current_frames().get(threading.main_thread().ident or 0)), file=sys.stderr)
                if expendable:
                    os._exit(1)

    watcher = threading.Thread(target=watch, args=[seconds], daemon=True)
    with handling([signal.SIGUSR1], on_alarm):
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
