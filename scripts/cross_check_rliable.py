"""Hold a comparison's statistics to rliable's on the same scores. rliable is not among the lab's dependencies.

pip install rliable "arch<8"
python scripts/cross_check_rliable.py

Point estimates must be equal. The ends of two bootstrap intervals differ by chance, so they may be a tenth of the
interval's width apart, or for a share of sessions, one session.
"""

import sys
from pathlib import Path

import numpy as np
from rliable import library, metrics

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.analysis import statistics

RESAMPLES = 2000


def agrees(name: str, ours: tuple, theirs: tuple, step: float = 0.0) -> bool:
    """Each is an estimate and its interval."""
    mine, other = (np.r_[np.ravel(centre), np.ravel(bounds)] for centre, bounds in (ours, theirs))
    print(f"{name}: {mine.round(4)}, and rliable's {other.round(4)}")
    slack = max(0.1 * (other[2] - other[1]), step)
    return np.isclose(mine[0], other[0]) and np.allclose(mine[1:], other[1:], atol=slack)


def check(x: np.ndarray, y: np.ndarray) -> list[bool]:
    """Scores are (sessions, environments), as rliable has them."""

    def estimated(scores: object, metric: object) -> tuple:
        return tuple(each["x"] for each in library.get_interval_estimates({"x": scores}, metric, reps=RESAMPLES))

    mean = statistics.interquartile_mean(x), statistics.stratified_interval(x.T)
    chance = np.mean(list(map(statistics.probability_of_improvement, x.T, y.T)))
    profile = tuple(each["x"] for each in library.create_performance_profile({"x": x}, [0.5], reps=RESAMPLES))
    return [
        agrees("interquartile mean", mean, estimated(x, lambda scores: np.array([metrics.aggregate_iqm(scores)]))),
        agrees(
            "probability of improvement",
            (chance, statistics.improvement_interval(x.T, y.T)),
            estimated((x, y), metrics.probability_of_improvement),
        ),
        agrees("share above 0.5", statistics.performance_profile(x.T, 0.5), profile, step=1 / x.size),
    ]


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    draws = (generator.normal(0.5, 0.3, (2, *shape)).round(2) for shape in [(5, 3), (10, 6)])  # rounded, to have ties
    sys.exit(not all([result for x, y in draws for result in check(x + np.linspace(0, 0.2, x.shape[1]), y)]))  # noqa: C419
