"""Statistics for scores from a handful of seeds (Agarwal et al. 2021, "...at the Edge of the Statistical Precipice").

Missing scores (None or NaN) are left out everywhere.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lab.maths.statistics import Scores, interquartile_mean, known, trimmed_mean

__all__ = ["bootstrap_interval", "interquartile_mean", "probability_of_improvement", "stratified_interval"]

MIN_SESSIONS = 3  # with two, a bootstrap only ever gives back the two scores
RESAMPLES = 2000


class Interval(NamedTuple):
    low: float
    high: float


def bootstrap_interval(scores: Scores, confidence: float = 0.95, seed: int = 0) -> Interval | None:
    """Return a percentile bootstrap interval of the interquartile mean, or None for fewer than three scores."""
    return stratified_interval([scores], confidence, seed)


def stratified_interval(tasks: Sequence[Scores], confidence: float = 0.95, seed: int = 0) -> Interval | None:
    """Return an interval of the interquartile mean over several tasks' scores, resampling within each task."""
    return _bootstrap(tasks, lambda strata: trimmed_mean(np.hstack(strata)), confidence, seed)


def _bootstrap(
    tasks: Sequence[Scores],
    statistic: Callable[[list[np.ndarray]], np.ndarray],
    confidence: float = 0.95,
    seed: int = 0,
) -> Interval | None:
    """`statistic` takes (resamples, scores) for each task."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence is {confidence}; it must lie between 0 and 1, such as 0.95")
    strata = [np.sort(known(scores)) for scores in tasks]  # sorted, so that the sessions' order is of no account
    if not strata or min(stratum.size for stratum in strata) < MIN_SESSIONS:
        return None
    generator = np.random.default_rng(seed)
    resampled = [generator.choice(stratum, (RESAMPLES, stratum.size)) for stratum in strata]
    tail = (1 - confidence) / 2
    low, high = np.quantile(statistic(resampled), [tail, 1 - tail])
    return Interval(float(low), float(high))


def probability_of_improvement(scores: Scores, others: Scores) -> float:
    """Return the chance that one of `scores` beats one of `others`, a tie counting half; NaN if either is empty."""
    ours, theirs = known(scores), known(others)
    return float(_wins(ours, theirs)) if ours.size and theirs.size else math.nan


def improvement_interval(tasks: Sequence[Scores], others: Sequence[Scores]) -> Interval | None:
    """Return an interval of the probability of improvement, averaged over tasks, resampling each side apart."""
    count = len(tasks)
    return _bootstrap([*tasks, *others], lambda both: np.mean(list(map(_wins, both[:count], both[count:])), axis=0))


def performance_profile(tasks: Sequence[Scores], threshold: float) -> tuple[float, Interval | None]:
    """Return the share of sessions that score above `threshold`, averaged over tasks, and its interval."""

    def share(strata: list[np.ndarray]) -> np.ndarray:
        return np.mean([(stratum > threshold).mean(axis=-1) for stratum in strata], axis=0)

    return float(share(list(map(known, tasks)))), _bootstrap(tasks, share)


def _wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """[..., m], [..., n] -> [...]"""
    ours, theirs = ours[..., :, None], theirs[..., None, :]
    return ((ours > theirs).mean(axis=(-2, -1)) + (ours >= theirs).mean(axis=(-2, -1))) / 2
