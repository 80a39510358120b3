"""Pooling sessions: those of one method on one environment count together, whichever folders they are in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lab.analysis.comparison.methods import method_labels, task_labels
from lab.results.folder import Experiment, Session, Trial
from lab.util.dicts import grouped


@dataclass(frozen=True)
class Run:
    """An experiment, for which its best trial stands."""

    experiment: Experiment
    trial: Trial
    spec: dict[str, Any]
    method: str
    env: str


@dataclass(frozen=True)
class Pool:
    """The sessions that count for one method on one environment."""

    method: str
    env: str
    runs: list[Run]
    sessions: list[Session]
    notices: list[str]

    @cached_property
    def scores(self) -> list[float]:
        return sorted(session.score for session in self.sessions)


def label_runs(experiments: Sequence[Experiment], by: Sequence[str] = ()) -> list[Run]:
    experiments = sorted(experiments, key=lambda each: each.prepath.folder.resolve())
    trials = [next(iter(each.ranked()), Trial(each.prepath.for_trial(0), [])) for each in experiments]
    specs = [
        (trial.spec or each.spec) | {"name": each.prepath.name, "provenance": each.spec.get("provenance")}
        for trial, each in zip(trials, experiments, strict=True)
    ]
    tasks = task_labels(specs, by)
    finals = map(Experiment.confirmed, experiments, trials)
    return list(map(Run, experiments, finals, specs, method_labels(specs, tasks, by), tasks))


def pool(runs: Sequence[Run]) -> list[Pool]:
    """Return a pool for each method and environment, in the order of their labels."""
    return [_pool(*key, group) for key, group in sorted(grouped(runs, lambda run: (run.method, run.env)).items())]


def _pool(method: str, env: str, runs: list[Run]) -> Pool:
    begun = [session for run in runs for session in run.trial.sessions]
    # One seed gives the same session again, so the one that got furthest stands for all.
    by_seed = grouped(begun, lambda each: each.prepath if each.result.seed is None else each.result.seed).values()
    distinct = [max(group, key=lambda each: (each.status == "done", each.result.frames)) for group in by_seed]
    scored = [session for session in distinct if not math.isnan(session.score)]
    finished = [session for session in scored if session.status == "done"]
    counts = {
        "repeated the seed of another, and so counted once": len(begun) - len(distinct),
        "failed or had no score, and so did not count": len(distinct) - len(scored),
        f"had not finished, and {'so did not count' if finished else 'counted so far'}": len(scored) - len(finished),
    }
    notices = [f"{method} on {env}: {count} of {len(begun)} sessions {what}" for what, count in counts.items() if count]
    return Pool(method, env, runs, finished or scored, notices)
