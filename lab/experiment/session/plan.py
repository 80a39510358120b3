"""What a session is told before it starts, and what it tells while it runs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from lab.experiment.meta import Meta
from lab.experiment.schema import Spec
from lab.results.session_result import SessionResult, Status
from lab.runtime.executors.base import Link
from lab.runtime.options import Options
from lab.util.paths import Prepath
from lab.util.seeding import derive_seed

EVALUATION = "evaluation"  # the `stage` of a Progress while a session evaluates


class Interrupted(BaseException):
    """The session was asked to stop. Not an Exception, so that nothing on the way takes it for a failure."""


def stop_if_asked(link: Link) -> None:
    if link.stop_requested():
        raise Interrupted


def session_seed(meta: Meta) -> int:
    """Return the seed of the session that a session's own spec describes."""
    assert meta.seed is not None
    return derive_seed(meta.seed, meta.trial, meta.session)


def evaluation_seed(meta: Meta, purpose: str) -> int:
    """Return the seed of a session's episodes. Evaluations with the same purpose share it, so are fair to compare."""
    if meta.eval_seed is None:
        return derive_seed(session_seed(meta), purpose)
    return derive_seed(meta.eval_seed, purpose, meta.session)


@dataclass(frozen=True)
class SessionPlan:
    """All that a session needs, wherever it runs."""

    spec: Spec  # the session's own
    prepath: Prepath
    options: Options  # the run's, less its functions, which stay in the command's process
    device_slot: int = 0
    workers: int = 1  # the cores that it may use
    pause_at: int | None = None
    mode: str = "train"  # or search, or dev
    verbose: bool = False  # whether debug messages are wanted outside dev mode too
    sends_rows: bool = False  # whether callbacks wait for each row
    edited: tuple[str, ...] = ()  # the user's modules that have changed since the experiment began

    @property
    def seed(self) -> int:
        return session_seed(self.spec.meta)

    @property
    def debug(self) -> bool:
        return self.mode == "dev"

    def blank_result(self) -> SessionResult:
        assert self.prepath.trial is not None and self.prepath.session is not None
        return SessionResult(
            trial=self.prepath.trial, session=self.prepath.session, seed=self.seed, budget=self.spec.budget
        )


class Progress(NamedTuple):
    """Where a session stands. Sent a few times a second, and when its status changes."""

    trial: int
    session: int
    status: Status
    position: int
    budget: int
    seconds: float  # spent on this stage, earlier runs included
    score: float | None  # the mean of recent training episodes; once done, the final evaluation
    stage: str = "train"
    unit: str = "frames"


class RunProgress(Progress):
    """In a comparison it also names its `run`. That is not a field, so the tuple unpacks like any other."""

    run: str


class LoggedRow(NamedTuple):
    """Asks the callbacks about a row. The answer is whether to stop, or the text of a callback's error."""

    row: dict[str, Any]


class LogLine(NamedTuple):
    """A worker's log message, on its way to the terminal."""

    logger: str
    level: int
    text: str
