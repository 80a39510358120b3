"""An experiment's folder as objects: its trials, their sessions and what those wrote.

The folder may have been moved or renamed, and may still be growing. Tables and specs are read when asked for and
not kept, so that hundreds of trials take little memory.
"""

import json
import logging
import math
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from lab.analysis.curves import Curve
from lab.analysis.metrics import Metrics, session_metrics, trial_metrics
from lab.analysis.statistics import interquartile_mean
from lab.analysis.tables import RETURN, Table, read_table
from lab.util.errors import InputError
from lab.util.files import decode_text, require_known_format
from lab.util.paths import FOLDER_FORMAT, RESULT_SUFFIX, SEARCH_SUFFIX, SPEC_SUFFIX, Prepath, experiment_name

logger = logging.getLogger(__name__)

MODES = ("train", "eval")
MIN_EVALUATIONS = 3  # fewer rows than this are final scores, not a curve
LAST_ROWS = 10


@dataclass(frozen=True)
class Session:
    prepath: Prepath
    result: dict[str, Any]
    stages: tuple[str, ...] = MODES  # the names of its tables

    @classmethod
    def read(cls, prepath: Prepath, stages: tuple[str, ...] = MODES) -> "Session":
        result = read_json(prepath.file(RESULT_SUFFIX, "info"))
        result.pop("eval_returns", None)  # the only part that can be large
        return cls(prepath, result, stages)

    @property
    def status(self) -> str:
        return str(self.result.get("status", "running"))

    @property
    def frames(self) -> float:
        """How far it has got. While it runs, its table is newer than its result."""
        logged = self.table("train")["frame"][-1:] if self.status == "running" else np.empty(0)
        return float(np.fmax.reduce([as_number(self.result.get("frames")), *logged]))

    @property
    def baseline(self) -> float:
        """A random policy's return, or NaN if it could not be measured."""
        return as_number(self.result.get("random_baseline"))

    @property
    def score(self) -> float:
        """The final evaluation or, without one, the mean of the latest returns. NaN if the session failed."""
        if self.status == "failed":
            return math.nan
        for key in ("eval_mean", "recent_return") if self.status != "running" else ():
            if is_number(self.result.get(key)):
                return float(self.result[key])
        last = self.table(self.mode).curve(RETURN).y[-LAST_ROWS:]
        return float(last.mean()) if last.size else math.nan

    @property
    def mode(self) -> str:
        """Which table tells of learning best: periodic evaluations where there are any, as in SLM Lab."""
        train, evaluated = self.table("train").curve(RETURN).y, self.table("eval").curve(RETURN).y
        if not train.size:
            return "eval" if evaluated.size else "train"
        # Without periodic evaluation, the eval table repeats the training table.
        repeats = np.array_equal(train[: evaluated.size], evaluated[: train.size])
        return "train" if repeats or evaluated.size < MIN_EVALUATIONS else "eval"

    def table(self, stage: str) -> Table:
        return read_table(self.prepath.file(f"_session_df_{stage}.csv", "info"))

    def metrics(self, table: Table) -> Metrics:
        return session_metrics(table[RETURN], table["frame"], table["opt_step"], np.nan_to_num(self.baseline))


@dataclass(frozen=True)
class Trial:
    prepath: Prepath
    sessions: list[Session]
    searched: dict[str, Any] = field(default_factory=dict)  # the search's record of it: params, status, score

    @classmethod
    def read(cls, prepath: Prepath) -> "Trial":
        """Read one trial without listing its folder, which would cost more with every trial of a search."""
        planned = lookup(read_json(prepath.file(SPEC_SUFFIX)), "meta.max_session") or 0
        numbers = takewhile(lambda number: number < planned or _has_begun(prepath.for_session(number)), count())
        return cls(prepath, [Session.read(each) for each in map(prepath.for_session, numbers) if _has_begun(each)])

    @property
    def number(self) -> int:
        return self.prepath.trial or 0

    @property
    def params(self) -> dict[str, Any]:
        return self.searched.get("params") or {}

    @property
    def spec(self) -> dict[str, Any]:
        return read_json(self.prepath.file(SPEC_SUFFIX))

    @property
    def status(self) -> str:
        if "status" in self.searched:
            return str(self.searched["status"])
        statuses = {session.status for session in self.sessions}
        order = ("running", "interrupted", "paused", "failed", "pruned", "done")
        return next((status for status in order if status in statuses), "waiting")

    @property
    def scores(self) -> list[float]:
        return [score for session in self.sessions if not math.isnan(score := session.score)]

    @property
    def score(self) -> float:
        """The search's score, or else the interquartile mean of the sessions'."""
        return as_number(self.searched["score"]) if "score" in self.searched else interquartile_mean(self.scores)

    @property
    def objective_scores(self) -> list[float]:
        """What `score` is made of, for each session. A search's objective need not be a return."""
        return [score for score in self.searched.get("scores", self.scores) if is_number(score)]

    @property
    def baseline(self) -> float:
        return next((each.baseline for each in self.sessions if not math.isnan(each.baseline)), math.nan)

    @property
    def counted(self) -> list[Session]:
        """The sessions that its curves and metrics are made of: those that failed count only if all did."""
        return [session for session in self.sessions if session.status != "failed"] or self.sessions

    @property
    def mode(self) -> str:
        modes = {session.mode for session in self.counted}
        return "eval" if "eval" in modes else "train"

    def tables(self, stage: str | None = None) -> list[Table]:
        stage = stage or self.mode
        return [session.table(stage) for session in self.counted]

    def metrics(self, tables: list[Table]) -> Metrics:
        return trial_metrics([session.metrics(table) for session, table in zip(self.counted, tables, strict=True)])

    def curves(self) -> list[Curve]:
        return [table.curve(RETURN) for table in self.tables()]


