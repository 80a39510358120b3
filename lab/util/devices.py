"""Spreading sessions over the GPUs."""

import gc
import logging
import re
import sys
from typing import Literal

logger = logging.getLogger(__name__)


def device_slot(trial: int, session: int, max_session: int, offset: int = 0) -> int:
    """A session's index in the queue for GPUs."""
    return trial * max_session + session + offset


def choose_device(wanted: bool | Literal["auto"], slot: int | None, worthwhile: bool) -> str:
    """The CPU, or the GPU that `slot` falls on. CUDA is left alone unless wanted, or "auto" and worthwhile.

    What has no slot, such as a dry run, takes no GPU.
    """
    if not (worthwhile if wanted == "auto" else wanted):
        return "cpu"
    import torch

    if not torch.cuda.is_available():  # a device may be counted although its driver cannot run it
        if wanted is True:
            logger.warning("The spec asks for a GPU, but there is none: running on the CPU.")
        return "cpu"
    if slot is None:
        return "cpu"
    if usable := [device for device in range(torch.cuda.device_count()) if _has_kernels(device)]:
        return f"cuda:{usable[slot % len(usable)]}"
    built_for = ", ".join(torch.cuda.get_arch_list())
    logger.warning("This torch has no kernels for the GPUs here, only for %s: running on the CPU.", built_for)
    return "cpu"


def _has_kernels(device: int) -> bool:
    """Code for sm_XY runs on X.Y and later X.*; that for compute_XY, on anything later. ROCm lists neither."""
    import torch

    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:
        return True
    found = torch.cuda.get_device_capability(device)
    return any(
        (int(major), int(minor)) <= found and (kind == "compute" or int(major) == found[0])
        for kind, major, minor in builds
    )


def release_gpu_memory() -> None:
    """Give back what this process no longer uses, so that others can have it."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
