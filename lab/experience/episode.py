"""An episode: the one form that every format is read into and written from."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from lab.util.errors import InputError
from lab.util.trees import Tree, count_bytes, count_rows, leaves, map_tree, take

Outcome = Literal["success", "failure"]


class Step(NamedTuple):
    """One step of N environments. Its arrays are never written to again, and may be shared: do not change them."""

    observation: Tree
    action: Tree  # in the environment's units
    reward: np.ndarray  # (N,) float64, raw
    next_observation: Tree  # the real one, also where the episode ended
    terminated: np.ndarray  # (N,) bool
    truncated: np.ndarray  # (N,) bool
    mask: np.ndarray | None  # (N, sum of choices) bool
    next_mask: np.ndarray | None
    life_lost: np.ndarray | None  # (N,) bool, where the environment reports `lives`
    infos: list[dict[str, Any]]
    ended: bool  # whether any episode did

    @property
    def idle(self) -> np.ndarray | None:
        """(N,) bool, if a batched environment spent this step resetting some members. Their rows are no steps."""
        return getattr(self, "_idle", None)


class StepWithIdleRows(Step):
    _idle: np.ndarray


class StepState(IntEnum):
    """How things stand after a step. The first five are the codes of run folders."""

    UNKNOWN = -1
    RUNNING = 0
    DONE = 1  # ended, but not known how
    SUCCESS = 2
    FAILURE = 3
    TERMINATED = 4
    TRUNCATED = 5


# An episode's fields for the state after its last step.
ENDINGS: dict[int, dict[str, Any]] = {
    StepState.RUNNING: {"terminated": False, "truncated": False},
    StepState.DONE: {},
    StepState.SUCCESS: {"terminated": True, "truncated": False, "outcome": "success"},
    StepState.FAILURE: {"terminated": True, "truncated": False, "outcome": "failure"},
    StepState.TERMINATED: {"terminated": True, "truncated": False},
    StepState.TRUNCATED: {"terminated": False, "truncated": True},
}


@dataclass(frozen=True, eq=False, slots=True)
class Episode:
    """T steps. Time is the first axis of every array, and None means that the source cannot tell.

    An episode that is neither terminated nor truncated is unfinished: the data stop inside it.
    """

    observations: Tree  # T + 1 rows, or T where the source lacks the final observation
    actions: Tree  # T rows
    rewards: np.ndarray | None = None
    terminated: bool | None = None
    truncated: bool | None = None
    outcome: Outcome | None = None
    timestamps: np.ndarray | None = None
    infos: dict[str, Any] = field(default_factory=dict)  # each leaf has T rows, or T + 1 if it starts at the reset
    seed: int | None = None

    def __post_init__(self) -> None:
        steps = count_rows(self.actions)
        if steps == 0:
            raise InputError("an episode needs at least one action")
        _check_rows("actions", self.actions, steps, steps)
        _check_rows("observations", self.observations, steps, steps + (count_rows(self.observations) == steps + 1))
        for name, column in (("rewards", self.rewards), ("timestamps", self.timestamps)):
            if column is not None and (column.shape != (steps,) or column.dtype.kind not in "biuf"):
                raise InputError(f"{name} must be one number for each of {steps} actions, not {column.shape}")

    def __len__(self) -> int:
        return count_rows(self.actions)

    @property
    def has_final_observation(self) -> bool:
        return count_rows(self.observations) == len(self) + 1

    @property
    def unfinished(self) -> bool:
        return self.terminated is False and self.truncated is False

    @property
    def total_reward(self) -> float | None:
        return None if self.rewards is None else float(self.rewards.sum(dtype=np.float64))

    @property
    def terminations(self) -> np.ndarray:
        """A flag for each step: only the last can be set."""
        return self._on_last_step(self.terminated)

    @property
    def truncations(self) -> np.ndarray:
        return self._on_last_step(self.truncated)

    @property
    def nbytes(self) -> int:
        return count_bytes((self.observations, self.actions, self.rewards, self.timestamps, self.infos))

    def subsample(self, every: int) -> Self:
        """Keep steps 0, `every`, 2 × `every`, ... and the last. The other steps' rewards go with them."""
        if every < 1:
            raise InputError(f"subsampling keeps every n-th step, so n must be at least 1, not {every}")
        steps = len(self)
        rows = np.union1d(np.arange(0, steps, every), [steps - 1, steps])

        def thin(column: np.ndarray | None) -> Any:
            return None if column is None else take(column, rows if len(column) > steps else rows[:-1])

        names = ("observations", "actions", "rewards", "timestamps", "infos")
        return replace(self, **{name: map_tree(thin, getattr(self, name)) for name in names})

    def _on_last_step(self, flag: bool | None) -> np.ndarray:
        flags = np.zeros(len(self), dtype=bool)
        flags[-1] = bool(flag)
        return flags


def _check_rows(name: str, tree: Tree, steps: int, rows: int) -> None:
    if isinstance(tree, np.ndarray) and len(tree) == rows:
        return
    for path, leaf in leaves(tree, name).items():
        if len(leaf) != rows:
            raise InputError(f"{path} has {len(leaf)} rows in an episode of {steps} actions")
