"""What evaluations found: a policy against a baseline, and the files that `eval` leaves in `info/`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel

from lab.maths.statistics import mean_interval
from lab.results import layout
from lab.results.documents import Document
from lab.util import files
from lab.util.paths import Prepath

SESSIONS_FOR_AN_INTERVAL = 3


class Baseline(BaseModel):
    """A rule's returns, and by how much the policy beat it on the same episodes, with a 95% interval."""

    returns: list[float]
    differences: list[float]  # the policy's return less the rule's, in each episode
    mean: float
    difference: float
    low: float | None
    high: float | None
    over: str  # what the interval takes as its sample: episodes or sessions

    @classmethod
    def of(cls, returns: list[float], differences: list[float], by_session: Sequence[float] = ()) -> Self:
        """With enough sessions, the interval is over their mean differences, and so covers the luck of training."""
        enough = len(by_session) >= SESSIONS_FOR_AN_INTERVAL
        low, high = mean_interval(by_session if enough else differences) or (None, None)
        return cls(
            returns=returns,
            differences=differences,
            mean=fmean(returns),
            difference=fmean(differences),
            low=low,
            high=high,
            over="sessions" if enough else "episodes",
        )


def pool_baselines(sessions: Sequence[Mapping[str, Baseline]]) -> dict[str, Baseline]:
    """Return each baseline over all the sessions that played it."""
    pooled = {}
    for name in dict.fromkeys(name for baselines in sessions for name in baselines):
        played = [baselines[name] for baselines in sessions if name in baselines]
        pooled[name] = Baseline.of(
            [value for each in played for value in each.returns],
            [value for each in played for value in each.differences],
            [each.difference for each in played],
        )
    return pooled


class Conditions(BaseModel):
    """All that an `eval` was asked."""

    sessions: list[str]
    frames: list[int]  # that each had trained for, since a run may be extended afterwards
    checkpoint: str
    episodes: int  # of each session
    stochastic: bool
    eval_env: dict[str, Any]  # by dotted path, where the environment was not the training's
    seeds: list[int]


class SavedEvaluation(Document):
    if_damaged = "is not what `eval` wrote; delete it"

    conditions: Conditions
    returns: list[float]
    lengths: list[int]
    mean: float
    metrics: dict[str, float] = {}
    baselines: dict[str, Baseline] = {}

    def write(self, experiment: Prepath) -> None:
        """The file is named after the conditions, so asking the same again replaces it."""
        digest = hashlib.sha256(json.dumps(self.conditions.model_dump(), sort_keys=True).encode()).hexdigest()
        files.write(layout.evaluation(experiment, digest[:12]), self.model_dump())
