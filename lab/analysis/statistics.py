"""Statistics for scores from a handful of seeds (Agarwal et al. 2021, "...at the Edge of the Statistical Precipice").

Missing scores (None or NaN) are left out everywhere.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Scores = Sequence[float | None] | np.ndarray

MIN_SESSIONS = 3  # with two, a bootstrap only ever gives back the two scores
RESAMPLES = 2000


class Interval(NamedTuple):
    low: float
    high: float


def interquartile_mean(scores: Scores) -> float:
    """Return the mean of what is left without the lowest and highest quarters (rounded down); NaN for no scores."""
    known = _known(scores)
    return float(_trimmed_mean(known)) if known.size else math.nan


def bootstrap_interval(scores: Scores, confidence: float = 0.95, seed: int = 0) -> Interval | None:
    """Return a percentile bootstrap interval of the interquartile mean, or None for fewer than three scores."""
    return stratified_interval([scores], confidence, seed)


def stratified_interval(tasks: Sequence[Scores], confidence: float = 0.95, seed: int = 0) -> Interval | None:
    """Return an interval of the interquartile mean over several tasks' scores, resampling within each task."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence is {confidence}; it must lie between 0 and 1, such as 0.95")
    strata = [np.sort(_known(scores)) for scores in tasks]  # sorted, so that the sessions' order is of no account
    if not strata or min(stratum.size for stratum in strata) < MIN_SESSIONS:
        return None
    generator = np.random.default_rng(seed)
    resampled = np.hstack([generator.choice(stratum, (RESAMPLES, stratum.size)) for stratum in strata])
    tail = (1 - confidence) / 2
    low, high = np.quantile(_trimmed_mean(resampled), [tail, 1 - tail])
    return Interval(float(low), float(high))


def probability_of_improvement(scores: Scores, others: Scores) -> float:
    """Return the chance that one of `scores` beats one of `others`, a tie counting half; NaN if either is empty."""
    ours, theirs = _known(scores)[:, None], _known(others)[None, :]
    if not ours.size or not theirs.size:
        return math.nan
    return float(np.mean((ours > theirs) + 0.5 * (ours == theirs)))


def _known(scores: Scores) -> np.ndarray:
    values = np.asarray(scores, dtype=float).ravel()
    return values[~np.isnan(values)]


def _trimmed_mean(values: np.ndarray) -> np.ndarray:
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)
