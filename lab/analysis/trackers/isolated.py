"""A tracker in a process of its own, where it cannot crash training, delay the exit or draw its random numbers."""

import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from lab.analysis.trackers.protocol import TrackedRun
from lab.util.workers import Parent, Worker, close_workers

EXIT_SECONDS = 5.0


class Isolated:
    """Stands for the tracker's class, and once called, for the tracker.

    Make it in the session's own thread: a process may end with the thread that started it.
    """

    def __init__(self, kind: type) -> None:
        self._kind, self._worker = kind, Worker(_serve, kind, name="its process")

    def __call__(self, run: TrackedRun, /, **settings: Any) -> "Isolated":
        self._ask(run, settings)
        return self

    def __getattr__(self, method: str) -> Callable[..., Any]:
        getattr(self._kind, method)
        return partial(self._ask, method)

    def close(self, wait: bool) -> None:
        if wait:
            close_workers([self._worker], EXIT_SECONDS)
        else:
            self._worker.process.kill()  # the thread that waits for its answer then closes it

    def _ask(self, *message: Any) -> Any:
        self._worker.send(message)
        return self._worker.receive()


def _serve(parent: Parent, kind: type) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler signals a whole job, and the last rows are yet to come
    messages = iter(parent)
    for run, settings in messages:
        tracker = kind(run, **settings)
        parent.send(None)
        for method, *arguments in messages:
            parent.send(getattr(tracker, method)(*arguments))
