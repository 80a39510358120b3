"""Feeding one tracker from a thread, so that training never waits for it, and remembering what it has had."""

import logging
import threading
import uuid
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from lab.analysis.trackers.config import TrackerConfig
from lab.analysis.trackers.isolated import Isolated
from lab.analysis.trackers.protocol import TrackedRun, Tracker
from lab.results import layout
from lab.results.documents import Document
from lab.util import files
from lab.util.errors import LabError
from lab.util.paths import Prepath

log = logging.getLogger(__name__)

Point = tuple[str, int, dict[str, float]]  # the arguments of `Tracker.log`


class Sent(Document):
    """What a tracker has had of a session. This is no part of a checkpoint, which a resume goes back to."""

    if_damaged = "is damaged; delete it, and the tracker starts a new run"

    id: str
    last_steps: dict[str, int] = {}
    rows: int = 0
    ending: tuple[str, int] | None = None  # the status and the frames of the result that it was given


class Feed:
    """A tracker that raises, or is too slow at the end, is left behind. A later feed sends what it missed."""

    def __init__(self, config: TrackerConfig, prepath: Prepath) -> None:
        self.config, self._prepath = config, prepath
        self.failed = False
        self._path = layout.tracker(prepath, config.destination)
        self._queue: SimpleQueue[Point | dict[str, Any] | None] = SimpleQueue()
        self._isolated: Isolated | None = None
        self._thread: threading.Thread | None = None

    def has_had(self, status: str, frames: int) -> bool:
        try:
            return Sent.from_file(self._path).ending == (status, frames)
        except (OSError, LabError):  # `start` will say what is wrong
            return False

    def start(self, experiment: str, project: str, spec: dict[str, Any], began: float) -> None:
        try:
            sent = Sent.from_file(self._path) if self._path.exists() else Sent(id=uuid.uuid4().hex[:16])
            self._remember(sent := sent.model_copy(update={"ending": None}))
            prepath, kind = self._prepath, self.config.load()
            run = TrackedRun(sent.id, prepath.stem, experiment, project, spec, layout.events(prepath), began, sent.rows)
            if self.config.in_subprocess:
                kind = self._isolated = Isolated(kind)
        except Exception as error:
            self._give_up(f"could not start: {error}")
            return
        self._thread = threading.Thread(target=self._run, args=(kind, run, sent), daemon=True)
        self._thread.start()

    def put(self, item: Point | dict[str, Any]) -> None:
        """Queue a row or, last of all, the result."""
        if not self.failed:
            self._queue.put(item)

    def close(self, seconds: float) -> None:
        try:
            if self._thread:
                self._thread.join(max(seconds, 0))
        finally:
            if is_late := self._thread is not None and self._thread.is_alive():
                self._give_up("did not finish in time (see its `timeout`)")
                self._queue.put(None)
            if self._isolated:
                self._isolated.close(wait=not is_late)

    def _run(self, kind: Callable[..., Tracker], run: TrackedRun, sent: Sent) -> None:
        try:
            tracker = kind(run, **self.config.kwargs)
            own_count = getattr(tracker, "last_steps", None)
            had = own_count() if own_count else sent.last_steps
            while (item := self._queue.get()) is not None and not self.failed:
                if isinstance(item, dict):
                    tracker.finish(item)
                    self._remember(sent.model_copy(update={"ending": (item["status"], item["frames"])}))
                    return
                table, step, _ = item
                if step <= had.get(table, -1):
                    continue
                if own_count:
                    tracker.log(*item)
                else:
                    sent = self._send_counted(tracker, item, sent)
        except (Exception, SystemExit) as error:
            log.debug("in the tracker", exc_info=True)
            self._give_up(f"failed with {type(error).__name__}: {error}")

    def _send_counted(self, tracker: Tracker, point: Point, before: Sent) -> Sent:
        """The row counts as sent beforehand, so that a kill in between cannot have it sent twice."""
        table, step, _ = point
        after = Sent(id=before.id, last_steps=before.last_steps | {table: step}, rows=before.rows + 1)
        self._remember(after)
        try:
            tracker.log(*point)
        except Exception:
            if not self.failed:  # else it was cut off, and may have had the row
                self._remember(before)
            raise
        return after

    def _remember(self, sent: Sent) -> None:
        files.write(self._path, sent.model_dump())

    def _give_up(self, cause: str) -> None:
        if not self.failed:
            self.failed = True
            advice = "Training is not affected, and resuming the run sends the rest"
            log.warning("the tracker %s %s. %s", self.config.label, cause.rstrip("."), advice)
