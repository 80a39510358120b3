"""What runs on a Ray cluster: the tasks, and the mailbox through which they reach the driver.

Waiting is done on futures. `ray.get` would hand the task's cores to another task for as long as it blocked, and the
node would be overbooked from then on.
"""

import asyncio
import functools
import itertools
import os
import tempfile
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from lab.runtime.executors.base import Link, attempt, perform
from lab.runtime.executors.transfer import Inbox, Outbox
from lab.runtime.executors.user_code import UserCode
from lab.util.errors import LabError
from lab.util.machine import limit_threads


class Message(NamedTuple):
    sender: int  # one attempt at one task
    kind: str  # start, fetch, report, ask, files or end
    content: Any
    request_id: int | None  # given if the sender waits for a reply


class Mailbox:
    """A Ray actor on the driver's node."""

    def __init__(self) -> None:
        self._messages: asyncio.Queue[Message] = asyncio.Queue()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._request_ids = itertools.count()
        self._stop = asyncio.Event()

    async def post(self, sender: int, kind: str, content: Any) -> None:
        self._messages.put_nowait(Message(sender, kind, content, None))

    async def request(self, sender: int, kind: str, content: Any) -> Any:
        request_id = next(self._request_ids)
        self._replies[request_id] = reply = asyncio.get_running_loop().create_future()
        self._messages.put_nowait(Message(sender, kind, content, request_id))
        return await reply

    async def collect(self) -> list[Message]:
        messages = [await self._messages.get()]
        return messages + [self._messages.get_nowait() for _ in range(self._messages.qsize())]

    async def reply(self, request_id: int, answer: Any) -> None:
        self._replies.pop(request_id).set_result(answer)

    async def stop(self) -> None:
        self._stop.set()

    async def stopped(self) -> None:
        await self._stop.wait()


class Driver(NamedTuple):
    """What every task of one executor is told."""

    mailbox: Any
    stopped: Any  # an object reference that becomes ready when tasks should stop
    home: str | None  # on a local instance, the user's real HOME, where the caches are
    code: UserCode


def run_task(
    sender: int, serialised: bytes, driver: Driver, modules: bytes | None, has_folder: bool, gpu: int | None
) -> tuple[bytes | None, str | None]:
    """Fetch a task's files into a scratch folder, run it there, and send back what it wrote, even if it fails."""
    if driver.home:
        os.environ["HOME"] = driver.home
    driver.code.install(modules)
    limit_threads(1)
    with tempfile.TemporaryDirectory(prefix="lab-task-") as scratch:
        link = _RayLink(sender, driver, Path(scratch) if has_folder else None, gpu)
        result, error = attempt(perform, serialised, link)
        link.saved()
        link.request("end")  # every report is heard before the result is
        return result, error


class _RayLink(Link):
    def __init__(self, sender: int, driver: Driver, folder: Path | None, gpu: int | None) -> None:
        self.folder, self.gpu = folder, gpu
        self._sender = sender
        self._mailbox = driver.mailbox
        self._stopped = _stop_signal(driver.stopped)
        self.request("start")
        self._outbox = self._fetch(folder) if folder else None

    def ask(self, message: Any) -> Any:
        return self.request("ask", message)

    def report(self, message: Any) -> None:
        self._mailbox.post.remote(self._sender, "report", message)

    def stop_requested(self) -> bool:
        return self._stopped.done()

    def saved(self) -> None:
        for chunk in self._outbox.changes() if self._outbox else ():
            self.request("files", chunk)

    def request(self, kind: str, content: Any = None) -> Any:
        answer, error = self._mailbox.request.remote(self._sender, kind, content).future().result()
        if error:
            raise LabError(error)
        return answer

    def _fetch(self, folder: Path) -> Outbox:
        inbox = Inbox(folder)
        while True:
            chunk = self.request("fetch")
            inbox.receive(chunk)
            if chunk.last:
                return Outbox(folder)


@functools.cache
def _stop_signal(reference: Any) -> Future[None]:
    """One future for all the tasks that this worker runs, since it is pending until the executor closes."""
    future: Future[None] = reference.future()
    return future