@dataclass(frozen=True)
class Experiment:
    prepath: Prepath
    spec: dict[str, Any]
    search: dict[str, Any]  # E_search.json; empty unless this is a search
    trials: list[Trial]

    @classmethod
    def read(cls, folder: Path) -> "Experiment":
        prepath = Prepath.parse(folder)
        search = read_json(prepath.file(SEARCH_SUFFIX, "info"))
        records = {record["trial"]: record for record in search.pop("trials", [])}
        sessions = _find_sessions(prepath)
        numbers = sorted(records.keys() | sessions.keys())
        trials = [Trial(prepath.for_trial(n), sessions.get(n, []), records.get(n, {})) for n in numbers]
        return cls(prepath, read_json(prepath.file(SPEC_SUFFIX)), search, trials)

    @property
    def searched_paths(self) -> list[str]:
        return sorted({path for trial in self.trials for path in trial.params})

    @property
    def minimises(self) -> bool:
        return self.search.get("direction") == "minimize"

    def ranked(self) -> list[Trial]:
        """Return the trials, best first: the search's winner, then finished ones by score, then the rest."""
        winner = lookup(self.search, "best.trial")
        sign = -1 if self.minimises else 1
        return sorted(self.trials, key=lambda t: (t.number != winner, t.status != "done", descending(sign * t.score)))

    def confirmation(self, trial: Trial) -> dict[str, Any]:
        """Return the search's record of running `trial` again on new seeds; empty if it did not."""
        return next((each for each in self.search.get("confirmation") or [] if each["trial"] == trial.number), {})

    def final_returns(self, trial: Trial) -> list[float]:
        """Return a trial's scores on its confirmation seeds, which selection has not biased, or else its own."""
        number = self.confirmation(trial).get("rerun_as")
        return next((rerun.scores for rerun in self.reruns() if rerun.number == number), None) or trial.scores

    def reruns(self) -> list[Trial]:
        """Return the trials that confirmed a search's best."""
        prepath = Prepath(self.prepath.folder / "confirmation", self.prepath.name)
        return [Trial(prepath.for_trial(number), sessions) for number, sessions in _find_sessions(prepath).items()]


def find_experiments(root: Path) -> list[Path]:
    """Return `root` if it is an experiment's folder, or else all such folders below it."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; give an experiment's folder, or the data folder that holds it")
    found = []
    for parent, subfolders, files in os.walk(root, followlinks=True):
        folder = Path(parent)
        has_spec = any(file.endswith(SPEC_SUFFIX) and not file.startswith("._") for file in files)  # a Mac's notes
        name = experiment_name(folder) if has_spec else None
        if name and ("info" in subfolders or f"{name}_t0{SPEC_SUFFIX}" in files or folder.name.startswith(f"{name}_")):
            found.append(folder)
            subfolders.clear()  # a search's confirmation runs are part of it
        subfolders[:] = [each for each in subfolders if not folder.resolve().is_relative_to((folder / each).resolve())]
    return sorted(found)


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. One that is missing or damaged is empty: the rest of the folder is still worth showing."""
    try:
        data = json.loads(decode_text(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except ValueError:
        data = None
    if not isinstance(data, dict):
        logger.warning("%s is damaged, and is left out of the analysis", path)
        return {}
    if "format" in data:
        require_known_format(data["format"], FOLDER_FORMAT, path)
    return data


def lookup(data: Any, path: str) -> Any:
    """Return the value at a dotted path, or None."""
    for key in path.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return data


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def as_number(value: Any) -> float:
    return float(value) if is_number(value) else math.nan


def descending(value: float) -> float:
    """A sort key that puts the highest first and NaN last."""
    return math.inf if math.isnan(value) else -value


def _has_begun(session: Prepath) -> bool:
    return any(session.file(suffix, "info").exists() for suffix in (RESULT_SUFFIX, "_session_df_train.csv"))


def _find_sessions(prepath: Prepath) -> dict[int, list[Session]]:
    pattern = re.compile(rf"{re.escape(prepath.name)}_t(\d+)_s(\d+)_(?:result\.json|session_df_(.+)\.csv)")
    stages: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for path in (prepath.folder / "info").glob("*"):
        if match := pattern.fullmatch(path.name):
            stages[int(match[1]), int(match[2])] += [match[3]] if match[3] else []
    sessions = defaultdict(list)
    for (trial, session), names in sorted(stages.items()):
        sessions[trial].append(Session.read(prepath.for_trial(trial).for_session(session), tuple(sorted(names))))
    return sessions
