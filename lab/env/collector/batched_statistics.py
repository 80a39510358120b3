"""Each sub-environment's running episode, and a row when it ends."""

from typing import Any

import numpy as np

from lab.env.batched.infos import Infos
from lab.env.config import EPISODE_COLUMNS
from lab.env.info_metrics import SUCCESS, InfoMetrics
from lab.runtime.state import State


class BatchedStatistics:
    def __init__(self, num_envs: int, info_metrics: list[str]) -> None:
        self.returns, self.lengths = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self.rows: list[dict[str, Any]] = []
        self._metrics = InfoMetrics(info_metrics)

    def log(self, flags: np.ndarray, terminated: np.ndarray, infos: Infos, frame: int) -> None:
        indices = np.flatnonzero(flags)
        columns = (
            np.full(len(indices), frame),
            indices,
            self.returns[indices],
            self.lengths[indices],
            terminated[indices],
        )
        rows = [
            dict(zip(EPISODE_COLUMNS, row, strict=True)) for row in zip(*map(np.ndarray.tolist, columns), strict=True)
        ]
        if self._metrics.keys != [SUCCESS] or infos.mentions(SUCCESS):
            for row in rows:
                row |= self._metrics.read(infos[row["copy"]])
        self.rows += rows

    def begin(self, flags: np.ndarray) -> None:
        self.returns[flags], self.lengths[flags] = 0.0, 0

    def state_dict(self) -> State:
        return {"returns": self.returns.copy(), "lengths": self.lengths.copy(), "rows": list(self.rows)}

    def load_state_dict(self, state: State) -> None:
        self.returns, self.lengths, self.rows = state["returns"].copy(), state["lengths"].copy(), list(state["rows"])
