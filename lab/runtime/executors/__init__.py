"""Executors run tasks: in this process, on a pool of local processes, or on a Ray cluster."""

from lab.runtime.executors.base import Executor
from lab.runtime.executors.inline import InlineExecutor


def open_executor(kind: str, workers: int, ray_address: str | None = None, *, apart: bool = False) -> Executor:
    """Return a `local` or a `ray` executor that runs `workers` tasks at once.

    One local worker is this process, unless it is to be kept `apart`. With a `ray_address`, the cluster's size is the
    limit instead.
    """
    if kind == "ray":
        from lab.runtime.executors.ray_driver import RayExecutor

        return RayExecutor(workers, ray_address)
    if workers == 1 and not apart:
        return InlineExecutor()
    from lab.runtime.executors.local import LocalExecutor

    return LocalExecutor(workers)
