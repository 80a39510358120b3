"""A pool of worker processes on this machine, started when first needed and then reused."""

import multiprocessing
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from lab.runtime.executors.base import (
    KILLED,
    POLL_SECONDS,
    Executor,
    OnMessage,
    Outcome,
    Task,
    attempt,
    ignore_message,
    serialise,
)
from lab.runtime.executors.capacity import Capacity, Reservation
from lab.runtime.executors.local_worker import serve
from lab.util.machine import usable_cores
from lab.util.processes import describe_exit, start_process
from lab.util.users_modules import users_modules

EXIT_SECONDS = 0.5  # allowed to a worker that has nothing left to do


class _Worker:
    def __init__(self, *preload: str) -> None:
        self.connection, far_end = multiprocessing.Pipe()
        self.process = start_process(serve, far_end, preload)
        far_end.close()
        self.has_begun = False  # its first task, before which it spends seconds on imports

    def send(self, kind: str, content: Any = None) -> None:
        with suppress(OSError):  # a death is noticed, and reported, when reading
            self.connection.send((kind, content))

    def is_starting(self) -> bool:
        with suppress(OSError):  # on Windows, polling a dead worker's pipe raises
            return not (self.has_begun or self.connection.poll())
        return False

    def end(self, patience: float) -> int | None:
        """See to it that the process is gone, and return its exit code."""
        self.connection.close()
        self.process.join(patience)
        self.process.kill()
        self.process.join()
        return self.process.exitcode


_started_early: list[_Worker] = []


@contextmanager
def early_worker(module: str) -> Iterator[None]:
    """Start a worker now, to import `module` while this process is busy. The first pool that needs one takes it."""
    _started_early.append(_Worker(module))
    try:
        yield
    finally:
        while _started_early:
            _started_early.pop().end(0)


class _Job(NamedTuple):
    task: Task
    reservation: Reservation


class LocalExecutor(Executor):
    """Runs at most `workers` tasks at once, and fewer when they reserve several cores or a share of a GPU."""

    def __init__(self, workers: int) -> None:
        super().__init__()
        self._workers = workers
        self._capacity = Capacity(max(workers, usable_cores()))
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, _Job] = {}
        self._stop_sent = False

    def run(self, on_message: OnMessage = ignore_message) -> Iterator[Outcome]:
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
            for worker in workers:
                worker.connection.close()
            for worker in workers:
                worker.end(EXIT_SECONDS)

    def _start_tasks(self) -> list[Outcome]:
        """Hand out the tasks that fit, and return the outcomes of those that cannot be sent."""
        unsendable, parcels = [], []
        while self._queue and len(self._busy) < self._workers:
            reservation = self._capacity.reserve(self._queue[0])
            if reservation is None:
                break
            task = self._queue.popleft()
            serialised, error = attempt(serialise, task)
            if error:
                self._capacity.release(reservation)
                unsendable.append(Outcome(task, None, error))
                continue
            worker = self._free_worker()
            self._busy[worker] = _Job(task, reservation)
            parcels.append((worker, (serialised, task.folder, reservation.gpu, sys.path, users_modules.homes)))
        for worker, parcel in parcels:  # only now: sending a large one waits for its worker to come up
            worker.send("task", parcel)
        return unsendable

    def _free_worker(self) -> _Worker:
        while waiting := self._idle or _started_early:
            worker = waiting.pop()
            if worker.process.is_alive():
                return worker
            worker.end(0)
        return _Worker()

    def _receive(self, on_message: OnMessage) -> list[Outcome]:
        ready = wait([worker.connection for worker in self._busy], POLL_SECONDS)
        ended = []
        for worker, job in list(self._busy.items()):
            if worker.connection not in ready and worker.process.is_alive():
                continue
            kind, content = _read(worker)
            if kind == "ask":
                worker.send("answer", on_message(job.task, content))
            elif kind == "report":
                on_message(job.task, content)
            elif kind == "began":
                worker.has_begun = True
            elif kind == "ended":
                result, error = content
                self._idle.append(worker)
                ended.append(self._finish(worker, result and pickle.loads(result), error))
            else:
                ended.append(
                    self._finish(worker, None, f"its worker process {describe_exit(worker.end(EXIT_SECONDS))}")
                )
        return ended

    def _wind_down(self) -> list[Outcome]:
        if not self._stop_sent:
            self._stop_sent = True
            for worker in self._busy:
                worker.send("stop")
        # One that is still starting has nothing to save, and is not waited for.
        stuck = [worker for worker in self._busy if self._grace_is_over() or worker.is_starting()]
        for worker in stuck:
            worker.process.kill()
        for worker in stuck:
            worker.end(0)
        return [self._finish(worker, None, KILLED) for worker in stuck]

    def _finish(self, worker: _Worker, result: Any, error: str | None) -> Outcome:
        job = self._busy.pop(worker)
        self._capacity.release(job.reservation)
        return Outcome(job.task, result, error)


def _read(worker: _Worker) -> tuple[str, Any]:
    """A dead worker's pipe ends, or stays silent if a child that it forked holds it open."""
    try:
        kind, content = worker.connection.recv() if worker.connection.poll() else ("died", None)
    except (EOFError, OSError):
        return "died", None
    return kind, content
