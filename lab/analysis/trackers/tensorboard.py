"""TensorBoard's events, written without importing torch or TensorFlow."""

import json
import textwrap
import time
from contextlib import suppress
from typing import Any

from lab.analysis.trackers.protocol import TrackedRun
from lab.util.imports import require_extra


class TensorBoard:
    """Writes to log/S/, so that `tensorboard --logdir FOLDER` shows each session as a run of its own."""

    def __init__(self, run: TrackedRun) -> None:
        self._events = require_extra("tensorboard.compat.proto.event_pb2", "tensorboard")
        records = require_extra("tensorboard.summary.writer.record_writer", "tensorboard")
        self._began = run.began
        run.folder.mkdir(parents=True, exist_ok=True)
        # Earlier files may run past the checkpoint. TensorBoard's own mark for a restart would also drop the later
        # steps of every earlier stage, so everything is written again.
        for path in run.folder.glob("*events.out.tfevents.*"):
            with suppress(OSError):  # on Windows, TensorBoard may be holding it
                path.unlink()
        self._records = records.RecordWriter((run.folder / f"events.out.tfevents.{time.time():.6f}").open("wb"))
        self._emit(file_version="brain.Event:2")
        self._emit_text("spec", run.spec)

    def last_steps(self) -> dict[str, int]:
        return {}

    def log(self, table: str, step: int, values: dict[str, float]) -> None:
        scalars = [{"tag": f"{table}/{name}", "simple_value": value} for name, value in values.items()]
        self._emit(self._began + values.get("wall_t", 0), step=step, summary={"value": scalars})

    def finish(self, result: dict[str, Any]) -> None:
        self._emit_text("result", result)
        self._records.close()

    def _emit_text(self, tag: str, data: dict[str, Any]) -> None:
        code = textwrap.indent(json.dumps(data, indent=2), "    ")  # which Markdown leaves as it is
        tensor = {"dtype": "DT_STRING", "string_val": [code.encode()]}
        metadata = {"plugin_data": {"plugin_name": "text"}}
        self._emit(summary={"value": [{"tag": tag, "tensor": tensor, "metadata": metadata}]})

    def _emit(self, wall_time: float | None = None, **fields: Any) -> None:
        self._records.write(self._events.Event(wall_time=wall_time or time.time(), **fields).SerializeToString())
        self._records.flush()
