"""Executors run tasks: in this process, on a pool of local processes, or on a Ray cluster."""

from lab.runtime.executors.base import Executor


def open_executor(kind: str, workers: int, ray_address: str | None = None) -> Executor:
    """Return a `local` or a `ray` executor that runs `workers` tasks at once; one local worker is this process.

    With a `ray_address`, the cluster's size is the limit instead.
    """
    if kind == "ray":
        from lab.runtime.executors.ray_driver import RayExecutor

        return RayExecutor(workers, ray_address)
    if workers == 1:
        from lab.runtime.executors.inline import InlineExecutor

        return InlineExecutor()
    from lab.runtime.executors.local import LocalExecutor

    return LocalExecutor(workers)
