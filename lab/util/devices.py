"""Spreading sessions over the GPUs."""

import gc
import logging
import sys
from typing import Literal

logger = logging.getLogger(__name__)


def device_slot(trial: int, session: int, max_session: int, offset: int = 0) -> int:
    """A session's place in the queue for GPUs."""
    return trial * max_session + session + offset


def choose_device(wanted: bool | Literal["auto"], slot: int, worthwhile: bool) -> str:
    """The CPU, or the GPU that `slot` falls on. CUDA is left alone unless wanted, or "auto" and worthwhile."""
    if not (worthwhile if wanted == "auto" else wanted):
        return "cpu"
    import torch

    if torch.cuda.is_available():  # a device may be counted although its driver cannot run it
        return f"cuda:{slot % torch.cuda.device_count()}"
    if wanted is True:
        logger.warning("The spec asks for a GPU, but there is none: running on the CPU.")
    return "cpu"


def release_gpu_memory() -> None:
    """Give back what this process no longer uses, so that others can have it."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
