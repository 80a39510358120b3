"""Random shifts of image batches (Kostrikov et al., 2021).

The dataset loaders' `img_pad` is another function: it mirrors the edge, and must work without torch.
"""

import numpy as np
import torch
from torch import Tensor

from lab.agent.records import VECTOR, Features, inputs_of


def shift_images(features: Features, pad: int, rng: np.random.Generator) -> Features:
    """Move each sample's images by up to `pad` pixels, repeating the edge. Joined frames move together."""
    if not pad:
        return features
    return features | {
        key: part if key == VECTOR else _shift(part, rng.integers(-pad, pad + 1, (2, len(part), 1)))
        for key, part in inputs_of(features).items()
    }


def _shift(images: Tensor, offsets: np.ndarray) -> Tensor:
    count, channels, height, width = images.shape
    rows = (np.arange(height) + offsets[0]).clip(0, height - 1)
    columns = (np.arange(width) + offsets[1]).clip(0, width - 1)
    pixels = torch.as_tensor(rows[:, :, None] * width + columns[:, None, :], device=images.device)
    return images.flatten(2).gather(2, pixels.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)
