"""A session's tables, and the running scores that go into them."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from lab.env.config import EPISODE_COLUMNS
from lab.env.info_metrics import SUCCESS, MetricMeans, as_columns
from lab.results import layout
from lab.results.table_writer import TableWriter
from lab.runtime.stage import Stage
from lab.runtime.state import State, require_parts
from lab.util.paths import Prepath

Row = dict[str, Any]

ROW_COLUMNS = ("total_reward", "total_reward_ma", "loss", "fps", "frame", "wall_t", "t", "epi", "opt_step", "lr")
AVERAGED_ROWS = 100  # in `total_reward_ma`, as in SLM Lab
RECENT_EPISODES = 20


def mean_or_none(values: Collection[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None


class LearningCurve:
    """A table whose rows carry a moving average of their `total_reward`."""

    def __init__(self, prepath: Prepath, name: str) -> None:
        self.table = TableWriter(layout.table(prepath, name), ROW_COLUMNS)
        self._rewards: deque[float | None] = deque(maxlen=AVERAGED_ROWS)

    @property
    def average(self) -> float | None:
        return mean_or_none([reward for reward in self._rewards if reward is not None])

    def add(self, row: Row, total_reward: float | None) -> Row:
        self._rewards.append(total_reward)
        row = {**row, "total_reward": total_reward, "total_reward_ma": self.average}
        self.table.append(row)
        return row

    def state_dict(self) -> State:
        return {"table": self.table.state_dict(), "rewards": list(self._rewards)}

    def load_state_dict(self, state: State) -> None:
        require_parts(state, ("table", "rewards"), "a table")
        self.table.load_state_dict(state["table"])
        self._rewards.extend(state["rewards"])


class MetricsLog:
    """Every episode, a table for each stage, and the eval table. Nothing here depends on when it is flushed."""

    def __init__(self, prepath: Prepath, stages: Iterable[Stage], evaluates: bool) -> None:
        self._episodes = TableWriter(layout.episodes(prepath), EPISODE_COLUMNS)
        self._curves = {name: LearningCurve(prepath, name) for name in (*(stage.name for stage in stages), "eval")}
        self._tables = [self._episodes, *(curve.table for curve in self._curves.values())]
        self._evaluates = evaluates
        self._episode_count = 0
        self._recent: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._since_row: list[float] = []
        self._row_reward: float | None = None
        self._info_since_row = MetricMeans()
        self.info_means: dict[str, float] = {}  # of `info_metrics`, in the last row

    @property
    def recent_return(self) -> float | None:
        return mean_or_none(self._recent)

    @property
    def has_enough_episodes(self) -> bool:
        """Whether `recent_return` is of a full window. One early, lucky episode would be hard to beat."""
        return len(self._recent) == RECENT_EPISODES

    def average(self, stage: Stage) -> float | None:
        return self._curves[stage.name].average

    def add_episodes(self, episodes: list[Row]) -> None:
        for episode in episodes:
            self._episodes.append(episode)
        returns = [float(episode["total_reward"]) for episode in episodes]
        self._episode_count += len(returns)
        self._recent.extend(returns)
        self._since_row += returns
        self._info_since_row.add(episodes)

    def add_row(self, stage: Stage, seconds: float) -> Row:
        """Log the stage as it stands, with the mean return since its last row, or that row's if no episode ended."""
        if self._since_row:
            self._row_reward = mean_or_none(self._since_row)
            self._since_row.clear()
            self.info_means, self._info_since_row = self.means_of(self._info_since_row), MetricMeans()
        row = self._curves[stage.name].add(self._describe(stage, seconds, self.info_means), self._row_reward)
        if stage.name == "train" and not self._evaluates:
            self._curves["eval"].add(row, self._row_reward)
        return row

    def add_evaluation(self, stage: Stage, seconds: float, score: float, episodes: list[Row]) -> Row:
        return self._curves["eval"].add(self._describe(stage, seconds, self.means_of(MetricMeans(episodes))), score)

    def means_of(self, metrics: MetricMeans) -> dict[str, float]:
        """Once training has shown that the environment reports success, episodes that never do so have a share of 0."""
        return ({SUCCESS: 0.0} if SUCCESS in self.info_means else {}) | metrics.means()

    def rows(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Yield each row that was logged, with its table's name."""
        for name, curve in self._curves.items():
            if name != "eval" or self._evaluates:
                yield from ((name, row) for row in curve.table)

    def flush(self) -> None:
        for table in self._tables:
            table.flush()

    def close(self) -> None:
        for table in self._tables:
            table.close()

    def state_dict(self) -> State:
        return {
            "episodes": self._episodes.state_dict(),
            "curves": {name: curve.state_dict() for name, curve in self._curves.items()},
            "episode_count": self._episode_count,
            "recent": list(self._recent),
            "since_row": list(self._since_row),
            "row_reward": self._row_reward,
            "info": {"since_row": self._info_since_row.state_dict(), "means": list(map(list, self.info_means.items()))},
        }

    def load_state_dict(self, state: State) -> None:
        parts = ("episodes", "curves", "episode_count", "recent", "since_row", "row_reward")
        require_parts(state.keys() - {"info"}, parts, "the tables")
        require_parts(state["curves"], self._curves, "the tables")
        self._episodes.load_state_dict(state["episodes"])
        for name, curve_state in state["curves"].items():
            self._curves[name].load_state_dict(curve_state)
        self._episode_count = state["episode_count"]
        self._recent.extend(state["recent"])
        self._since_row = list(state["since_row"])
        self._row_reward = state["row_reward"]
        if "info" in state:  # the first release did not average them
            self._info_since_row.load_state_dict(state["info"]["since_row"])
            self.info_means = dict(state["info"]["means"])

    def _describe(self, stage: Stage, seconds: float, info_means: Mapping[str, float]) -> Row:
        row = {
            **stage.metrics(),
            "fps": round(stage.position / max(seconds, 1e-6), 1),
            "frame": stage.position,
            "wall_t": round(seconds, 3),
            "epi": self._episode_count,
        }
        return row | as_columns(info_means, taken={*ROW_COLUMNS, *row})
