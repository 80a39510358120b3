"""The cores and GPU shares of one machine, and which of them are reserved."""

import logging
from functools import cached_property
from typing import NamedTuple

from lab.runtime.executors.base import Task

ROUNDING = 1e-9  # ten shares of 0.1 fill a device, and no more

log = logging.getLogger(__name__)


class Reservation(NamedTuple):
    task: Task
    cpus: float
    gpu: int | None
    gpu_share: float


class Capacity:
    """A task that asks for more than there is gets all of it, rather than waiting for ever."""

    def __init__(self, cpus: float) -> None:
        self._cpus = self._free_cpus = cpus

    def reserve(self, task: Task) -> Reservation | None:
        """Reserve the task's cores and a share of the least busy GPU, or return None if it has to wait."""
        cpus, share, gpu = min(task.cpus, self._cpus), min(task.gpus, 1), None
        if cpus > self._free_cpus + ROUNDING:
            return None
        if share and self._free_gpus:
            gpu = self._free_gpus.index(max(self._free_gpus))
            if share > self._free_gpus[gpu] + ROUNDING:
                return None
            self._free_gpus[gpu] -= share
        self._free_cpus -= cpus
        return Reservation(task, cpus, gpu, share)

    def release(self, reservation: Reservation) -> None:
        self._free_cpus += reservation.cpus
        if reservation.gpu is not None:
            self._free_gpus[reservation.gpu] += reservation.gpu_share

    @cached_property
    def _free_gpus(self) -> list[float]:
        """Counted on first use: CUDA is left alone unless a task asks for it."""
        count = cuda_device_count()
        if not count:
            log.info("A share of a GPU was asked for, but there is none: scheduling by cores alone")
        return [1.0] * count


def cuda_device_count() -> int:
    import torch

    return torch.cuda.device_count()
