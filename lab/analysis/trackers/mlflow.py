"""MLflow: a run for each session, in an experiment that is named after the spec."""

import os
import re
import time
from typing import Any

from filelock import FileLock

from lab.analysis.trackers.protocol import TrackedRun, scores_in
from lab.util.dicts import flatten
from lab.util.imports import require_extra
from lab.util.paths import cache_folder

STATUSES = {"failed": "FAILED", "interrupted": "KILLED", "pruned": "KILLED"}
LONGEST_PARAMETER = 6_000


class MLflow:
    def __init__(
        self,
        run: TrackedRun,
        tracking_uri: str | None = None,
        experiment: str | None = None,
        tags: dict[str, str] | None = None,
    ) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._entities = require_extra("mlflow.entities", "mlflow")
        self._began = run.began
        name = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or run.project
        with FileLock(cache_folder() / "mlflow.lock"):  # sessions that start together would each set up a database
            self._client = client = require_extra("mlflow", "mlflow").MlflowClient(tracking_uri)
            found = client.get_experiment_by_name(name)
            experiment_id = found.experiment_id if found else client.create_experiment(name)
        tags = {**(tags or {}), "lab.id": run.id, "lab.experiment": run.experiment}
        earlier = client.search_runs([experiment_id], f"tags.`lab.id` = '{run.id}'")
        self._run = earlier[0] if earlier else client.create_run(experiment_id, tags=tags, run_name=run.name)
        self._id = self._run.info.run_id
        client.update_run(self._id, "RUNNING")
        # A parameter can never change, so an extended run keeps its first budget here.
        spec = {_name(path): str(value)[:LONGEST_PARAMETER] for path, value in flatten(run.spec).items()}
        new = [self._entities.Param(*item) for item in spec.items() if item[0] not in self._run.data.params]
        client.log_batch(self._id, params=new)

    def last_steps(self) -> dict[str, int]:
        clocks = (key for key in self._run.data.metrics if re.fullmatch("[^/]+/wall_t", key))  # every row has one
        histories = {key.partition("/")[0]: self._client.get_metric_history(self._id, key) for key in clocks}
        return {table: max(metric.step for metric in history) for table, history in histories.items()}

    def log(self, table: str, step: int, values: dict[str, float]) -> None:
        row = {f"{table}/{name}": value for name, value in values.items()}
        self._log(row, step, self._began + values.get("wall_t", 0))

    def finish(self, result: dict[str, Any]) -> None:
        if result["status"] == "done":
            held = self._run.data.metrics
            scores = {key: value for key, value in scores_in(result).items() if held.get(_name(key)) != value}
            self._log(scores, result["frames"], time.time())
        self._client.set_tag(self._id, "lab.status", result["status"])
        self._client.set_terminated(self._id, STATUSES.get(result["status"], "FINISHED"))

    def _log(self, values: dict[str, float], step: int, seconds: float) -> None:
        metrics = [self._entities.Metric(_name(key), value, int(seconds * 1000), step) for key, value in values.items()]
        self._client.log_batch(self._id, metrics=metrics)


def _name(key: str) -> str:
    """MLflow refuses a whole batch for one name with other characters."""
    return re.sub(r"[^\w./ -]", "_", key)[:250]
