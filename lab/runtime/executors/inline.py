"""Tasks run one after another in the calling process, where a debugger and unpicklable arguments work."""

from collections.abc import Iterator
from typing import Any

from lab.runtime.executors.base import Executor, FinishedTask, Link, OnMessage, Task, attempt, ignore_message


class InlineExecutor(Executor):
    def run(self, on_message: OnMessage = ignore_message) -> Iterator[FinishedTask]:
        while self._queue and not self.interrupted:
            task = self._queue.popleft()
            yield FinishedTask(task, *attempt(task.function, task.arguments, _InlineLink(self, task, on_message)))


class _InlineLink(Link):
    def __init__(self, executor: Executor, task: Task, on_message: OnMessage) -> None:
        self.folder = task.folder
        self._executor = executor
        self._task = task
        self._on_message = on_message

    def ask(self, message: Any) -> Any:
        return self._on_message(self._task, message)

    def report(self, message: Any) -> None:
        self.ask(message)

    def stop_requested(self) -> bool:
        return self._executor.interrupted
