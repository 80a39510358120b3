"""Bringing rewards in raw units, such as euros, to a size that the algorithms' defaults suit."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from lab.experience.dataset import Dataset

logger = logging.getLogger(__name__)

USUAL_SIZES = (0.01, 50.0)


def automatic_scale(dataset: Dataset, shift: float) -> float:
    """Return 1 for rewards of a usual size, and else the round number that brings them near 1."""
    size = _typical_reward(dataset, shift) if dataset.schema.has_rewards else 1.0
    if USUAL_SIZES[0] <= size <= USUAL_SIZES[1] or not 0 < size < math.inf or _is_gymnasiums(dataset):
        return 1.0
    scale = float(f"{1 / size:.0e}")
    logger.warning(
        "The data's rewards are about %.3g in size. That is too far from 1 to learn from, so dataset.reward_scale is "
        "%g; set it to 1 to prevent that. Scores keep the data's units",
        *(size, scale),
    )
    return scale


def _typical_reward(dataset: Dataset, shift: float) -> float:
    """Return the root mean square of the rewards that are not 0, so that rare ones are not taken for small ones."""
    squares, count = 0.0, 0
    for episode in dataset:
        rewards = np.asarray(episode.rewards, np.float64) + shift
        squares, count = squares + float(rewards @ rewards), count + int(np.count_nonzero(rewards))
    return math.sqrt(squares / count) if count else 1.0


def _is_gymnasiums(dataset: Dataset) -> bool:
    """Published results on its tasks use their rewards as they are. Minari's metadata says where data came from."""
    return any('"gymnasium.envs.' in str(source.metadata.get("env_spec")) for source in dataset.sources)
