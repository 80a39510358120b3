"""A pool of worker processes on this machine, started when first needed and then reused."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from lab.runtime.executors.base import (
    KILLED,
    POLL_SECONDS,
    Executor,
    FinishedTask,
    OnMessage,
    Task,
    attempt,
    ignore_message,
    serialise,
)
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


class _Assignment(NamedTuple):
    task: Task
    reservation: Reservation


class LocalExecutor(Executor):
    """Runs at most `workers` tasks at once, and fewer when they reserve several cores or a share of a GPU."""

    def __init__(self, workers: int) -> None:
        super().__init__()
        self._workers = workers
        self._capacity = Capacity(max(workers, usable_cores()))
        self._idle: list[_TaskWorker] = []
        self._busy: dict[_TaskWorker, _Assignment] = {}
        self._stop_sent = False

    def run(self, on_message: OnMessage = ignore_message) -> Iterator[FinishedTask]:
        while self._busy or (self._queue and not self.interrupted):
            ended = [] if self.interrupted else self._start_tasks()  # what the caller has just submitted
            ended += self._receive(on_message) if self._busy else []
            ended += self._wind_down() if self.interrupted else self._start_tasks()
            yield from ended  # last, so that no worker waits while the caller deals with an outcome

    def close(self) -> None:
        try:
            if self._busy:
                self.interrupt()
                for _ in self.run():
                    pass
        finally:
            workers = [*self._idle, *self._busy]
            self._idle, self._busy = [], {}
            close_workers(workers, EXIT_SECONDS)

    def _start_tasks(self) -> list[FinishedTask]:
        """Hand out the tasks that fit, and return the outcomes of those that cannot be sent."""
        unsendable, messages = [], []
        while self._queue and len(self._busy) < self._workers:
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
            self._busy[worker] = _Assignment(task, reservation)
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
        for worker in ready_workers(self._busy, POLL_SECONDS):
            message, failure = attempt(worker.receive, 0)
            match message:
                case "ask", content:
                    worker.send(("answer", on_message(self._busy[worker].task, content)))
                case "report", content:
                    on_message(self._busy[worker].task, content)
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
            for worker in self._busy:
                worker.send(("stop", None))
        # One that is still starting has nothing to save, and is not waited for.
        starting = [worker for worker in self._busy if not (worker.has_begun or ready_workers([worker], 0))]
        stuck = list(self._busy) if self._grace_is_over() else starting
        close_workers(stuck)
        return [self._finish(worker, None, KILLED) for worker in stuck]

    def _finish(self, worker: _TaskWorker, result: Any, error: str | None) -> FinishedTask:
        task, reservation = self._busy.pop(worker)
        self._capacity.release(reservation)
        return FinishedTask(task, result, error)
