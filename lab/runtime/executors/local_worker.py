"""The far end of the local pool: a process that runs one task after another."""

import importlib
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from lab.runtime.executors.base import Link, attempt, perform
from lab.util.machine import tune_own_process
from lab.util.users_modules import users_modules
from lab.util.workers import Parent


def serve(parent: Parent, preload: tuple[str, ...]) -> None:
    """Import the modules in `preload`, and run the tasks that the parent sends."""
    tune_own_process()
    for module in preload:
        importlib.import_module(module)
    with suppress(OSError):  # the parent has stopped listening
        for kind, content in parent:
            if kind == "task":  # anything else is a stop that came after its task had ended
                parent.send(("ended", attempt(_run, _WorkerLink(parent), *content)))
    logging.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # tearing down torch would keep the parent waiting for longer than a short task takes


def _run(
    link: "_WorkerLink", serialised: bytes, folder: Path | None, gpu: int | None, path: list[str], homes: dict[str, str]
) -> bytes:
    link.folder, link.gpu = folder, gpu
    sys.path += [entry for entry in path if entry not in sys.path]  # the parent's may have grown since we started
    users_modules.adopt(users_modules.folder, homes)
    # A scheduler or a shutdown sends SIGTERM to every process of a job, and not only to the parent.
    signal.signal(signal.SIGTERM, link.stop)
    try:
        return perform(serialised, link)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _WorkerLink(Link):
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._lock = threading.Lock()  # a task may have threads of its own
        self._stop = False

    def stop(self, *signal_details: object) -> None:
        self._stop = True

    def began(self) -> None:
        self._parent.send(("began", None))

    def ask(self, message: Any) -> Any:
        with self._lock:
            self._parent.send(("ask", message))
            while True:
                kind, answer = self._parent.connection.recv()
                if kind == "answer":
                    return answer
                self.stop()

    def report(self, message: Any) -> None:
        with self._lock:
            self._parent.send(("report", message))

    def stop_requested(self) -> bool:
        with self._lock, suppress(OSError):  # on Windows, polling raises once the other end is closed
            return self._stop or self._parent.connection.poll()  # only a stop arrives unasked
        return True
