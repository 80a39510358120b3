"""`env.info_metrics`: numbers from each episode's last `info`, and their means."""

import logging
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from lab.env.config import EPISODE_COLUMNS
from lab.runtime.state import State

logger = logging.getLogger(__name__)

SUCCESS = "is_success"


class InfoMetrics:
    """The columns of an episode's row that come from its last `info`."""

    def __init__(self, keys: list[str]) -> None:
        self.keys = keys
        self._warned: set[str] = set()

    def read(self, info: dict[str, Any]) -> dict[str, float]:
        # `is_success` is looked for unasked, and most environments lack it.
        return {key: self._metric(key, info) for key in self.keys if key in info or key != SUCCESS}

    def _metric(self, key: str, info: dict[str, Any]) -> float:
        try:
            return np.asarray(info[key], np.float64).item()
        except (KeyError, TypeError, ValueError):
            if key not in self._warned:
                self._warned.add(key)
                logger.warning("env.info_metrics: an episode ended with no number under %r in its info", key)
            return math.nan


class MetricMeans:
    """Running means. An episode with no number is left out; but one that does not claim success has failed."""

    def __init__(self, episodes: Iterable[Mapping[str, Any]] = ()) -> None:
        self._totals: dict[str, list[float]] = {}  # the sum and the count
        self._episodes = 0
        self.add(episodes)

    def add(self, episodes: Iterable[Mapping[str, Any]]) -> None:
        for episode in episodes:
            self._episodes += 1
            for key, value in episode.items():
                if key not in EPISODE_COLUMNS and math.isfinite(value):
                    total, count = self._totals.get(key, (0.0, 0))
                    self._totals[key] = [total + value, count + 1]

    def means(self) -> dict[str, float]:
        return {
            key: total / (self._episodes if key == SUCCESS else count)
            for key, (total, count) in sorted(self._totals.items())
        }

    def state_dict(self) -> State:
        return {"totals": [[key, *total] for key, total in self._totals.items()], "episodes": self._episodes}

    def load_state_dict(self, state: State) -> None:
        self._totals, self._episodes = {key: total for key, *total in state["totals"]}, state["episodes"]


def pool_metrics(sessions: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the mean of finished sessions' means. Where one of them has claimed success, the others have failed."""
    keys = dict.fromkeys(key for metrics in sessions for key in metrics)
    return {key: fmean(each.get(key, 0) for each in sessions if key in each or key == SUCCESS) for key in keys}


def as_columns(metrics: Mapping[str, float], taken: Container[str]) -> dict[str, float]:
    """Name a column for each metric: its key, with `info_` in front where a table has that name already."""
    return {f"info_{key}" if key in taken else key: value for key, value in metrics.items()}
