"""An ordered map over worker processes."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from lab.util.machine import usable_cores
from lab.util.workers import Parent, Worker, close_workers, ready_workers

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
    started: list[Worker] = []
    try:
        started.extend(Worker(_serve, function) for _ in range(workers))
        return _distribute(items, list(started))
    finally:
        close_workers(started)


def _distribute(items: list[Any], idle: list[Worker]) -> list[Any]:
    waiting = list(enumerate(items))[::-1]
    busy: dict[Worker, int] = {}
    results: list[Any] = [None] * len(items)
    while waiting or busy:
        while waiting and idle:
            worker = idle.pop()
            busy[worker], item = waiting.pop()
            worker.send(item)
        for worker in ready_workers(busy):
            results[busy.pop(worker)] = worker.receive(timeout=0)
            idle.append(worker)
    return results


def _serve(parent: Parent, function: Callable[[Any], Any]) -> None:
    for item in parent:
        parent.send(function(item))
