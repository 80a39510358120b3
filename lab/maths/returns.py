"""Returns and advantages. Time runs along axis 0; further axes are independent environments.

`terminated` marks steps after which nothing more is earned. `ended` marks every last step of an episode, time limits
included. `next_values` holds the value of each step's real next observation.
"""

from typing import Any

import numpy as np

_MOST_COLUMNS_ONE_BY_ONE = 16  # up to here, Python's own floats are quicker than NumPy's rows


def discounted_returns(
    rewards: np.ndarray, terminated: np.ndarray, ended: np.ndarray, next_values: np.ndarray, gamma: float
) -> np.ndarray:
    """Return the reward-to-go, bootstrapped where an episode is cut short by a time limit or by the end of the data."""
    cut = np.array(ended, dtype=bool)
    cut[-1:] = True
    bootstrap = np.where(cut & ~np.asarray(terminated, dtype=bool), next_values, 0.0)
    return _accumulate_backwards(rewards + gamma * bootstrap, gamma * _continues(terminated, ended))


def gae(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: float,
    lam: float,
) -> np.ndarray:
    """Return generalised advantage estimates (Schulman et al., 2016)."""
    errors = rewards + gamma * np.where(terminated, 0.0, next_values) - values
    return _accumulate_backwards(errors, gamma * lam * _continues(terminated, ended))


def n_step_window(
    rewards: np.ndarray, terminated: np.ndarray, follows: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum up to n steps, stopping at a terminal step or before one that does not follow from its predecessor.

    Returns the discounted sum, the discount for the value after the last step used, and that step's index.
    """
    reachable = np.ones(rewards.shape, dtype=bool)
    reachable[1:] = np.logical_and.accumulate(follows[1:] & ~terminated[:-1])
    total = gamma ** np.arange(len(rewards)) @ np.where(reachable, rewards, 0.0)
    last = reachable.sum(axis=0) - 1
    discount = np.where((terminated & reachable).any(axis=0), 0.0, gamma ** (last + 1))
    return total, discount, last


def explained_variance(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Return 1 for perfect predictions, 0 for a constant, and NaN if the targets do not vary."""
    variance = float(np.var(targets))
    return 1.0 - float(np.var(targets - predictions)) / variance if variance else float("nan")


def _continues(terminated: np.ndarray, ended: np.ndarray) -> np.ndarray:
    return ~np.logical_or(terminated, ended)


def _accumulate_backwards(terms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    totals = np.empty(np.shape(terms))
    if totals.ndim == 2 and len(totals.T) <= _MOST_COLUMNS_ONE_BY_ONE:
        for column, (own_terms, own_factors) in enumerate(zip(terms.T.tolist(), factors.T.tolist(), strict=True)):
            totals[:, column] = _accumulated(own_terms, own_factors)
    elif len(totals):
        totals[:] = _accumulated(terms.astype(np.float64), factors)
    return totals


def _accumulated(terms: Any, factors: Any) -> list[Any]:
    total = 0.0
    return [total := term + factor * total for term, factor in zip(terms[::-1], factors[::-1], strict=True)][::-1]
