"""Weights & Biases: a run for each session, grouped by experiment."""

import os
from typing import Any

from lab.analysis.trackers.protocol import TrackedRun, scores_in
from lab.util.imports import require_extra

SETTINGS = {
    # The client runs in a process of its own, whose output and resources say nothing about training.
    "console": "off",
    "x_disable_stats": True,
    "x_disable_meta": True,
    "quiet": True,
    "symlink": False,  # the run's folder may be moved
    "x_transaction_log_flush_interval": 1,  # a kill loses the seconds that it has not written
}


class WeightsAndBiases:
    def __init__(
        self,
        run: TrackedRun,
        project: str | None = None,
        entity: str | None = None,
        group: str | None = None,
        tags: list[str] | None = None,
        notes: str | None = None,
        mode: str | None = None,
        dir: str | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        run.folder.mkdir(parents=True, exist_ok=True)
        wandb = require_extra("wandb", "wandb")
        self._run = wandb.init(
            id=run.id,
            resume="allow",
            name=run.name,
            config=run.spec,
            project=project or os.environ.get("WANDB_PROJECT") or run.project,
            entity=entity,
            group=group or run.experiment,
            tags=tags or run.spec["meta"].get("tags"),
            notes=notes,
            mode=mode,
            dir=dir or os.environ.get("WANDB_DIR") or run.folder,
            settings=SETTINGS | (settings or {}),
        )
        self._rows = max(self._run.step, run.rows_sent)  # offline, the client knows nothing of earlier rows
        self._tables: set[str] = set()

    def log(self, table: str, step: int, values: dict[str, float]) -> None:
        """W&B's own step may only grow, so it counts rows, and each table is drawn against its own `frame`."""
        if table not in self._tables:
            self._tables.add(table)
            self._run.define_metric(f"{table}/*", step_metric=f"{table}/frame")
        row = {f"{table}/{name}": value for name, value in (values | {"frame": step}).items()}
        self._run.log(row, step=self._rows, commit=True)
        self._rows += 1

    def finish(self, result: dict[str, Any]) -> None:
        self._run.summary.update(scores_in(result) | {"result/status": result["status"]})
        self._run.finish(exit_code=int(result["status"] == "failed"))
