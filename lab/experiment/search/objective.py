"""What a search optimises: a score for each session, and one for a trial's sessions together."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from lab.analysis.metrics import SESSION_SCALARS, measure_session
from lab.analysis.statistics import interquartile_mean
from lab.env.info_metrics import SUCCESS
from lab.experiment.schema import Spec
from lab.experiment.session.estimating import ESTIMATE
from lab.experiment.session.metrics_log import RECENT_EPISODES
from lab.experiment.units import searched_paths
from lab.results import layout
from lab.results.folder import Session
from lab.results.session_result import SessionResult
from lab.results.table_writer import read_column
from lab.results.tables import read_table
from lab.spec.names import find_name, suggest
from lab.util.errors import InputError
from lab.util.paths import Prepath

Item = TypeVar("Item")

KNOWN_AT_A_PAUSE = ("eval_mean", "recent_return", "total_reward_ma")
IN_THE_RESULT = (*KNOWN_AT_A_PAUSE, "best_score")
VALIDATION_LOSS = "val_loss"
AGGREGATES: dict[str, tuple[str, Callable[[Sequence[float]], float]]] = {
    "iqm": ("interquartile mean", interquartile_mean),
    "mean": ("mean", statistics.fmean),
    "median": ("median", statistics.median),
    "min": ("minimum", min),
}


class Objective:
    """A score that is not known is None, and ranks last."""

    def __init__(self, spec: Spec) -> None:
        config = spec.meta.search_objective
        self.metric = _known_metric(spec)
        self.direction = config.direction
        self._is_evaluated = self.metric in _evaluated_metrics(spec)
        aggregate_name, self._aggregate = AGGREGATES[config.aggregate]
        self.description = f"{aggregate_name} of {self.metric}"

    def of_session(self, result: SessionResult, prepath: Prepath, rung: int | None = None) -> float | None:
        """Return the session's score when it paused at `rung`, or else its final one."""
        if self._is_evaluated:
            return result.metrics.get(self.metric)
        if self.metric == ESTIMATE:
            return result.estimate
        if self.metric not in IN_THE_RESULT:
            score = self._from_tables(prepath)
            return score if math.isfinite(score) else None
        scores = result.pauses.get(str(rung)) or {name: getattr(result, name) for name in IN_THE_RESULT}
        if self.metric == "eval_mean" and scores["eval_mean"] is None:  # final evaluations are turned off
            return scores["recent_return"]
        return scores[self.metric]

    def of_trial(self, scores: Sequence[float | None]) -> float | None:
        known = [score for score in scores if score is not None]
        if known and self.metric == SUCCESS:  # the other sessions never claimed any
            known += [0.0] * (len(scores) - len(known))
        return float(self._aggregate(known)) if known else None

    def ranked(self, items: Iterable[Item], score: Callable[[Item], float | None]) -> list[Item]:
        """Return `items`, best first. Equals keep their order."""
        sign = -1 if self.direction == "maximize" else 1
        return sorted(items, key=lambda item: math.inf if (value := score(item)) is None else sign * value)

    def _from_tables(self, prepath: Prepath) -> float:
        if self.metric == VALIDATION_LOSS:
            return float(read_table(layout.table(prepath, "train"))[self.metric][-1])
        if self.metric in SESSION_SCALARS:
            return float(measure_session(Session.read(prepath)).scalar[self.metric])
        blank = 0.0 if self.metric == SUCCESS else None
        recent = deque(read_column(layout.episodes(prepath), self.metric, blank), maxlen=RECENT_EPISODES)
        return float(np.mean(recent)) if recent else math.nan


def _evaluated_metrics(spec: Spec) -> set[str]:
    """Return the `info_metrics` that come from the final evaluation, as training's episodes are others, or none."""
    env = spec.evaluation_env
    if env and spec.meta.final_eval_episodes and (spec.eval_env or spec.offline):
        return set(env.info_metrics) - {*IN_THE_RESULT, *SESSION_SCALARS, VALIDATION_LOSS, ESTIMATE}
    return set()


def _offline_lack(spec: Spec, metric: str) -> str | None:
    """Say what is missing for the metric to be known, where there are no training episodes."""
    if metric == VALIDATION_LOSS:
        assert spec.dataset is not None
        held_out = spec.dataset.validation_share(spec.agent.bootstraps)
        return None if held_out else "a dataset.validation_split"
    if metric == ESTIMATE:
        unlike = searched_paths(spec) & {"agent.algorithm.gamma", "dataset.validation_split"}
        return f"one {min(unlike)} for all trials, or their estimates would not compare" if unlike else None
    if spec.env is None:
        instead = f"{{metric: {ESTIMATE}}} or {{metric: {VALIDATION_LOSS}, direction: minimize}}"
        return f"an env to evaluate in; without one, use {instead}"
    if metric == "eval_mean" or metric in _evaluated_metrics(spec):
        return None if spec.meta.final_eval_episodes else "meta.final_eval_episodes"
    if metric == "best_score" or metric in SESSION_SCALARS:
        return None if spec.meta.rigorous_eval else "meta.rigorous_eval"
    return "training episodes, of which it has none; use eval_mean"


def _known_metric(spec: Spec) -> str:
    wanted = spec.meta.search_objective.metric
    names = list(dict.fromkeys((*IN_THE_RESULT, *SESSION_SCALARS, *(spec.env.info_metrics if spec.env else ()))))
    names += sorted(_evaluated_metrics(spec) - set(names))
    names += [VALIDATION_LOSS, ESTIMATE] * spec.offline
    metric = find_name(wanted, names)
    if metric is None:
        raise InputError(f"meta.search_objective.metric: unknown name {wanted!r}; {suggest(wanted, names)}")
    if spec.offline and (lack := _offline_lack(spec, metric)):
        raise InputError(f"meta.search_objective.metric: an offline run is scored by {metric} only with {lack}")
    if spec.meta.search_scheduler and metric not in KNOWN_AT_A_PAUSE:
        raise InputError(
            f"meta.search_objective.metric: {metric} is known only when a session ends, so trials cannot be pruned "
            f"by it; use one of {', '.join(KNOWN_AT_A_PAUSE)}, or remove meta.search_scheduler"
        )
    return metric
