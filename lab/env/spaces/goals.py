"""Gymnasium's goal environments, which can say what a step would have earned for another goal."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"

# For B pairs of goals: float64 rewards, and whether the episode would terminate. None for what has no method.
Verdicts = tuple[np.ndarray | None, np.ndarray | None]


def judge_goals(layers: Sequence[Any], achieved: np.ndarray, desired: np.ndarray) -> Verdicts:
    """Ask the outermost `compute_reward` and `compute_terminated` of an environment's layers, with an empty `info`."""

    def ask(name: str, dtype: type) -> np.ndarray | None:
        if rule := next((getattr(layer, name) for layer in layers if hasattr(layer, name)), None):
            with suppress(NotImplementedError):  # left as a base class has it
                return _for_each(rule, achieved, desired, dtype)
        return None

    return ask("compute_reward", np.float64), ask("compute_terminated", bool)


def _for_each(rule: Callable[..., Any], achieved: np.ndarray, desired: np.ndarray, dtype: type) -> np.ndarray:
    """Many such methods take a batch. Others raise, or give another shape, and are asked pair by pair."""
    count = len(achieved)
    # One that reads `goal[0]` would seem to answer for a batch that is as long as a goal, so that gets a spare row.
    rows = np.arange(count + (achieved.shape[1:2] == (count,))) % count
    with suppress(Exception):
        answers: np.ndarray = np.asarray(rule(achieved[rows], desired[rows], np.full(len(rows), {})), dtype)
        if answers.shape == rows.shape:
            return answers[:count]
    return np.array([rule(*pair, {}) for pair in zip(achieved, desired, strict=True)], dtype).reshape(count)
