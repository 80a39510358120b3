"""Breaking out of an environment that hangs in this process."""

import logging
import signal
import threading
from types import FrameType

from lab.env.errors import hang_message
from lab.util.processes import in_main_thread

logger = logging.getLogger(__name__)
_CHECKS = 10  # in one timeout; counting checks, not the clock, forgives a suspended process


class Hung(BaseException):
    """Raised inside the hanging call. Not an Exception, so that an environment's retry loop cannot swallow it."""


class Watchdog:
    """Watches `call`, which its owner sets to a new number before calling an environment, and to 0 afterwards.

    A signal can interrupt only the main thread, and only when native code hands back control, so it also logs.
    """

    def __init__(self, label: str, seconds: float | None) -> None:
        self.call = 0
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        if seconds is None:
            return
        interrupts = (
            in_main_thread()
            and hasattr(signal, "SIGUSR2")
            and signal.getsignal(signal.SIGUSR2) in (signal.SIG_DFL, _interrupt)
        )
        if interrupts:
            signal.signal(signal.SIGUSR2, _interrupt)
            _using_the_signal.add(self)
        self._thread = threading.Thread(target=self._watch, args=(label, seconds, interrupts), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Stop watching. The last to do so hands the signal back."""
        self._stopped.set()
        if self._thread is not None:
            self._thread.join()  # a signal sent after this would end the process
        was_last = _using_the_signal == {self}
        _using_the_signal.discard(self)
        if was_last and in_main_thread() and signal.getsignal(signal.SIGUSR2) is _interrupt:
            signal.signal(signal.SIGUSR2, signal.SIG_DFL)

    def _watch(self, label: str, seconds: float, interrupts: bool) -> None:
        seen = checks = 0
        while not self._stopped.wait(seconds / _CHECKS):
            checks = checks + 1 if self.call and self.call == seen else 0
            seen = self.call
            if checks == _CHECKS:
                logger.error("%s %s", label, hang_message(seconds))
                if interrupts:
                    _timed_out.append(self)
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)


_using_the_signal: set[Watchdog] = set()
_timed_out: list[Watchdog] = []


def _interrupt(_signal: int, _frame: FrameType | None) -> None:
    if _timed_out and _timed_out.pop().call:  # the call may have returned in the meantime
        raise Hung
