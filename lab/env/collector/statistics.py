"""Each environment's running episode: its actions and return so far, and a row when it ends."""

from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from lab.env.info_metrics import InfoMetrics
from lab.runtime.state import Segment, State

SEGMENT_BYTES = 2**20


class EpisodeStatistics:
    """The collector adds to `returns`, `action_log` and `steps` itself, since a call on every step would cost more."""

    def __init__(self, action_space: gym.Space, num_envs: int, info_metrics: list[str], logs_actions: bool) -> None:
        self.logs_actions = logs_actions  # they serve only to redo an episode
        self.steps = 0  # of each environment
        self.returns = np.zeros(num_envs)
        self.action_log = bytearray()  # every batch of actions since the oldest running episode began
        self.episodes = [0] * num_envs  # how many each environment has begun
        self.starts = [0] * num_envs  # the step at which its episode began
        self.rows: list[dict[str, Any]] = []
        self._batch = np.zeros((num_envs, *(action_space.shape or ())), action_space.dtype)
        self._metrics = InfoMetrics(info_metrics)

    @property
    def lengths(self) -> np.ndarray:
        return self.steps - np.array(self.starts)

    def begin(self, indices: list[int]) -> None:
        for index in indices:
            self.episodes[index] += 1
            self.starts[index] = self.steps
            self.returns[index] = 0.0
        needed = (self.steps - min(self.starts)) * self._batch.nbytes
        del self.action_log[: max(len(self.action_log) - needed, 0)]

    def end(self, index: int, terminated: bool, info: dict[str, Any]) -> None:
        row = {
            "frame": self.steps * len(self.starts),
            "copy": index,
            "total_reward": self.returns.item(index),
            "length": self.steps - self.starts[index],
            "terminated": terminated,
        }
        self.rows.append(row | self._metrics.read(info))

    def actions(self, index: int) -> np.ndarray:
        """Return the actions of an environment's running episode, if they are logged."""
        return self._logged(max(self.starts[index], self._first_logged), self.steps)[:, index].copy()

    def state_dict(self) -> State:
        """The log is cut at fixed steps, so that a long episode's earlier actions are written only once."""
        first, size = self._first_logged, max(SEGMENT_BYTES // self._batch.nbytes, 1)
        cuts = [first, *range((first // size + 1) * size, self.steps + 1, size)]
        segments = [
            Segment(f"actions-{start}-{stop}", partial(self._read, start, stop)) for start, stop in pairwise(cuts)
        ]
        return {
            "ticks": self.steps,
            "returns": self.returns.copy(),
            "segments": segments,
            "actions": self._logged(cuts[-1], self.steps).copy(),
            "episodes": list(self.episodes),
            "starts": list(self.starts),
            "rows": list(self.rows),
        }

    def load_state_dict(self, state: State) -> None:
        self.steps = state["ticks"]
        self.returns = np.array(state["returns"])
        self.action_log = bytearray()
        for segment in state.get("segments", []):
            self.action_log += segment.read()["actions"].tobytes()
        self.action_log += state["actions"].tobytes()
        self.episodes, self.starts, self.rows = list(state["episodes"]), list(state["starts"]), list(state["rows"])

    @property
    def _first_logged(self) -> int:
        return self.steps - len(self.action_log) // self._batch.nbytes

    def _logged(self, start: int, stop: int) -> np.ndarray:
        """Return a view of the batches between two steps. The log cannot grow while one is held."""
        log = np.frombuffer(self.action_log, self._batch.dtype).reshape(-1, *self._batch.shape)
        return log[start - self._first_logged : stop - self._first_logged]

    def _read(self, start: int, stop: int) -> dict[str, np.ndarray]:
        return {"actions": self._logged(start, stop).copy()}
