"""A worker process and the pipe to it, for everything that the lab runs in another process of this machine."""

import multiprocessing
import pickle
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.util import Finalize
from typing import Any, TypeVar

from lab.util.errors import LabError
from lab.util.processes import describe_exit, start_process

_EXIT_SECONDS = 2.0  # for a process whose pipe has ended, so that its exit status is its own

AnyWorker = TypeVar("AnyWorker", bound="Worker")


class WorkerDiedError(LabError):
    """A worker ended without answering. The message says how."""


class WorkerTimeoutError(LabError):
    """A worker did not answer in time, and was killed."""


class Worker:
    """Runs `serve(parent, *args)` in a process from `start_process`. `name` is what errors call it."""

    def __init__(self, serve: Callable[..., object], *args: Any, name: str = "a worker process") -> None:
        self.name = name
        self.connection, far_end = multiprocessing.Pipe()
        with far_end:
            self.process = start_process(partial(_run, serve), far_end, *args)
        # At exit, multiprocessing would send SIGTERM to a worker that was left open, and might then wait for ever.
        Finalize(self, self.process.kill, exitpriority=0)

    def send(self, message: Any) -> None:
        with suppress(OSError):  # `receive` reports the death
            self.connection.send(message)

    def receive(self, timeout: float | None = None) -> Any:
        """Return the worker's next message, or raise the exception that ended `serve`."""
        try:
            if timeout is not None and not self.connection.poll(timeout):  # on Windows, polling a dead pipe raises
                if not self.process.is_alive():  # a child that it forked holds the pipe open
                    raise EOFError
                close_workers([self])
                raise WorkerTimeoutError(f"{self.name} gave no answer in {timeout:g} s")
            message, error = self.connection.recv()
        except (EOFError, OSError):
            close_workers([self], _EXIT_SECONDS)
            raise WorkerDiedError(f"{self.name} {describe_exit(self.process.exitcode)}") from None
        if error is not None:
            raise error
        return message


def ready_workers(workers: Collection[AnyWorker], timeout: float | None = None) -> list[AnyWorker]:
    """Wait until a worker has a message or has died, and return all of which that is so."""
    readable = wait([worker.connection for worker in workers], timeout)
    return [worker for worker in workers if worker.connection in readable or not worker.process.is_alive()]


def close_workers(workers: Collection[Worker], timeout: float = 0) -> None:
    """Close the pipes, which tells the workers to finish, and kill those that have not after `timeout` seconds."""
    for worker in workers:
        worker.connection.close()
    deadline = time.monotonic() + timeout
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
    for worker in workers:
        worker.process.join()


class Parent:
    """The worker's end of the pipe. Iterating yields the parent's messages until it closes the worker."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.cleanup = ExitStack()  # run last, so that a cleanup that hangs cannot hide an exception

    def send(self, message: Any) -> None:
        self.connection.send((message, None))

    def __iter__(self) -> Iterator[Any]:
        with suppress(EOFError, ConnectionError):
            while True:
                yield self.connection.recv()


def _run(serve: Callable[..., object], connection: Connection, *args: Any) -> None:
    parent = Parent(connection)
    with parent.cleanup:
        try:
            serve(parent, *args)
        except Exception as error:
            with suppress(OSError):  # the parent has stopped listening
                connection.send((None, _sendable(error)))


def _sendable(error: Exception) -> Exception:
    """Return the error with its traceback as a note, since pickling drops frames, or a stand-in if it cannot travel."""
    note = f"In a worker process:\n{''.join(traceback.format_exception(error))}"
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = LabError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error
