"""The means of `env.info_metrics` over episodes."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from lab.env.config import EPISODE_COLUMNS
from lab.runtime.state import State

SUCCESS = "is_success"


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
