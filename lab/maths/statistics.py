"""The interquartile mean (Agarwal et al. 2021). Missing scores, None or NaN, are left out."""

import math
from collections.abc import Sequence

import numpy as np

Scores = Sequence[float | None] | np.ndarray


def interquartile_mean(scores: Scores) -> float:
    """Return the mean of what is left without the lowest and highest quarters (rounded down); NaN for no scores."""
    values = known(scores)
    return float(trimmed_mean(values)) if values.size else math.nan


def known(scores: Scores) -> np.ndarray:
    values = np.asarray(scores, dtype=float).ravel()
    return values[~np.isnan(values)]


def trimmed_mean(values: np.ndarray) -> np.ndarray:
    """[..., scores] -> [...]"""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)
