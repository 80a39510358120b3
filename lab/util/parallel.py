"""An ordered map over worker processes."""

import multiprocessing
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from lab.util.errors import LabError
from lab.util.machine import usable_cores
from lab.util.processes import start_process

Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None) -> list[Result]:
    """`[function(item) for item in items]`, in `workers` processes (default: the usable cores; 1: this process).

    `function` must be importable from a module. The first exception is raised here, and ends the other workers.
    """
    items = list(items)
    workers = min(workers or usable_cores(), len(items))
    if workers <= 1:
        return [function(item) for item in items]
    processes, connections = [], []
    try:
        for _ in range(workers):
            ours, theirs = multiprocessing.Pipe()
            connections.append(ours)
            with theirs:
                processes.append(start_process(_serve, function, theirs))
        return _distribute(items, connections)
    except (EOFError, ConnectionError) as error:
        if getattr(error, "__notes__", None):
            raise  # The function's own.
        raise LabError("a worker process died; it may have run out of memory") from None
    finally:
        for process in processes:
            process.kill()
            process.join()
        for connection in connections:
            connection.close()


def _distribute(items: list[Any], idle: list[Any]) -> list[Any]:
    idle, waiting = list(idle), list(enumerate(items))[::-1]
    busy: dict[Any, int] = {}
    results: list[Any] = [None] * len(items)
    while waiting or busy:
        while waiting and idle:
            connection = idle.pop()
            busy[connection], item = waiting.pop()
            connection.send(item)
        ready: list[Any] = wait(list(busy))
        for connection in ready:
            results[busy.pop(connection)], error = connection.recv()
            if error is not None:
                raise error
            idle.append(connection)
    return results


def _serve(function: Callable[[Any], Any], connection: Connection) -> None:
    while True:
        item = connection.recv()
        try:
            connection.send((function(item), None))
        except Exception as error:
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            connection.send((None, error))
