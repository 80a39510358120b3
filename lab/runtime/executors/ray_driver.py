"""Runs tasks on Ray. Files travel as messages, so the nodes need no shared file system."""

import itertools
import logging
import math
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.runtime.executors.base import KILLED, POLL_SECONDS, FinishedTask, OnMessage, Pool, Task, attempt, serialise
from lab.runtime.executors.ray_cluster import join_cluster, start_instance
from lab.runtime.executors.ray_resources import ResourceRequest, fit_request
from lab.runtime.executors.ray_worker import Driver, Mailbox, Message, run_task
from lab.runtime.executors.transfer import Chunk, Inbox, files_of, pack
from lab.runtime.executors.user_code import UserCode, bundle_modules
from lab.util.errors import LabError
from lab.util.machine import usable_cores

MAX_ATTEMPTS = 4
MAX_FALSE_STARTS = 50  # Ray goes on choosing a dead node until it notices the death, which is no fault of the task
MAX_WAITING_TASKS = 100_000  # for a reply from the driver, at one moment

log = logging.getLogger(__name__)


@dataclass
class _Attempt:
    task: Task
    number: int
    false_starts: int
    reference: Any
    inbox: Inbox | None
    download: Iterator[Chunk] | None
    started: bool = False


class RayExecutor(Pool):
    """Uses the cluster at `address`; else the Ray that this process has initialised; else a private instance."""

    def __init__(self, workers: int, address: str | None = None) -> None:
        super().__init__()
        self._running: dict[int, _Attempt] = {}
        self._senders = itertools.count()
        self._functions: dict[ResourceRequest, Any] = {}
        with ExitStack() as resources:
            private = self._connect(resources, workers, address)
            import ray  # only now: connecting names the extra if it is missing

            self._ray: Any = ray
            self._limit = workers if private else math.inf
            self._modules = None if private else ray.put(bundle_modules(Path.cwd()))
            self._mailbox = self._start_mailbox()
            resources.callback(ray.kill, self._mailbox)
            home = os.getenv("HOME") if private else None
            self._driver = Driver(self._mailbox, self._mailbox.stopped.remote(), home, UserCode.here())
            self._mail = self._mailbox.collect.remote()
            self._resources = resources.pop_all()

    def close(self) -> None:
        with self._resources:
            super().close()

    @staticmethod
    def _connect(resources: ExitStack, workers: int, address: str | None) -> bool:
        """Return whether the instance is our own."""
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            if address:
                log.warning("This process is connected to Ray already, so %s is not used", address)
            return False
        ray = join_cluster(address) if address else start_instance(max(workers, usable_cores()), resources)
        resources.callback(ray.shutdown)
        return not address

    def _start_mailbox(self) -> Any:
        node = self._ray.get_runtime_context().get_node_id()
        here = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        actor = self._ray.remote(num_cpus=0, max_concurrency=MAX_WAITING_TASKS, scheduling_strategy=here)(Mailbox)
        return actor.remote()

    def _start_tasks(self) -> list[FinishedTask]:
        """Hand tasks to Ray, and return those that cannot be sent."""
        unsendable = []
        while self._queue and len(self._running) < self._limit:
            task = self._queue.popleft()
            try:
                self._launch(task, number=1, false_starts=0)
            except LabError as error:
                unsendable.append(FinishedTask(task, None, str(error)))
        return unsendable

    def _launch(self, task: Task, number: int, false_starts: int) -> None:
        sender, folder = next(self._senders), task.folder
        reference = self._function(task.cpus, task.gpus).remote(
            sender, serialise(task), self._driver, self._modules, folder is not None, 0 if task.gpus else None
        )
        inbox = Inbox(folder) if folder else None
        download = pack(folder, files_of(folder, task.stem, task.unneeded)) if folder else None
        self._running[sender] = _Attempt(task, number, false_starts, reference, inbox, download)

    def _function(self, cpus: float, gpus: float) -> Any:
        """Return `run_task` with the reservations that suit the cluster as it is now."""
        request = fit_request(cpus, gpus, self._ray.nodes())
        if request not in self._functions:
            if request.remark:
                log.warning("%s", request.remark)
            self._functions[request] = self._ray.remote(
                num_cpus=request.cpus,
                num_gpus=request.gpus,
                max_retries=0,  # a retry must not be heard as the attempt that it replaces
            )(run_task)
        return self._functions[request]

    def _receive(self, on_message: OnMessage) -> list[FinishedTask]:
        senders = {each.reference: sender for sender, each in self._running.items()}
        references = [self._mail, *senders]
        self._ray.wait(references, timeout=POLL_SECONDS)
        ready, _ = self._ray.wait(references, num_returns=len(references), timeout=0)
        if self._mail in ready:
            for message in self._collect():
                answer = self._answer(message, on_message)
                if message.request_id is not None:
                    self._mailbox.reply.remote(message.request_id, answer)
        ended = [self._conclude(senders[reference]) for reference in ready if reference in senders]
        return [task for task in ended if task]

    def _collect(self) -> list[Message]:
        try:
            messages: list[Message] = self._ray.get(self._mail)
        except self._ray.exceptions.RayError as error:
            self._running.clear()
            if self.interrupted:  # a SIGTERM to the whole job ends a private instance too
                raise KeyboardInterrupt from None
            raise LabError(f"the connection to Ray was lost; what was saved so far can be resumed ({error})") from None
        self._mail = self._mailbox.collect.remote()
        return messages

    def _answer(self, message: Message, on_message: OnMessage) -> tuple[Any, str | None]:
        """Return an answer, or the error that the sender should raise."""
        sender = self._running.get(message.sender)
        if sender is None:
            return None, "this attempt was given up"
        sender.started = True
        if message.kind in ("report", "ask"):
            return on_message(sender.task, message.content), None
        if message.kind == "fetch":
            return attempt(next, sender.download)
        if message.kind == "files" and sender.inbox:
            try:
                sender.inbox.receive(message.content)
            except OSError as error:
                sender.inbox.discard()
                return None, f"could not write in {sender.task.folder}: {error.strerror or error}"
        return None, None

    def _conclude(self, sender: int) -> FinishedTask | None:
        """Return how an attempt ended, or None if its task was started again."""
        ended = self._forget(sender)
        try:
            result, error = self._ray.get(ended.reference)
        except self._ray.exceptions.RayTaskError as failure:
            return FinishedTask(ended.task, None, str(failure.cause))
        except self._ray.exceptions.RayError as failure:
            loss = self._describe_loss(failure)
            number, false_starts = ended.number + ended.started, ended.false_starts + (not ended.started)
            if self.interrupted or number > MAX_ATTEMPTS or false_starts > MAX_FALSE_STARTS:
                return FinishedTask(ended.task, None, f"{loss} (attempt {ended.number} of {MAX_ATTEMPTS})\n{failure}")
            if ended.started:
                log.warning("%s: %s; going on from what it last saved", ended.task.stem or "A task", loss)
            self._launch(ended.task, number, false_starts)
            return None
        return FinishedTask(ended.task, result and pickle.loads(result), error)

    def _describe_loss(self, failure: Exception) -> str:
        if isinstance(failure, self._ray.exceptions.OutOfMemoryError):
            return "its node ran out of memory"
        if isinstance(failure, self._ray.exceptions.NodeDiedError):
            return "its node was lost"
        return "its worker process died"

    def _wind_down(self) -> list[FinishedTask]:
        self._mailbox.stop.remote()
        killed = []
        for sender, each in list(self._running.items()):
            if not each.started or self._grace_is_over():
                self._ray.cancel(self._forget(sender).reference, force=True)
                killed += [FinishedTask(each.task, None, KILLED)] if each.started else []
        return killed

    def _forget(self, sender: int) -> _Attempt:
        ended = self._running.pop(sender)
        if ended.inbox:
            ended.inbox.discard()
        return ended
