"""Learning curves: smoothing one, and combining several sessions' into a centre line with a band."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lab.analysis.statistics import bootstrap_interval, interquartile_mean
from lab.results.tables import AXES, RETURN, Table

WINDOW = 100  # rows in SLM Lab's moving average
WINDOWS_IN_A_RUN = 20


@dataclass(frozen=True)
class Curve:
    """Values over a growing x, all finite. The band's edges are NaN where there is no band."""

    x: np.ndarray
    y: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None

    @classmethod
    def through(cls, x: np.ndarray, y: np.ndarray) -> "Curve":
        """Make a curve of the points that have no blank."""
        known = np.isfinite(x) & np.isfinite(y)
        return cls(x[known], y[known])

    def __len__(self) -> int:
        return len(self.x)

    def smoothed(self, window: int = WINDOW) -> "Curve":
        totals = np.cumsum(self.y)
        totals[window:] = totals[window:] - totals[:-window]
        return Curve(self.x, totals / np.minimum(np.arange(1, len(self) + 1), window))

    def thinned(self, points: int) -> "Curve":
        """Average neighbours until at most `points` are left, dropping the band."""
        if len(self) <= points:
            return self
        starts = np.linspace(0, len(self), points, endpoint=False).astype(int)
        sizes = np.diff(starts, append=len(self))
        return Curve(np.add.reduceat(self.x, starts) / sizes, np.add.reduceat(self.y, starts) / sizes)


def return_curves(tables: Sequence[Table]) -> list[Curve]:
    return [Curve(*table.points(RETURN)) for table in tables]


def progress_axis(tables: Iterable[Table]) -> str:
    return next((table.axis for table in tables if len(table)), "frame")


def progress_unit(tables: Iterable[Table]) -> str:
    return AXES[progress_axis(tables)]


def return_label(modes: Iterable[str]) -> str:
    """Say which returns the tables of these modes hold, since those of training include exploration."""
    kinds = {"evaluation" if mode == "eval" else "training" for mode in modes}
    return f"{' or '.join(sorted(kinds))} return".lstrip()


def random_line(baseline: float, spec: dict[str, Any], mode: str) -> float:
    """Return a random policy's return beside a mode's curves, or NaN: it played `eval_env`, where there is one."""
    return math.nan if mode == "train" and spec.get("eval_env") else baseline


def suitable_window(curves: Sequence[Curve]) -> int:
    """Return how many points to average, so that noise goes but a late fall still shows."""
    return max(max(map(len, curves), default=0) // WINDOWS_IN_A_RUN, 1)


def aligned(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Return the x of the curve that goes furthest, and a row for each curve there: NaN beyond its own ends."""
    drawn = [curve for curve in curves if len(curve)]
    if not drawn:
        return np.empty(0), np.empty((0, 0))
    x = max(drawn, key=lambda curve: (curve.x[-1], len(curve))).x
    return x, np.array([np.interp(x, curve.x, curve.y, left=np.nan, right=np.nan) for curve in drawn])


def mean_with_std(curves: Sequence[Curve]) -> Curve:
    """Return the mean over sessions, with a band of one sample standard deviation."""
    x, values = aligned(curves)
    if not len(x):
        return Curve(x, x)
    count = np.isfinite(values).sum(axis=0)
    mean = np.nansum(values, axis=0) / count
    std = np.sqrt(np.nansum((values - mean) ** 2, axis=0) / np.where(count > 1, count - 1, np.nan))
    return Curve(x, mean, mean - std, mean + std)


def iqm_with_interval(curves: Sequence[Curve], points: int = 100) -> Curve:
    """Return the interquartile mean over sessions, with its 95% interval where there are sessions enough."""
    x, values = aligned([curve.thinned(points) for curve in curves])
    bounds = np.array([bootstrap_interval(column) or (np.nan, np.nan) for column in values.T]).reshape(-1, 2)
    return Curve(x, np.array([interquartile_mean(column) for column in values.T]), bounds[:, 0], bounds[:, 1])
