"""What a tracker is given, and what it must do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


@dataclass(frozen=True)
class TrackedRun:
    """One session. A tracker is made with this and then its settings, each time that the session starts or resumes."""

    id: str  # the same on every resume
    name: str  # such as demo_t0_s0
    experiment: str  # the name of its experiment's folder
    project: str  # the name of its spec, which all of a comparison's combinations share
    spec: dict[str, Any]
    folder: Path  # for the tracker's own files; it may not exist yet
    began: float  # the time from which a row's `wall_t` counts
    rows_sent: int  # before this resume


class Tracker(Protocol):
    """One that can tell what it holds may also have `last_steps()`, which gives the last step of each table."""

    def log(self, table: str, step: int, values: dict[str, float]) -> None:
        """Take the finite numbers in a row of `train`, `eval` or another stage's table."""

    def finish(self, result: dict[str, Any]) -> None:
        """Take the session's result, whatever its `status`. Nothing more is called."""


def scores_in(result: dict[str, Any]) -> dict[str, float]:
    """Return a result's scores, for the trackers that take only numbers."""
    scores = {key: result[key] for key in ("eval_mean", "best_score", "recent_return", "random_baseline")}
    scores |= {f"metrics/{key}": value for key, value in result["metrics"].items()}
    for name, baseline in result["baselines"].items():
        scores |= {f"baselines/{name}/{key}": baseline[key] for key in ("mean", "difference")}
    return {f"result/{key}": value for key, value in scores.items() if value is not None}
