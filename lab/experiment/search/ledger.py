"""What a search has decided so far: `info/E_search.json`."""

import time
from typing import Any, Literal, Self

from pydantic import BaseModel, PrivateAttr, ValidationError

from lab.util import files
from lab.util.errors import DamagedFileError
from lab.util.paths import FOLDER_FORMAT, SEARCH_SUFFIX, Prepath

REFRESH_SHARE = 0.01  # of the driver's time, at most, however long the file grows

Status = Literal["running", "interrupted", "done", "pruned", "failed"]


class TrialRecord(BaseModel):
    trial: int
    batch: int
    params: dict[str, Any]
    quantiles: dict[str, float] = {}  # what Optuna drew for the `normal` parameters
    status: Status = "running"
    score: float | None = None  # the final one; for a pruned trial, that at its last rung
    scores: list[float | None] = []  # its sessions', of which `score` is made
    rungs: dict[int, float | None] = {}  # its score at each rung that has been decided, by frame
    error: str | None = None
    rerun_as: int | None = None  # kept for good, so that an extended search finds its earlier reruns


class Rerun(BaseModel):
    trial: int
    rerun_as: int
    scores: list[float | None]
    score: float | None


class Winner(BaseModel):
    trial: int
    params: dict[str, Any]
    score: float | None
    confirmed_score: float | None


class Ledger(BaseModel):
    """Only proposals must be saved before they are acted on: the rest follows again from the sessions' results."""

    format: int = FOLDER_FORMAT
    objective: str = ""
    direction: str = "maximize"
    best: Winner | None = None
    confirmation: list[Rerun] = []
    trials: list[TrialRecord] = []
    _refresh_at: float = PrivateAttr(default=0.0)

    @classmethod
    def open(cls, prepath: Prepath) -> Self:
        """Return the experiment's ledger, which is empty if the search has not begun."""
        path = prepath.file(SEARCH_SUFFIX, "info")
        if not path.exists():
            return cls()
        try:
            data = files.read(path)
            files.require_known_format(data["format"], FOLDER_FORMAT, path)
            ledger = cls.model_validate(data)
        except (KeyError, TypeError, ValidationError):
            raise DamagedFileError(f"{path} is not the record of a search") from None
        if [record.trial for record in ledger.trials] != list(range(len(ledger.trials))):
            raise DamagedFileError(f"{path} has trials missing or out of order")
        return ledger

    def save(self, prepath: Prepath) -> None:
        start = time.monotonic()
        files.write(prepath.file(SEARCH_SUFFIX, "info"), self.model_dump_json(indent=1).encode())
        self._refresh_at = start + (time.monotonic() - start) / REFRESH_SHARE

    def refresh(self, prepath: Prepath) -> None:
        """Save now and then, for the report of a search that is still going."""
        if time.monotonic() >= self._refresh_at:
            self.save(prepath)
