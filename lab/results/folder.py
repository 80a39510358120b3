"""An experiment's folder as objects: its trials, their sessions and what those wrote.

The folder may have been moved or renamed, and may still be growing. A damaged file is passed over with a warning, since
the rest is still worth showing. Tables and specs are read on demand, so that hundreds of trials take little memory.
"""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from lab.maths.statistics import interquartile_mean
from lab.results import layout
from lab.results.estimates import Estimate
from lab.results.evaluations import SavedEvaluation
from lab.results.saved_spec import read_spec_object
from lab.results.search_record import Rerun, SearchRecord, TrialRecord
from lab.results.session_result import SessionResult
from lab.results.tables import RETURN, Table, read_table
from lab.util.dicts import lookup
from lab.util.errors import DamagedFileError
from lab.util.paths import Prepath, entries

log = logging.getLogger(__name__)

Content = TypeVar("Content")

MODES = ("train", "eval")
MIN_EVALUATIONS = 3  # fewer rows than this are final scores, not a curve
LAST_ROWS = 10


@dataclass(frozen=True)
class Session:
    prepath: Prepath
    result: SessionResult
    stages: tuple[str, ...] = MODES  # the names of its tables

    @classmethod
    def read(cls, prepath: Prepath, stages: tuple[str, ...] = MODES) -> Self:
        result = _if_whole(SessionResult.from_file, layout.result(prepath)) or SessionResult(
            trial=prepath.trial or 0, session=prepath.session or 0, seed=None, wall_t=math.nan
        )
        result.eval_returns = []  # the only part that can be large
        return cls(prepath, result, stages)

    @property
    def status(self) -> str:
        return self.result.status

    @property
    def frames(self) -> float:
        """How far it has got. While it runs, its table is newer than its result."""
        logged = self.table("train")["frame"][-1:] if self.status == "running" else np.empty(0)
        return float(np.fmax.reduce([self.result.frames, *logged]))

    @property
    def baseline(self) -> float:
        """A random policy's return, or NaN if it could not be measured."""
        return as_number(self.result.random_baseline)

    @property
    def last_return(self) -> float:
        """Its result's score or, while it runs or if that has none, the mean of its last logged returns."""
        if self.status != "running" and math.isfinite(self.result.score):
            return self.result.score
        _, returns = self.table(self.mode).points(RETURN)
        return float(returns[-LAST_ROWS:].mean()) if returns.size else math.nan

    @property
    def score(self) -> float:
        return math.nan if self.status == "failed" else self.last_return

    @property
    def mode(self) -> str:
        """Which table shows its learning: that of periodic evaluations where there are any, as in SLM Lab."""
        train, evaluated = (self.table(mode).points(RETURN)[1] for mode in MODES)
        if not train.size:
            return "eval" if evaluated.size else "train"
        # Without periodic evaluation, the eval table repeats the training table.
        repeats = np.array_equal(train[: evaluated.size], evaluated[: train.size])
        return "train" if repeats or evaluated.size < MIN_EVALUATIONS else "eval"

    def table(self, stage: str | None = None) -> Table:
        return read_table(layout.table(self.prepath, stage or self.mode))

    def pictures(self) -> dict[str, Path]:
        """Return what a world model drew, by title."""
        start = layout.graph(self.prepath, "picture_")
        paths = sorted(path for path in start.parent.glob(f"*{start.suffix}") if path.name.startswith(start.stem))
        # A link in someone else's folder must not pull a file from elsewhere into a page that gets passed on.
        return {path.stem.removeprefix(start.stem): path for path in paths if not path.is_symlink()}


@dataclass(frozen=True)
class Trial:
    prepath: Prepath
    sessions: list[Session]
    record: TrialRecord | None = None  # a search's

    @classmethod
    def read(cls, prepath: Prepath) -> Self:
        """Read one trial without listing its folder, which would cost more with every trial of a search."""
        planned = lookup(_spec(prepath), "meta.max_session") or 0
        numbers = takewhile(lambda number: number < planned or _has_begun(prepath.for_session(number)), count())
        return cls(prepath, [Session.read(each) for each in map(prepath.for_session, numbers) if _has_begun(each)])

    @property
    def number(self) -> int:
        return self.prepath.trial or 0

    @property
    def params(self) -> dict[str, Any]:
        return self.record.params if self.record else {}

    @property
    def spec(self) -> dict[str, Any]:
        return _spec(self.prepath)

    @property
    def status(self) -> str:
        if self.record:
            return self.record.status
        statuses = {session.status for session in self.sessions}
        order = ("running", "interrupted", "paused", "failed", "pruned", "done")
        return next((status for status in order if status in statuses), "waiting")

    @property
    def scores(self) -> list[float]:
        return [score for session in self.sessions if not math.isnan(score := session.score)]

    @property
    def score(self) -> float:
        """The search's score, or else the interquartile mean of the sessions'."""
        return as_number(self.record.score) if self.record else interquartile_mean(self.scores)

    @property
    def objective_scores(self) -> list[float]:
        """What `score` is made of, for each session. A search's objective need not be a return."""
        return [score for score in self.record.scores if score is not None] if self.record else self.scores

    @property
    def baseline(self) -> float:
        return next((each.baseline for each in self.sessions if not math.isnan(each.baseline)), math.nan)

    @property
    def counted(self) -> list[Session]:
        """The sessions that its curves and metrics are made of: those that failed count only if all did."""
        return [session for session in self.sessions if session.status != "failed"] or self.sessions

    @property
    def mode(self) -> str:
        return "eval" if any(session.mode == "eval" for session in self.counted) else "train"

    def tables(self, stage: str | None = None) -> list[Table]:
        stage = stage or self.mode
        return [session.table(stage) for session in self.counted]


