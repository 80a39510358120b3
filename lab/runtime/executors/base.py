"""What every executor offers, and what a task may count on wherever it runs."""

import pickle
import time
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lab.util.errors import LabError

GRACE_SECONDS = 3.5  # between asking a task to stop and killing it
KILLED = f"did not stop within {GRACE_SECONDS} s, and was killed"
POLL_SECONDS = 0.1  # the longest that an interruption goes unnoticed


class Link(ABC):
    """A running task's line to the process that submitted it."""

    folder: Path | None = None  # where the task reads and writes: its own folder, or a scratch copy on a Ray node
    gpu: int | None = None  # the CUDA device that holds the task's reserved share, if it reserved one

    @abstractmethod
    def ask(self, message: Any) -> Any:
        """Hand `message` to the submitter's `on_message`, and wait for what that returns."""

    @abstractmethod
    def report(self, message: Any) -> None:
        """Hand `message` to the submitter's `on_message` without waiting."""

    @abstractmethod
    def stop_requested(self) -> bool:
        """Tell whether the task should save its work and return."""

    def began(self) -> None:  # noqa: B027
        """Note that the task's modules are loaded, and that it is about to run."""

    def saved(self) -> None:  # noqa: B027
        """Declare the task's files consistent, so that they are sent home if they are elsewhere."""


@dataclass(frozen=True, eq=False)
class Task:
    """A top-level function and its arguments. Its files lie under `folder`, with names that start with `stem`."""

    function: Callable[[dict[str, Any], Link], Any]
    arguments: dict[str, Any]
    folder: Path | None = None
    stem: str = ""
    cpus: float = 1
    gpus: float = 0
    unneeded: tuple[str, ...] = ()  # subfolders that it does not read, which need not travel with it


class FinishedTask(NamedTuple):
    task: Task
    result: Any
    error: str | None  # the cause on its first line; a traceback may follow


OnMessage = Callable[[Task, Any], Any]


def ignore_message(task: Task, message: Any) -> None:
    pass


def attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str | None]:
    """Return the result and the error, of which one is None. An error has a traceback unless the lab raised it."""
    try:
        return function(*arguments), None
    except LabError as error:
        return None, str(error)
    except (Exception, SystemExit) as error:
        return None, f"{type(error).__name__}: {error}\n{traceback.format_exc()}"


def serialise(task: Task) -> bytes:
    """Pickle a task's function and arguments for another process."""
    try:
        return pickle.dumps((task.function, task.arguments))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise LabError(f"cannot be sent to a worker ({error}); use one worker") from None


def perform(serialised: bytes, link: Link) -> bytes:
    """Run a serialised task. Pickling is done in here, so that a fault in it fails the task and not its worker."""
    function, arguments = pickle.loads(serialised)
    link.began()
    return pickle.dumps(function(arguments, link))


class Executor(AbstractContextManager["Executor"]):
    """Starts tasks in the order submitted. A task that fails, fails alone."""

    def __init__(self) -> None:
        self._queue: deque[Task] = deque()
        self._kill_at: float | None = None

    def submit(self, task: Task) -> None:
        """Queue a task; this may be done while iterating over `run`."""
        self._queue.append(task)

    @abstractmethod
    def run(self, on_message: OnMessage = ignore_message) -> Iterator[FinishedTask]:
        """Yield tasks as they end, until none is left. `on_message` is called in this thread."""

    def interrupt(self) -> None:
        """Ask running tasks to stop, kill those that do not, and start no more. Safe in a signal handler."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + GRACE_SECONDS

    @property
    def interrupted(self) -> bool:
        return self._kill_at is not None

    def close(self) -> None:
        """Stop what is still running, and release the workers."""

    def __exit__(self, *exception: object) -> None:
        self.close()


class Pool(Executor):
    """An executor whose tasks run in other processes. Each of its three steps returns the tasks that ended in it."""

    _running: dict[Any, Any]

    def run(self, on_message: OnMessage = ignore_message) -> Iterator[FinishedTask]:
        while self._running or (self._queue and not self.interrupted):
            ended = [] if self.interrupted else self._start_tasks()  # what the caller has just submitted
            ended += self._receive(on_message) if self._running else []
            ended += self._wind_down() if self.interrupted else self._start_tasks()
            yield from ended  # last, so that no worker waits while the caller deals with a result

    def close(self) -> None:
        if self._running:
            self.interrupt()
            for _ in self.run():
                pass

    @abstractmethod
    def _start_tasks(self) -> list[FinishedTask]: ...

    @abstractmethod
    def _receive(self, on_message: OnMessage) -> list[FinishedTask]: ...

    @abstractmethod
    def _wind_down(self) -> list[FinishedTask]: ...

    def _grace_is_over(self) -> bool:
        return self._kill_at is not None and time.monotonic() >= self._kill_at
