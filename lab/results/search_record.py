"""What a search has decided so far: `info/E_search.json`."""

import time
from typing import Any, Literal, Self

from pydantic import BaseModel, PrivateAttr

from lab.results import layout
from lab.results.documents import Document
from lab.util import files
from lab.util.errors import DamagedFileError
from lab.util.paths import Prepath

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


class SearchRecord(Document):
    """Only proposals must be saved before they are acted on: the rest follows again from the sessions' results."""

    if_damaged = "is not the record of a search"

    objective: str = ""
    direction: str = "maximize"
    planned: int | None = None  # its number of trials, of which `trials` has those proposed so far
    best: Winner | None = None
    confirmation: list[Rerun] = []
    trials: list[TrialRecord] = []
    _refresh_at: float = PrivateAttr(default=0.0)

    @classmethod
    def read(cls, prepath: Prepath) -> Self:
        """Return the experiment's record, which is empty if the search has not begun."""
        path = layout.search(prepath)
        search = cls.from_file(path) if path.exists() else cls()
        if [record.trial for record in search.trials] != list(range(len(search.trials))):
            raise DamagedFileError(f"{path} has trials missing or out of order")
        return search

    def write(self, prepath: Prepath) -> None:
        start = time.monotonic()
        files.write(layout.search(prepath), self.model_dump_json(indent=1).encode())
        self._refresh_at = start + (time.monotonic() - start) / REFRESH_SHARE

    def refresh(self, prepath: Prepath) -> None:
        """Write now and then, for the report of a search that is still going."""
        if time.monotonic() >= self._refresh_at:
            self.write(prepath)
