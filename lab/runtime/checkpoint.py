"""A session's resumable checkpoints: the newest, the one before it, and the segments that they share."""

import logging
from pathlib import Path
from urllib.parse import quote

from lab.runtime.checkpoint_file import read_state, write_state
from lab.runtime.state import Segment, State
from lab.util.errors import DamagedFileError, LabError
from lab.util.paths import Prepath, entries

__all__ = ["WARM_START_ADVICE", "Checkpoints", "read_state", "write_state"]

log = logging.getLogger(__name__)

WARM_START_ADVICE = "A new run can start from this one's policy, with agent.warm_start"


class Checkpoints:
    """Saves so that a whole checkpoint is on disk at every moment. To go on from a saved run, `load` first."""

    def __init__(self, prepath: Prepath) -> None:
        self._newest = prepath.file("_resume.safetensors", "model")
        self._previous = prepath.file("_resume_previous.safetensors", "model")
        self._incoming = prepath.file("_resume_incoming.tmp", "model")
        self._segment_folder = prepath.file("_resume_segments", "model")
        self._stored: set[Path] = set()  # the segments of the state last saved or loaded
        self._newest_is_damaged = False

    @property
    def exist(self) -> bool:
        return self._newest.exists() or self._previous.exists()

    def save(self, state: State) -> None:
        """Write `state`, and only those of its segments that are new."""
        used: set[Path] = set()

        def store(segment: Segment) -> None:
            path = self._segment_path(segment.name)
            if path not in self._stored and path not in used:
                self._segment_folder.mkdir(exist_ok=True)
                write_state(path, segment.read())
            used.add(path)

        try:
            self._newest.parent.mkdir(parents=True, exist_ok=True)
            write_state(self._incoming, state, store)
        except OSError as error:
            for path in used - self._stored:
                path.unlink(missing_ok=True)
            raise LabError(
                f"could not write {self._newest}: {error.strerror or error}. What was saved before is unharmed"
            ) from error
        if self._newest.exists() and not self._newest_is_damaged:
            self._newest.replace(self._previous)
        self._incoming.replace(self._newest)
        self._newest_is_damaged = False
        for path in set(entries(self._segment_folder)) - used - self._stored:
            path.unlink()
        self._stored = used

    def load(self) -> State | None:
        """Return the newest whole state, or None if none was saved. Segments are checked now and read when asked."""
        faults = []
        for path in (self._newest, self._previous):
            if not path.exists():
                continue
            try:
                state = self._read(path)
            except DamagedFileError as error:
                faults.append(str(error))
                continue
            if faults:
                log.warning("%s; falling back to the checkpoint before it", faults[0])
            self._newest_is_damaged = bool(faults)
            return state
        if faults:
            raise DamagedFileError(f"no checkpoint is whole: {'; '.join(faults)}. {WARM_START_ADVICE}")
        return None

    def _read(self, path: Path) -> State:
        used = set()

        def open_segment(name: str) -> Segment:
            file = self._segment_path(name)
            if not file.exists():
                raise DamagedFileError(f"{file}, a part of {path.name}, is missing")
            read_state(file)  # checked and let go, so that only one is in memory at a time
            used.add(file)
            return Segment(name, lambda: read_state(file))

        state = read_state(path, open_segment)
        self._stored = used
        return state

    def _segment_path(self, name: str) -> Path:
        return self._segment_folder / f"{quote(name, safe='')}.safetensors"
