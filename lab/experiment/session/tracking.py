"""`meta.trackers` for one session, while it runs or after it has ended."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

from lab.analysis.trackers.config import TrackerConfig
from lab.analysis.trackers.feed import Feed
from lab.results import layout
from lab.results.folder import Experiment, Session
from lab.results.saved_spec import read_saved_spec
from lab.results.session_result import SessionResult
from lab.results.tables import AXES
from lab.util.dicts import lookup
from lab.util.errors import LabError
from lab.util.paths import Prepath

SECONDS_WHEN_INTERRUPTED = 3.0  # whoever sent the signal will not wait long

Rows = Iterable[tuple[str, Mapping[str, Any]]]  # each with its table's name


class Tracking:
    """`home` is the session as its command knows it, where `prepath` may be in a scratch folder on another machine."""

    def __init__(self, trackers: Iterable[TrackerConfig], prepath: Prepath, home: Prepath) -> None:
        self.feeds = [Feed(config, prepath) for config in trackers]
        self._prepath = prepath
        is_rerun = home.folder.name == layout.CONFIRMATION
        self._experiment = "/".join(home.folder.absolute().parts[-1 - is_rerun :])

    def start(self, spec: dict[str, Any], rows: Rows, seconds: float) -> None:
        """Start each tracker, and offer it the rows that were logged in the session's `seconds` so far."""
        for feed in self.feeds:
            feed.start(self._experiment, _project(self._prepath), spec, time.time() - seconds)
        for table, row in rows if self.feeds else ():
            self.log(table, row)

    def log(self, table: str, row: Mapping[str, Any]) -> None:
        for feed in self.feeds:
            values = {key: float(value) for key, value in row.items() if isinstance(value, Real)}
            values = {key: value for key, value in values.items() if math.isfinite(value)}
            step = values.pop(next((axis for axis in AXES if values.get(axis)), "frame"), 0)
            feed.put((table, int(step), values))

    def finish(self, result: SessionResult) -> None:
        began = time.monotonic()
        longest = SECONDS_WHEN_INTERRUPTED if result.status == "interrupted" else math.inf
        for feed in self.feeds:
            feed.put(result.model_dump())
        for feed in self.feeds:
            feed.close(began + min(feed.config.timeout, longest) - time.monotonic())


def _project(session: Prepath) -> str:
    """Methods can be drawn together only within one project."""
    with suppress(LabError):
        return lookup(read_saved_spec(session).provenance, "comparison.name") or session.name
    return session.name


def catch_up(experiments: Iterable[tuple[Prepath, list[TrackerConfig]]]) -> None:
    """Send the sessions that have ended, and so will not run again, to the trackers that lack any part of them."""
    failed: list[TrackerConfig] = []  # which would hold up every other session
    for experiment, trackers in experiments:
        for session in _ended_sessions(experiment) if trackers else ():
            failed += _send_whole(session, [each for each in trackers if each not in failed])


def _send_whole(session: Session, trackers: list[TrackerConfig]) -> list[TrackerConfig]:
    """Return the trackers that failed."""
    prepath = session.prepath
    result = SessionResult.read(prepath) or session.result
    behind = [each for each in trackers if not Feed(each, prepath).has_had(result.status, result.frames)]
    if not behind:
        return []
    spec, tracking = read_saved_spec(prepath).data, Tracking(behind, prepath, prepath)
    tracking.start(spec, _stored_rows(session, evaluates=bool(spec["meta"].get("rigorous_eval"))), result.wall_t)
    tracking.finish(result)
    return [feed.config for feed in tracking.feeds if feed.failed]


def _ended_sessions(prepath: Prepath) -> list[Session]:
    experiment = Experiment.read(prepath.folder)
    sessions = (session for trial in (*experiment.trials, *experiment.reruns()) for session in trial.sessions)
    return [session for session in sessions if session.status in ("done", "pruned")]


def _stored_rows(session: Session, evaluates: bool) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for name in session.stages:
        if evaluates or name != "eval":  # which otherwise repeats `train`
            columns = session.table(name).columns
            yield from ((name, dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))
