"""What became of a session: `info/S_result.json`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self

from lab.results import layout
from lab.results.documents import Document
from lab.results.evaluations import Baseline
from lab.util import files
from lab.util.paths import Prepath, entries

Status = Literal["running", "interrupted", "paused", "done", "pruned", "failed"]


class SessionResult(Document):
    """A session's status and scores. A score that is not known is None."""

    if_damaged = "is not a session's result; delete it, and resuming writes it anew"

    trial: int
    session: int
    seed: int | None  # None only where the result is lost
    status: Status = "running"
    frames: int = 0
    budget: int = 0
    engine: str | None = None
    eval_mean: float | None = None  # of the final policy
    eval_returns: list[float] = []
    estimate: float | None = None  # of the final policy's discounted return, where that is the search's objective
    best_eval_mean: float | None = None  # of the `best` policy, on the same episodes
    actions: dict[str, dict[str, int]] = {}  # how often the final policy took each, by slot
    findings: list[dict[str, str]] = []  # a `code` and a `message` for each thing that looks wrong
    metrics: dict[str, float] = {}  # the means of `info_metrics` in the final evaluation, or else in the last row
    baselines: dict[str, Baseline] = {}  # on the final evaluation's episodes
    best_score: float | None = None  # what the `best` policy was chosen by
    recent_return: float | None = None  # the mean of the last 20 training episodes
    total_reward_ma: float | None = None
    pauses: dict[str, dict[str, float | None]] = {}  # scores by the frame at which a search paused the session
    exact_resume: bool = True
    error: str | None = None
    wall_t: float = 0.0
    random_baseline: float | None = None
    profile: dict[str, float] = {}  # seconds by activity
    operators: dict[str, float] = {}  # of those, the seconds of each operator that fell to PyTorch in a replayed step

    @classmethod
    def read(cls, prepath: Prepath) -> Self | None:
        """Return the session's stored result, or None if it has not started."""
        path = layout.result(prepath)
        return cls.from_file(path) if path.exists() else None

    @classmethod
    def read_all(cls, folder: Path) -> list[Self]:
        """Return the results of an experiment's sessions, in order."""
        results = map(cls.from_file, entries(folder / layout.INFO, f"*_t*_s*{layout.result.suffix}"))
        return sorted(results, key=lambda result: (result.trial, result.session))

    def write(self, prepath: Prepath) -> None:
        files.write(layout.result(prepath), self.model_dump())

    @property
    def score(self) -> float:
        """The final evaluation or, without one, the mean of the latest training returns; else minus infinity."""
        scores = (self.eval_mean, self.recent_return)
        return next((score for score in scores if score is not None and math.isfinite(score)), -math.inf)


def count_statuses(sessions: Iterable[SessionResult]) -> str:
    """Return a text such as "3 done, 1 failed"."""
    counts = Counter(session.status for session in sessions)
    return ", ".join(f"{count} {status}" for status, count in counts.items()) or "none"


def findings_by_code(results: Sequence[SessionResult]) -> list[tuple[str, str]]:
    """Return each kind of finding once: a label with its code and its sessions, and the first one's message."""
    messages: dict[str, str] = {}
    sessions = defaultdict(list)
    for result in results:
        for finding in result.findings:
            messages.setdefault(finding["code"], finding["message"])
            sessions[finding["code"]].append(result.session)

    def label(code: str) -> str:
        first, count = sessions[code][0], len(sessions[code])
        if len(results) == 1:
            return code
        return f"{code}, in session {first}" + (f" and {count - 1} more of {len(results)}" if count > 1 else "")

    return [(label(code), message) for code, message in messages.items()]
