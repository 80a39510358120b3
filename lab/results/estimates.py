"""What `estimate` found, as it is kept in `info/`."""

import hashlib

from lab.results import layout
from lab.results.documents import Document
from lab.util import files
from lab.util.paths import Prepath


class Estimate(Document):
    """A policy's return, judged from logged episodes. Returns are discounted by `gamma`, in the data's own units."""

    if_damaged = "is not what `estimate` wrote; delete it"

    estimate: float
    low: float  # of a 95% interval
    high: float
    logged: float  # the mean return of the same episodes
    gamma: float
    episodes: int
    held_out: bool  # whether the policy has not learnt from them
    warnings: list[str]
    session: str
    checkpoint: str
    frames: int | None  # that the session had trained for, since a run may be extended afterwards
    data: list[str]
    fingerprint: str | None

    def write(self, session: Prepath) -> None:
        """The file is named after what was asked, so asking the same again replaces it."""
        digest = hashlib.sha256(f"{self.checkpoint} {self.frames} {self.fingerprint}".encode()).hexdigest()
        files.write(layout.estimate(session, digest[:12]), self.model_dump())
