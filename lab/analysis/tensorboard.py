"""A session's logged rows as TensorBoard events, without importing torch or TensorFlow."""

import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

from lab.results import layout
from lab.results.tables import AXES
from lab.util.imports import require_extra
from lab.util.paths import Prepath


class EventWriter:
    """Writes to log/S/, so that `tensorboard --logdir FOLDER` shows each session as a run of its own."""

    def __init__(self, prepath: Prepath) -> None:
        self._events = require_extra("tensorboard.compat.proto.event_pb2", "tensorboard")
        records = require_extra("tensorboard.summary.writer.record_writer", "tensorboard")
        folder = layout.events(prepath)
        folder.mkdir(parents=True, exist_ok=True)
        # A resumed session starts a new file, since the last may end in half a record. They are read by name.
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._records = records.RecordWriter(self._path.open("wb"))
        self._emit(file_version="brain.Event:2")

    def write(self, row: Mapping[str, Any], stage: str = "train", wall_time: float | None = None) -> None:
        """Write each of the row's numbers as the scalar STAGE/COLUMN."""
        numbers = {
            name: float(value) for name, value in row.items() if isinstance(value, Real) and math.isfinite(value)
        }
        axis = next((name for name in AXES if numbers.get(name)), "frame")
        step = int(numbers.pop(axis, 0))
        values = [{"tag": f"{stage}/{name}", "simple_value": value} for name, value in numbers.items()]
        self._emit(wall_time, step=step, summary={"value": values})

    def start_over(self, rows: Iterable[tuple[str, Mapping[str, Any]]], seconds: float) -> None:
        """Put these rows, logged in the last `seconds`, in place of earlier files, which run past the checkpoint.

        TensorBoard's own mark for a restart would also drop the later steps of every earlier stage.
        """
        began = time.time() - seconds
        for stage, row in rows:
            self.write(row, stage, began + (row["wall_t"] or 0))
        for path in set(self._path.parent.glob("*events.out.tfevents.*")) - {self._path}:
            with suppress(OSError):  # on Windows, TensorBoard may be holding it
                path.unlink()

    def close(self) -> None:
        self._records.close()

    def _emit(self, wall_time: float | None = None, **fields: Any) -> None:
        self._records.write(self._events.Event(wall_time=wall_time or time.time(), **fields).SerializeToString())
        self._records.flush()
