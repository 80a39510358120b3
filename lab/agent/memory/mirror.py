"""Copies of a replay's observations on the device that learns from them."""

import numpy as np
import torch
from torch import Tensor

from lab.agent.memory.ring import Ring

_UPLOAD_ROWS = 4096


def fits_on(device: torch.device, size: int) -> bool:
    """Say whether `size` bytes would leave half of the device's free memory to the networks."""
    if device.type != "cuda":
        return True
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)  # free too, to this process
    return size <= (torch.cuda.mem_get_info(device)[0] + cached) // 2


class Mirror:
    """One of a ring's arrays, indexed like it but giving tensors. Each row crosses to the device once."""

    def __init__(self, ring: Ring, key: str, device: torch.device) -> None:
        self._ring, self._array = ring, ring.arrays[key]
        self._tensor = torch.zeros_like(torch.from_numpy(self._array), device=device)
        self._copied = 0

    def __getitem__(self, indices: np.ndarray) -> Tensor:
        ring, device = self._ring, self._tensor.device
        for start in range(max(self._copied, ring.added - ring.capacity), ring.added, _UPLOAD_ROWS):
            new = np.arange(start, min(start + _UPLOAD_ROWS, ring.added)) % ring.capacity
            self._tensor[torch.as_tensor(new, device=device)] = torch.as_tensor(self._array[new], device=device)
        self._copied = ring.added
        return self._tensor[torch.as_tensor(indices, device=device)]
