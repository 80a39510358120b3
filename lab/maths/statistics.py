"""The interquartile mean (Agarwal et al. 2021), and a mean's interval. Missing scores, None or NaN, are left out."""

import math
from collections.abc import Sequence

import numpy as np

Scores = Sequence[float | None] | np.ndarray


def interquartile_mean(scores: Scores) -> float:
    """Return the mean of what is left without the lowest and highest quarters (rounded down); NaN for no scores."""
    values = known(scores)
    return float(trimmed_mean(values)) if values.size else math.nan


def mean_interval(scores: Scores) -> tuple[float, float] | None:
    """Return Student's 95% interval of the mean, or None for fewer than two scores."""
    values = known(scores)
    if values.size < 2:
        return None
    margin = _critical_t(values.size - 1) * values.std(ddof=1) / math.sqrt(values.size)
    return float(values.mean() - margin), float(values.mean() + margin)


def _critical_t(degrees: int) -> float:
    """Return the bound on |t| that holds 95% of the time. The angle atan(t / √degrees) has a simple density."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))


def known(scores: Scores) -> np.ndarray:
    values = np.asarray(scores, dtype=float).ravel()
    return values[~np.isnan(values)]


def trimmed_mean(values: np.ndarray) -> np.ndarray:
    """The interquartile mean along the last axis, where no score is missing."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)
