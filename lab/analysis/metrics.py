"""SLM Lab's metrics of a session and of a trial. Sums and means skip blanks; what is undefined is NaN."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lab.analysis.curves import WINDOW, Curve, aligned
from lab.results.folder import Session, Trial
from lab.results.tables import RETURN, Table

SESSION_SCALARS = (
    "total_reward_ma",
    "strength",
    "max_strength",
    "final_strength",
    "sample_efficiency",
    "training_efficiency",
    "stability",
)
TRIAL_SCALARS = ("frame", *SESSION_SCALARS, "consistency")
SESSION_SERIES = ("mean_returns", "strengths", "sample_efficiencies", "training_efficiencies", "stabilities")


class Metrics(NamedTuple):
    scalar: dict[str, float]
    local: dict[str, Any]  # the series behind the scalars


def measure_session(session: Session, table: Table | None = None) -> Metrics:
    table = session.table() if table is None else table
    return session_metrics(table[RETURN], table["frame"], table["opt_step"], np.nan_to_num(session.baseline))


def measure_trial(trial: Trial) -> Metrics:
    return trial_metrics([measure_session(*pair) for pair in zip(trial.counted, trial.tables(), strict=True)])


def session_metrics(returns: np.ndarray, frames: np.ndarray, opt_steps: np.ndarray, baseline: float) -> Metrics:
    """Measure a session from its logged rows. Strength is the return less a random policy's."""
    strengths = returns - baseline
    known = strengths[np.isfinite(strengths)]
    sample_efficiency, sample_efficiencies = _efficiency(strengths, frames)
    training_efficiency, training_efficiencies = _efficiency(strengths, opt_steps)
    drops = np.minimum(np.diff(strengths), 0)
    scalar = {
        "total_reward_ma": _mean(returns[-WINDOW:]),
        "strength": _mean(strengths),
        "max_strength": float(known.max()) if known.size else math.nan,
        "final_strength": float(known[-1]) if known.size else math.nan,
        "sample_efficiency": sample_efficiency,
        "training_efficiency": training_efficiency,
        "stability": float(1 - abs(_ratio(np.nansum(drops), np.nansum(strengths[:-1])))),
    }
    local = {
        "mean_returns": returns,
        "strengths": strengths,
        "sample_efficiencies": sample_efficiencies,
        "training_efficiencies": training_efficiencies,
        "stabilities": 1 - np.abs(_ratio(drops, strengths[:-1])),
        "frames": frames,
        "opt_steps": opt_steps,
    }
    return Metrics(scalar, local)


def trial_metrics(sessions: Sequence[Metrics]) -> Metrics:
    """Average the sessions' metrics, and add how well the sessions agree."""
    if not sessions:
        return Metrics(dict.fromkeys(TRIAL_SCALARS, math.nan), {})
    longest = max((session.local for session in sessions), key=lambda local: len(local["frames"]))
    consistency, consistencies = _consistency([session.local["strengths"] for session in sessions])
    scalar = {
        "frame": _mean(longest["frames"][-1:]),
        **{name: _mean(np.array([session.scalar[name] for session in sessions])) for name in SESSION_SCALARS},
        "consistency": consistency,
    }
    local = {
        **{name: [session.local[name] for session in sessions] for name in SESSION_SERIES},
        "consistencies": consistencies,
        "frames": longest["frames"],
        "opt_steps": longest["opt_steps"],
    }
    return Metrics(scalar, local)


def _efficiency(strengths: np.ndarray, costs: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the mean of 1 / cost weighted by strength, overall and up to each row."""
    per_cost = _ratio(strengths, costs)
    running = _ratio(np.nancumsum(per_cost), np.nancumsum(strengths))
    blank = np.isnan(per_cost)
    return math.nan if blank.all() else float(running[-1]), np.where(blank, np.nan, running)


def _consistency(strengths: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
    """Return 1 - 2 std / mean across sessions, overall and by row, on the rows that they all have."""
    rows = np.arange(max(len(series) for series in strengths), dtype=float)
    known_rows, values = aligned([Curve.through(rows[: len(series)], series) for series in strengths])
    mean, std = np.full((2, len(rows)), np.nan)
    if values.size:
        mean[known_rows.astype(int)] = values.mean(axis=0)
        std[known_rows.astype(int)] = values.std(axis=0, ddof=min(1, len(values) - 1))
    return float(1 - 2 * _ratio(np.nansum(std), np.nansum(mean))), 1 - 2 * _ratio(std, mean)


def _ratio(top: Any, bottom: Any) -> np.ndarray:
    return top / np.where(bottom == 0, np.nan, bottom)


def _mean(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else math.nan
