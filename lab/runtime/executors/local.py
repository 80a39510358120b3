"""A pool of worker processes on this machine, started when first needed and then reused."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lab.runtime.executors.base import KILLED, POLL_SECONDS, FinishedTask, OnMessage, Pool, attempt, serialise
from lab.runtime.executors.capacity import Capacity, Reservation
from lab.runtime.executors.local_worker import serve
from lab.util.machine import usable_cores
from lab.util.users_modules import users_modules
from lab.util.workers import Worker, close_workers, ready_workers

EXIT_SECONDS = 0.5  # allowed to a worker that has nothing left to do


class _TaskWorker(Worker):
    has_begun = False  # its first task, before which it spends seconds on imports

    def __init__(self, *preload: str) -> None:
        super().__init__(serve, preload, name="its worker process")


_started_early: list[_TaskWorker] = []


@contextmanager
def early_worker(module: str) -> Iterator[None]:
    """Start a worker now, to import `module` while this process is busy. The first pool that needs one takes it."""
    _started_early.append(_TaskWorker(module))
    try:
        yield
    finally:
        close_workers(_started_early)
        _started_early.clear()


class LocalExecutor(Pool):
    """Runs at most `workers` tasks at once, and fewer when they reserve several cores or a share of a GPU."""

    def __init__(self, workers: int) -> None:
        super().__init__()
        self._workers = workers
        self._capacity = Capacity(max(workers, usable_cores()))
        self._idle: list[_TaskWorker] = []
        self._running: dict[_TaskWorker, Reservation] = {}
        self._stop_sent = False

    def close(self) -> None:
        try:
            super().close()
        finally:
            workers = [*self._idle, *self._running]
            self._idle, self._running = [], {}
            close_workers(workers, EXIT_SECONDS)

    def _start_tasks(self) -> list[FinishedTask]:
        """Hand out the tasks that fit, and return those that cannot be sent."""
        unsendable, messages = [], []
        while self._queue and len(self._running) < self._workers:
            reservation = self._capacity.reserve(self._queue[0])
            if reservation is None:
                break
            task = self._queue.popleft()
            serialised, error = attempt(serialise, task)
            if error:
                self._capacity.release(reservation)
                unsendable.append(FinishedTask(task, None, error))
                continue
            worker = self._free_worker()
            self._running[worker] = reservation
            messages.append((worker, (serialised, task.folder, reservation.gpu, sys.path, users_modules.homes)))
        for worker, message in messages:  # only now: sending a large one waits for its worker to come up
            worker.send(("task", message))
        return unsendable

    def _free_worker(self) -> _TaskWorker:
        while waiting := self._idle or _started_early:
            worker = waiting.pop()
            if worker.process.is_alive():
                return worker
            close_workers([worker])
        return _TaskWorker()

    def _receive(self, on_message: OnMessage) -> list[FinishedTask]:
        ended = []
        for worker in ready_workers(self._running, POLL_SECONDS):
            message, failure = attempt(worker.receive, 0)
            match message:
                case "ask", content:
                    worker.send(("answer", on_message(self._running[worker].task, content)))
                case "report", content:
                    on_message(self._running[worker].task, content)
                case "began", _:
                    worker.has_begun = True
                case "ended", (result, error):
                    self._idle.append(worker)
                    ended.append(self._finish(worker, result and pickle.loads(result), error))
                case None:
                    close_workers([worker], EXIT_SECONDS)
                    ended.append(self._finish(worker, None, failure))
        return ended

    def _wind_down(self) -> list[FinishedTask]:
        if not self._stop_sent:
            self._stop_sent = True
            for worker in self._running:
                worker.send(("stop", None))
        # One that is still starting has nothing to save, and is not waited for.
        starting = [worker for worker in self._running if not (worker.has_begun or ready_workers([worker], 0))]
        stuck = list(self._running) if self._grace_is_over() else starting
        close_workers(stuck)
        return [self._finish(worker, None, KILLED) for worker in stuck]

    def _finish(self, worker: _TaskWorker, result: Any, error: str | None) -> FinishedTask:
        reservation = self._running.pop(worker)
        self._capacity.release(reservation)
        return FinishedTask(reservation.task, result, error)
