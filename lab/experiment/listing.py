"""`list`: the runs in a data folder, the shipped specs, or the built-in algorithms."""

import inspect
import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock

from lab.results import layout
from lab.results.finding import find_experiments
from lab.results.folder import Experiment, Session, as_number
from lab.spec.lookup import shipped_folder, shipped_names
from lab.spec.names import find_name, suggest
from lab.spec.overrides import Settings, parse_settings
from lab.spec.scalars import as_text, as_value
from lab.util.dicts import flatten, lookup
from lab.util.errors import InputError, LabError
from lab.util.formatting import notebook_table
from lab.util.paths import EXPERIMENT_FOLDER, user_path
from lab.util.timestamps import parse_timestamp

Row = dict[str, Any]
Entry = tuple[Row, dict[str, Any]]  # with the spec that `where` may also ask about

KINDS = ("runs", "specs", "algorithms")
ALIASES = {"tag": "tags"}


class Rows(list[Row]):
    def _repr_html_(self) -> str:
        return notebook_table(self)


def listing(what: str = "runs", *, where: Settings = (), data_dir: str | Path = "data") -> Rows:
    """Return a row for each of the `runs` (newest first), shipped `specs` or `algorithms`.

    `where` keeps the rows in which a column, or a dotted key of the spec, has a value or is a list that holds it.
    """
    kind = find_name(what, KINDS)
    if kind is None:
        raise InputError(f"there is no list of {what!r}; {suggest(str(what), KINDS)}")
    texts = [where] if isinstance(where, str) else where
    conditions = list(texts.items()) if isinstance(texts, Mapping) else [_condition(text) for text in texts]
    entries = _runs(user_path(data_dir)) if kind == "runs" else _specs() if kind == "specs" else _algorithms()
    facts = [(row, flatten(spec) | spec | row) for row, spec in entries]
    known = {key for _, each in facts for key in each}
    for key, wanted in conditions:
        key = ALIASES.get(key, key)
        if known and key not in known and not any(path.startswith(f"{key}.") for path in known):
            raise InputError(f"--where {key}: none of the {kind} has that key; {suggest(key, sorted(known))}")
        facts = [(row, each) for row, each in facts if _matches(each.get(key, lookup(each, key)), wanted)]
    return Rows(row for row, _ in facts)


def _condition(text: str) -> tuple[str, Any]:
    if "=" not in text[1:]:
        raise InputError(f"--where {text!r} should be KEY=VALUE, such as status=done or env=CartPole-v1")
    return parse_settings([text]).popitem()


def _matches(value: Any, wanted: Any) -> bool:
    if isinstance(value, list) and not isinstance(wanted, list):
        return any(_matches(item, wanted) for item in value)
    if isinstance(value, str):
        return value.casefold() == str(as_text(wanted)).casefold()
    return bool(as_value(value) == as_value(wanted))


def _runs(data_dir: Path) -> list[Entry]:
    folders = find_experiments(data_dir) if data_dir.exists() else []
    return sorted(map(_run, folders), key=lambda entry: entry[0]["age"])


def _run(folder: Path) -> Entry:
    try:
        experiment = Experiment.read(folder)
    except LabError as error:  # such as a newer format, which should not hide the other runs
        return {"name": folder.name, "status": "unreadable", "age": math.inf, "folder": folder, "error": str(error)}, {}
    spec, ranked = experiment.spec, experiment.ranked()
    progress = _progress(experiment)
    row = {
        "name": experiment.prepath.name,
        "algorithm": lookup(spec, "agent.algorithm.name"),
        "env": lookup(spec, "env.name"),
        "status": _status(experiment, progress),
        "progress": progress,
        "sessions": sum(len(trial.sessions) for trial in ranked),
        "score": ranked[0].score if ranked else math.nan,
        "age": (datetime.now() - _started(experiment)).total_seconds(),
        "tags": lookup(spec, "meta.tags") or [],
        "variant": lookup(spec, "provenance.variant"),
        "folder": folder,
    }
    return row, spec


def _progress(experiment: Experiment) -> float:
    """The share of the budget that is spent or, in a search, of the trials that have ended."""
    spec, trials = experiment.spec, experiment.trials
    if experiment.search:
        ended = sum(trial.status in ("done", "pruned", "failed") for trial in trials)
        planned = max(len(trials), experiment.search.planned or lookup(spec, "meta.max_trial") or 1)
        return 1.0 if experiment.search.best and ended == planned else min(ended / planned, 0.99)
    budget = as_number(lookup(spec, "dataset.max_step") or lookup(spec, "env.max_frame"))
    sessions = [session for trial in trials for session in trial.sessions]
    planned = 1 if lookup(spec, "meta.distributed") else lookup(spec, "meta.max_session") or 1
    return sum(_share(session, budget) for session in sessions) / max(planned, len(sessions))


def _share(session: Session, budget: float) -> float:
    """One that is done has yet to go on if the run was extended since."""
    is_done = session.status == "done" and not 0 < session.result.budget < budget
    return 1.0 if is_done else min(0.99, session.frames / budget)


def _status(experiment: Experiment, progress: float) -> str:
    """A killed session's result still says `running`, so only the folder's lock can tell."""
    statuses = {trial.status for trial in experiment.trials}
    if progress < 1 and _is_held(experiment.prepath.folder):
        return "running"
    if statuses == {"failed"}:
        return "failed"
    return "done" if progress == 1 else "interrupted"


def _is_held(folder: Path) -> bool:
    try:
        with filelock.FileLock(folder / layout.LOCK, timeout=0):
            return False
    except OSError as error:  # where it cannot be written, nothing of this user's runs
        return isinstance(error, filelock.Timeout)


def _started(experiment: Experiment) -> datetime:
    named = EXPERIMENT_FOLDER.fullmatch(experiment.prepath.folder.resolve().name)
    if stamp := lookup(experiment.spec, "provenance.started") or (named and named["timestamp"]):
        return parse_timestamp(stamp)
    spec = layout.spec(experiment.prepath)
    return datetime.fromtimestamp((spec if spec.exists() else spec.parent).stat().st_mtime)


def _specs() -> Iterator[Entry]:
    for name, (file, spec) in shipped_names().items():
        row = {
            "name": name,
            "algorithm": lookup(spec, "agent.algorithm.name"),
            "env": lookup(spec, "env.name"),
            "budget": as_value(lookup(spec, "dataset.max_step") or lookup(spec, "env.max_frame")),
            "file": file.relative_to(shipped_folder()).as_posix(),
        }
        yield row, spec


def _algorithms() -> Iterator[Entry]:
    from lab.agent.algorithms import AUTO, NAMES, OFFLINE_NAMES, algorithm_class  # these need torch
    from lab.agent.algorithms.off_policy import OffPolicy

    every = [space.__name__ for space in algorithm_class("PPO").action_spaces]
    yield {"name": AUTO, "learns": "online", "actions": every, "about": "One of the others, chosen by the spaces."}, {}
    for name in (*NAMES, *OFFLINE_NAMES):
        kind = algorithm_class(name)
        learns = "offline" if name in OFFLINE_NAMES else "off-policy" if issubclass(kind, OffPolicy) else "on-policy"
        about = kind.__doc__ or inspect.getmodule(kind).__doc__ or ""
        actions = [space.__name__ for space in kind.action_spaces]
        yield {"name": name, "learns": learns, "actions": actions, "about": about.split("\n")[0]}, {}
