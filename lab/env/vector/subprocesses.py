"""Environments in subprocesses. Observations come back through shared memory, the rest through pipes."""

import mmap
import os
import signal
import tempfile
from itertools import accumulate, pairwise
from typing import IO, Any

import numpy as np

from lab.env.config import EnvConfig
from lab.env.errors import SubEnvError, hang_message
from lab.env.making import make_env, start_timeout
from lab.env.spaces import Layout
from lab.env.spaces.action_rows import row_space
from lab.env.vector.fingerprint import checksum
from lab.env.vector.in_process import InProcessEnvs, StepResults
from lab.util.errors import InputError
from lab.util.machine import limit_threads
from lab.util.seeding import derive_seed, global_random_state, seed_everything
from lab.util.workers import Parent, Worker, WorkerDiedError, WorkerTimeoutError, close_workers

_ALIGNMENT = 64
_CLOSING_SECONDS = 2.0


class SubprocessEnvs:
    """Environments split evenly over processes. With `take_part` this one steps the first share instead of waiting."""

    def __init__(self, config: EnvConfig, seed: int, num_envs: int, processes: int, take_part: bool) -> None:
        shares = [range(*ends) for ends in pairwise(num_envs * part // processes for part in range(processes + 1))]
        self._own_share = shares.pop(0) if take_part else range(0)
        self._own: InProcessEnvs | None = None
        self._workers: list[_EnvWorker] = []
        self._timeout = config.step_timeout
        self.misfits: dict[str, str] = {}
        try:
            for share in shares:
                self._workers.append(_EnvWorker(config, seed, share))
            if take_part:
                self._own = InProcessEnvs(lambda _: make_env(config), self._own_share, config.label, self._timeout)
                self.misfits = self._own.misfits
            for worker in self._workers:  # its imports are allowed as long as one more environment
                self.observation_space, self.action_space = self._receive(worker, start_timeout(config), extra_calls=1)
            self._share_memory(Layout(self.observation_space, num_envs))
        except BaseException:
            self.close()
            raise

    def step(self, actions: np.ndarray, out: list[np.ndarray]) -> StepResults:
        message = ("step", actions.tolist())  # a list pickles far faster than an array
        for worker in self._workers:
            worker.send(message)
        rewards, infos, ends = self._own.step(actions, out) if self._own else ([], [], [])
        for worker in self._workers:
            more_rewards, more_infos, more_ends = self._receive(worker, self._timeout)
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
            results |= self._receive(worker, None if method == "restore" else self._timeout)
        return results

    def close(self) -> None:
        close_workers(self._workers, _CLOSING_SECONDS)
        if self._own:
            self._own.close()

    def _receive(self, worker: "_EnvWorker", timeout: float | None, extra_calls: int = 0) -> Any:
        """`timeout` is for each of the worker's environments."""
        try:
            result, misfits = worker.receive(timeout * (len(worker.share) + extra_calls) if timeout else None)
        except WorkerTimeoutError:
            raise SubEnvError(worker.share[0], hang_message(timeout or 0)) from None
        except WorkerDiedError as error:
            raise SubEnvError(worker.share[0], f"died: {error}") from None
        self.misfits.update(misfits)
        return result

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
                self._receive(worker, timeout=None)


class _EnvWorker(Worker):
    def __init__(self, config: EnvConfig, seed: int, share: range) -> None:
        several = f" (for environments {share[0]} to {share[-1]})" if len(share) > 1 else ""
        super().__init__(_serve, config, seed, share, name=f"its subprocess{several}")
        self.share = share


def _serve(parent: Parent, config: EnvConfig, seed: int, share: range) -> None:
    """Run a share of the environments. Each reply is a result, and what the audit has found since the last."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # sent to a whole job, it must leave the parent time to save us
    limit_threads(1)
    seed_everything(derive_seed(seed, "worker", share[0]))
    try:
        envs = InProcessEnvs(lambda _: make_env(config), share, config.label, timeout=None)
        parent.cleanup.callback(envs.close)
        _answer(parent, envs)
    except (SubEnvError, InputError):
        raise
    except Exception as error:
        raise SubEnvError(share[0], f"could not run in a subprocess: {error!r}") from error


def _answer(parent: Parent, envs: InProcessEnvs) -> None:
    parent.send(((envs.observation_space, envs.action_space), {}))
    shared = _map_by_name(*parent.connection.recv())
    untouched, dtype = checksum(global_random_state()), row_space(envs.action_space).dtype
    parent.send((None, {}))
    for method, arguments in parent:
        if method == "step":
            result: Any = envs.step(np.array(arguments, dtype), shared)
        else:
            result = envs.call(method, arguments)
        if method == "fingerprint" and checksum(global_random_state()) != untouched:  # only the session's are saved
            unsaved = {"the global generators of its subprocess": None}
            result = {index: fingerprint | unsaved for index, fingerprint in result.items()}
        parent.send((result, envs.misfits))
        envs.misfits.clear()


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
