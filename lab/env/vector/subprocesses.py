"""Copies shared among subprocesses. Observations come back through shared memory, the rest through pipes."""

import contextlib
import mmap
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from collections.abc import Callable
from itertools import accumulate, pairwise
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import IO, Any

import numpy as np

from lab.env.config import EnvConfig
from lab.env.errors import SubEnvError, hang_message
from lab.env.making import make_env, start_timeout
from lab.env.spaces import Layout
from lab.env.vector.fingerprint import checksum
from lab.env.vector.in_process import InProcessEnvs, StepResults
from lab.util.errors import InputError
from lab.util.machine import limit_threads
from lab.util.processes import describe_exit, start_process
from lab.util.seeding import derive_seed, global_random_state, seed_everything

_ALIGNMENT = 64
_CLOSING_SECONDS = 2.0


class Pool:
    """Copies split evenly over processes. With `take_part` this process steps the first share instead of waiting."""

    def __init__(self, config: EnvConfig, seed: int, copies: int, processes: int, take_part: bool) -> None:
        shares = [range(*ends) for ends in pairwise(copies * part // processes for part in range(processes + 1))]
        self._own_share = shares.pop(0) if take_part else range(0)
        self._own: InProcessEnvs | None = None
        self._workers: list[_Worker] = []
        self.misfits: dict[str, str] = {}
        try:
            for share in shares:
                self._workers.append(_Worker(config, seed, share, self._take_misfits))
            if take_part:
                self._own = InProcessEnvs(
                    lambda _: make_env(config), self._own_share, config.label, config.step_timeout
                )
                self.misfits = self._own.misfits
            for worker in self._workers:
                self.observation_space, self.action_space = worker.receive_spaces()
            self._share_memory(Layout(self.observation_space, copies))
        except BaseException:
            self.close()
            raise

    def step(self, actions: np.ndarray, out: list[np.ndarray]) -> StepResults:
        message = ("step", actions.tolist())  # a list pickles far faster than an array
        for worker in self._workers:
            worker.send(message)
        rewards, infos, ends = self._own.step(actions, out) if self._own else ([], [], [])
        for worker in self._workers:
            more_rewards, more_infos, more_ends = worker.receive()
            rewards += more_rewards
            infos += more_infos
            ends += more_ends
        start = len(self._own_share)
        for array, shared in zip(out, self._shared, strict=True):
            array[start:] = shared[start:]
        return rewards, infos, ends

    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        def within(share: range) -> dict[int, tuple[Any, ...]]:
            return {index: values for index, values in arguments.items() if index in share}

        asked = [worker for worker in self._workers if within(worker.share)]
        for worker in asked:
            worker.send((method, within(worker.share)))
        results = self._own.call(method, within(self._own_share)) if self._own else {}
        for worker in asked:
            results |= worker.receive(patient=method == "restore")
        return results

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.connection.close()  # which tells it to close its environments
        deadline = time.monotonic() + _CLOSING_SECONDS
        for worker in workers:
            worker.join(deadline)
        if self._own:
            self._own.close()

    def _take_misfits(self, misfits: dict[str, str]) -> None:
        self.misfits.update(misfits)

    def _share_memory(self, layout: Layout) -> None:
        """Map one file everywhere and then unlink it, so that nothing is left behind however the processes end."""
        folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        with tempfile.NamedTemporaryFile(prefix="lab-observations-", dir=folder) as file:
            file.write(bytes(_offsets(layout)[-1]))
            file.flush()
            self._shared = _map_arrays(file, layout)
            for worker in self._workers:
                worker.send((file.name, layout))
            for worker in self._workers:
                worker.receive(patient=True)


class _Worker:
    """The parent's end of one subprocess."""

    def __init__(
        self, config: EnvConfig, seed: int, share: range, on_misfits: Callable[[dict[str, str]], None]
    ) -> None:
        self.share, self._on_misfits = share, on_misfits
        self._step_timeout, self._start_timeout = config.step_timeout, start_timeout(config)
        self.connection, far_end = multiprocessing.Pipe()
        with far_end:
            self._process = start_process(_serve, far_end, config, seed, share)
        # At exit, multiprocessing would send SIGTERM to a worker that was left open, and then wait for ever.
        Finalize(self, self._process.kill, exitpriority=0)

    def send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports the death
            self.connection.send(message)

    def receive_spaces(self) -> Any:
        return self._receive(self._start_timeout, calls=len(self.share) + 1)  # the one more is for its imports

    def receive(self, patient: bool = False) -> Any:
        return self._receive(None if patient else self._step_timeout, calls=len(self.share))

    def join(self, deadline: float) -> None:
        self._process.join(max(deadline - time.monotonic(), 0))
        if self._process.is_alive():
            self._process.kill()
            self._process.join()

    def _receive(self, timeout: float | None, calls: int) -> Any:
        try:
            if timeout and not self.connection.poll(timeout * calls):  # on Windows, this too raises if it has died
                self._process.kill()
                raise SubEnvError(self.share[0], hang_message(timeout))
            result, error, misfits = self.connection.recv()
        except (EOFError, ConnectionError):
            raise SubEnvError(self.share[0], self._describe_death()) from None
        if error is not None:
            raise error
        if misfits:
            self._on_misfits(misfits)
        return result

    def _describe_death(self) -> str:
        self.join(time.monotonic() + _CLOSING_SECONDS)
        copies = f" (for copies {self.share[0]} to {self.share[-1]})" if len(self.share) > 1 else ""
        return f"died: its subprocess{copies} {describe_exit(self._process.exitcode)}"


def _serve(connection: Connection, config: EnvConfig, seed: int, share: range) -> None:
    """Run a share of the copies until the parent closes the pipe."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # sent to a whole job, it must leave the parent time to save us
    limit_threads(1)
    seed_everything(derive_seed(seed, "worker", share[0]))
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        try:
            group = InProcessEnvs(lambda _: make_env(config), share, config.label, timeout=None)
            stack.callback(group.close)
            _answer(connection, group)
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            known = isinstance(error, SubEnvError | InputError)
            sent = error if known else SubEnvError(share[0], f"could not run in a subprocess: {error!r}")
            sent.add_note(f"In the subprocess:\n{traceback.format_exc()}")  # a pipe carries notes, but no frames
            connection.send((None, sent, {}))


def _answer(connection: Connection, group: InProcessEnvs) -> None:
    connection.send(((group.observation_space, group.action_space), None, {}))
    path, layout = connection.recv()
    shared = _map_by_name(path, layout)
    untouched = checksum(global_random_state())
    result: Any = None
    while True:
        connection.send((result, None, group.misfits))
        group.misfits.clear()
        method, arguments = connection.recv()
        if method == "step":
            result = group.step(np.array(arguments, group.action_space.dtype), shared)
        else:
            result = group.call(method, arguments)
        if method == "fingerprint" and checksum(global_random_state()) != untouched:  # only the session's are saved
            result = {copy: found | {"the global generators of its subprocess": None} for copy, found in result.items()}


def _offsets(layout: Layout) -> list[int]:
    sizes = [int(np.prod(shape)) * dtype.itemsize for shape, dtype in layout.formats]
    return list(accumulate(((size // _ALIGNMENT + 1) * _ALIGNMENT for size in sizes), initial=0))


def _map_by_name(path: str, layout: Layout) -> list[np.ndarray]:
    """Windows opens a temporary file a second time only for those who also agree to its deletion."""
    with os.fdopen(os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0)), "r+b") as file:
        return _map_arrays(file, layout)


def _map_arrays(file: IO[bytes], layout: Layout) -> list[np.ndarray]:
    memory = mmap.mmap(file.fileno(), 0)
    return [
        np.ndarray(shape, dtype, memory, offset)
        for (shape, dtype), offset in zip(layout.formats, _offsets(layout)[:-1], strict=True)
    ]