@dataclass(frozen=True)
class Experiment:
    prepath: Prepath
    spec: dict[str, Any]
    search: SearchRecord | None
    trials: list[Trial]

    @classmethod
    def read(cls, folder: Path) -> Self:
        prepath = Prepath.parse(folder)
        search = _if_whole(SearchRecord.from_file, layout.search(prepath))
        records = {record.trial: record for record in search.trials} if search else {}
        sessions = _find_sessions(prepath)
        numbers = sorted(records.keys() | sessions.keys())
        trials = [Trial(prepath.for_trial(n), sessions.get(n, []), records.get(n)) for n in numbers]
        return cls(prepath, _spec(prepath), search, trials)

    @property
    def searched_paths(self) -> list[str]:
        return sorted({path for trial in self.trials for path in trial.params})

    @property
    def minimises(self) -> bool:
        return self.search is not None and self.search.direction == "minimize"

    def ranked(self) -> list[Trial]:
        """Return the trials, best first: the search's winner, then finished ones by score, then the rest."""
        winner = self.search.best.trial if self.search and self.search.best else None
        sign = -1 if self.minimises else 1
        return sorted(self.trials, key=lambda t: (t.number != winner, t.status != "done", descending(sign * t.score)))

    def confirmation(self, trial: Trial) -> Rerun | None:
        """Return the search's record of running `trial` again on new seeds, if it did."""
        reruns = self.search.confirmation if self.search else []
        return next((rerun for rerun in reruns if rerun.trial == trial.number), None)

    def confirmed(self, trial: Trial) -> Trial:
        """Return a trial's rerun on new seeds, which selection has not biased, or else the trial itself."""
        if (rerun := self.confirmation(trial)) is None:
            return trial
        return next((each for each in self.reruns() if each.number == rerun.rerun_as and each.scores), trial)

    def evaluations(self) -> list[SavedEvaluation]:
        """Return what `eval` has found, oldest first."""
        return self._saved(layout.evaluation, SavedEvaluation.from_file)

    def estimates(self) -> list[Estimate]:
        """Return what `estimate` has found, and a search by it, oldest first."""
        return self._saved(layout.estimate, Estimate.from_file)

    def _saved(self, kind: layout.File, read: Callable[[Path], Content]) -> list[Content]:
        paths = entries(self.prepath.folder / layout.INFO, "*" + kind.suffix.format("[0-9a-f]" * 12))
        paths.sort(key=lambda path: path.stat().st_mtime_ns)
        return [saved for path in paths if (saved := _if_whole(read, path))]

    def reruns(self) -> list[Trial]:
        """Return the trials that confirmed a search's best."""
        prepath = layout.confirmation(self.prepath)
        return [Trial(prepath.for_trial(number), sessions) for number, sessions in _find_sessions(prepath).items()]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def as_number(value: Any) -> float:
    return float(value) if is_number(value) else math.nan


def descending(value: float) -> float:
    """A sort key that puts the highest first and NaN last."""
    return math.inf if math.isnan(value) else -value


def _if_whole(read: Callable[[Path], Content], path: Path) -> Content | None:
    try:
        return read(path) if path.exists() else None
    except DamagedFileError:
        log.warning("%s is damaged, and is left out of the analysis", path)
        return None


def _spec(prepath: Prepath) -> dict[str, Any]:
    return _if_whole(read_spec_object, layout.spec(prepath)) or {}


def _has_begun(session: Prepath) -> bool:
    return layout.result(session).exists() or layout.table(session, "train").exists()


def _find_sessions(prepath: Prepath) -> dict[int, list[Session]]:
    result, table = re.escape(layout.result.suffix), re.escape(layout.table.suffix).replace(r"\{\}", "(.+)")
    pattern = re.compile(rf"{re.escape(prepath.name)}_t(\d+)_s(\d+)(?:{result}|{table})")
    stages: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for path in (prepath.folder / layout.INFO).glob("*"):
        if match := pattern.fullmatch(path.name):
            stages[int(match[1]), int(match[2])] += [match[3]] if match[3] else []
    sessions = defaultdict(list)
    for (trial, session), names in sorted(stages.items()):
        sessions[trial].append(Session.read(prepath.for_trial(trial).for_session(session), tuple(sorted(names))))
    return sessions
