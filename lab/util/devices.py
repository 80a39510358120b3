"""Spreading sessions over the GPUs."""

import logging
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

    if count := torch.cuda.device_count():
        return f"cuda:{slot % count}"
    if wanted is True:
        logger.warning("The spec asks for a GPU, but there is none: running on the CPU.")
    return "cpu"
