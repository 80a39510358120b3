"""What became of a session: `info/S_result.json`."""

import math
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from lab.util import files
from lab.util.errors import DamagedFileError
from lab.util.paths import FOLDER_FORMAT, RESULT_SUFFIX, Prepath, entries

Status = Literal["running", "interrupted", "paused", "done", "pruned", "failed"]


class SessionResult(BaseModel):
    """A session's status and scores. A score that is not known is None."""

    format: int = FOLDER_FORMAT
    trial: int
    session: int
    seed: int
    status: Status = "running"
    frames: int = 0
    budget: int = 0
    engine: str | None = None
    eval_mean: float | None = None  # of the final policy
    eval_returns: list[float] = []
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
        path = prepath.file(RESULT_SUFFIX, "info")
        return cls._from_file(path) if path.exists() else None

    @classmethod
    def read_all(cls, folder: Path) -> list[Self]:
        """Return the results of an experiment's sessions, in order."""
        results = map(cls._from_file, entries(folder / "info", f"*_t*_s*{RESULT_SUFFIX}"))
        return sorted(results, key=lambda result: (result.trial, result.session))

    @classmethod
    def _from_file(cls, path: Path) -> Self:
        try:
            data = files.read(path)
            files.require_known_format(data["format"], FOLDER_FORMAT, path)
            return cls.model_validate(data)
        except (DamagedFileError, KeyError, TypeError, ValidationError):
            raise DamagedFileError(
                f"{path} is not a session's result; delete it, and resuming writes it anew"
            ) from None

    def write(self, prepath: Prepath) -> None:
        files.write(prepath.file(RESULT_SUFFIX, "info"), self.model_dump())

    @property
    def score(self) -> float:
        """What sessions are ranked by: the final evaluation where there is one."""
        scores = (self.eval_mean, self.best_score, self.recent_return)
        return next((score for score in scores if score is not None), -math.inf)
