"""Breaking out of an environment that hangs in this process."""

import logging
import signal
import threading
from types import FrameType

from lab.env.errors import hang_message

logger = logging.getLogger(__name__)
_LOOKS = 10  # in one timeout; counting looks, not the clock, forgives a suspended process


class Hung(BaseException):
    """Raised inside the hanging call. Not an Exception, so that an environment's retry loop cannot swallow it."""


class Watchdog:
    """Watches `call`, which its owner sets to a new number before calling an environment, and to 0 afterwards.

    A signal can interrupt only the main thread, and only when native code hands back control, so it also logs.
    """

    def __init__(self, label: str, seconds: float | None) -> None:
        self.call = 0
        self._stopped = threading.Event()
        if seconds is None:
            return
        interrupts = (
            threading.current_thread() is threading.main_thread()
            and hasattr(signal, "SIGUSR2")
            and signal.getsignal(signal.SIGUSR2) in (signal.SIG_DFL, _interrupt)
        )
        if interrupts:
            signal.signal(signal.SIGUSR2, _interrupt)
        threading.Thread(target=self._watch, args=(label, seconds, interrupts), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self, label: str, seconds: float, interrupts: bool) -> None:
        seen = looks = 0
        while not self._stopped.wait(seconds / _LOOKS):
            looks = looks + 1 if self.call and self.call == seen else 0
            seen = self.call
            if looks == _LOOKS:
                logger.error("%s %s", label, hang_message(seconds))
                if interrupts:
                    _barking.append(self)
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)


_barking: list[Watchdog] = []


def _interrupt(_signal: int, _frame: FrameType | None) -> None:
    if _barking and _barking.pop().call:  # the call may have returned in the meantime
        raise Hung
