"""On-policy memory: the steps since the last update."""

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from lab.agent.memory.config import RolloutConfig, is_own
from lab.agent.memory.own import Extensible, build_own, own_class
from lab.agent.memory.room import check_room
from lab.agent.observations import Observations
from lab.agent.records import Features, Transition, extras_of, join, map_arrays, select
from lab.runtime.state import State

Unit = Literal["steps", "episodes", "episode frames"]

_BYTES_BESIDE_OBSERVATION = 64  # at the least: actions, outputs, rewards and flags


class Trajectories(NamedTuple):
    """T steps of N environments. Rows run through time first: step t of environment n is row t × N + n."""

    observation: Features  # T × N rows
    mask: np.ndarray | None
    action: np.ndarray
    outputs: np.ndarray | None
    reward: np.ndarray  # (T, N)
    terminal: np.ndarray  # (T, N)
    cut: np.ndarray  # (T, N): the next row of this environment, if any, is not this step's successor
    cut_observation: Features  # the real next observation of each cut step, in row order
    cut_mask: np.ndarray | None
    rows: np.ndarray | None  # the rows to learn from; None for all

    @property
    def extras(self) -> dict[str, np.ndarray]:
        return extras_of(self.observation)

    def next_values(self, values: np.ndarray, cut_values: np.ndarray) -> np.ndarray:
        """Return (T, N) values of the next observations, given those of `observation` and of `cut_observation`."""
        shifted = np.roll(values.reshape(self.reward.shape), -1, axis=0)
        shifted[self.cut] = cut_values
        return shifted


class Rollout(Extensible):
    """Fills up with `length` steps of each environment, `length` episodes, or `length` frames in whole episodes.

    Where whole episodes are asked for, unfinished ones stay for the next batch.
    """

    _managed = ("_steps", "_episodes", "_first", "_stop")

    def __init__(self, copies: int, length: int, unit: Unit, quantile: float = 1.0) -> None:
        self.length, self.unit, self.quantile = length, unit, quantile
        self._steps: list[Transition] = []
        self._episodes = 0
        self._first = np.zeros(copies, dtype=np.int64)  # each environment's first step not yet handed over
        self._stop = np.zeros(copies, dtype=np.int64)  # one past the end of its last whole episode

    @property
    def keeps_every_step(self) -> bool:
        """Whether a batch is T consecutive steps of each environment."""
        return self.unit == "steps" and self.quantile == 1

    def check_room(self, observations: Observations) -> None:
        """Refuse a length that cannot fit. Observations are held twice while they are joined into a batch."""
        frames = self.length * (len(self._first) if self.unit == "steps" else 1)
        check_room("agent.algorithm: its rollout", frames, 2 * observations.bytes_each + _BYTES_BESIDE_OBSERVATION)

    def add(self, transition: Transition) -> bool:
        """Keep a step, and say whether the rollout is now full."""
        self._steps.append(transition)
        if self.unit == "steps":
            return len(self._steps) >= self.length
        ends = int(np.count_nonzero(transition.ended))
        if not ends:
            return False
        self._episodes += ends
        self._stop[transition.ended] = len(self._steps)
        return (self._episodes if self.unit == "episodes" else int((self._stop - self._first).sum())) >= self.length

    def take(self) -> Trajectories:
        """Hand over the batch and forget it."""
        steps = self._steps
        shape = (len(steps), len(self._first))
        columns: Any = Transition(*zip(*steps, strict=True))  # each field, step by step
        reward, terminal, starts = (
            np.concatenate(column).reshape(shape) for column in (columns.reward, columns.terminal, columns.starts)
        )
        cut = np.ones(shape, dtype=bool)
        cut[:-1] = starts[1:]
        cut_steps = [(steps[time], cut[time]) for time in np.flatnonzero(cut.any(axis=1))]
        cut_observation, cut_mask = join(
            [select((step.next_observation, step.next_mask), envs) for step, envs in cut_steps]
        )
        observation, mask, action, outputs = map(
            join, (columns.observation, columns.mask, columns.action, columns.outputs)
        )
        keep = self._release(shape)
        if self.quantile < 1:
            keep = _best_episodes(reward, cut, keep, self.quantile)
        rows = None if keep.all() else np.flatnonzero(keep)
        return Trajectories(observation, mask, action, outputs, reward, terminal, cut, cut_observation, cut_mask, rows)

    def _release(self, shape: tuple[int, int]) -> np.ndarray:
        """Drop what is handed over now, and return where it lies."""
        if self.unit == "steps":
            self._steps = []
            return np.ones(shape, dtype=bool)
        time = np.arange(shape[0])[:, None]
        keep = (self._first <= time) & (time < self._stop)
        done = int(self._stop.min())
        self._steps, self._episodes = self._steps[done:], 0
        self._stop -= done
        self._first = self._stop.copy()
        return keep

    def state_dict(self) -> State:
        """Next observations are kept only where the following step does not show them."""
        steps = self._steps
        cuts = [time for time in range(len(steps)) if time + 1 == len(steps) or steps[time + 1].starts.any()]
        lean = [step._replace(raw_observation={}, raw_next_observation={}, next_observation={}) for step in steps]
        return {
            "steps": _pack(lean),
            "cuts": cuts,
            "after_cuts": join([steps[time].next_observation for time in cuts]) if cuts else None,
            "episodes": self._episodes,
            "first": self._first,
            "stop": self._stop,
        } | self._own_state()

    def load_state_dict(self, state: State) -> None:
        self._episodes, self._first, self._stop = state["episodes"], state["first"].copy(), state["stop"].copy()
        num_envs = len(self._first)
        self._steps = _unpack(state["steps"], num_envs)
        for index, time in enumerate(state["cuts"]):
            after = select(state["after_cuts"], slice(index * num_envs, (index + 1) * num_envs))
            self._steps[time] = self._steps[time]._replace(next_observation=after)
        self._load_own_state(state)


class Episodes:
    """Holds steps back until their episode has ended. Of stacked images it keeps the newest frame, as a replay does."""

    def __init__(self, observations: Observations, copies: int) -> None:
        self._unstack = observations.newest_images
        self._steps: list[Transition] = []
        self._first = np.zeros(copies, dtype=np.int64)

    def add(self, transition: Transition) -> list[Transition]:
        """Keep a step, and return each episode that it ends, with time along the first axis."""
        self._first[transition.starts] = len(self._steps)
        before, after = self._unstack(transition.raw_observation), self._unstack(transition.raw_next_observation)
        lean = transition._replace(observation={}, next_observation={}, outputs=None)
        self._steps.append(lean._replace(raw_observation=before, raw_next_observation=after))
        episodes = [
            map_arrays(partial(_column, env), *self._steps[self._first[env] :])
            for env in np.flatnonzero(transition.ended).tolist()
        ]
        if episodes:
            done = int(self._first.min())
            self._steps = self._steps[done:]
            self._first -= done
        return episodes

    def state_dict(self) -> State:
        return {"steps": _pack(self._steps), "first": self._first}

    def load_state_dict(self, state: State) -> None:
        self._first = state["first"].copy()
        self._steps = _unpack(state["steps"], len(self._first))


def _column(env: int, *arrays: np.ndarray) -> np.ndarray:
    return np.array([array[env] for array in arrays])


def _pack(steps: list[Transition]) -> State | None:
    return join(steps)._asdict() if steps else None


def _unpack(state: State | None, num_envs: int) -> list[Transition]:
    if state is None:
        return []
    return [Transition(**select(state, slice(row, row + num_envs))) for row in range(0, len(state["reward"]), num_envs)]


def _best_episodes(reward: np.ndarray, cut: np.ndarray, keep: np.ndarray, quantile: float) -> np.ndarray:
    """Narrow `keep` to the episodes whose return reaches the quantile."""
    ends = cut.T.ravel()
    episode = (np.cumsum(ends) - ends).reshape(cut.T.shape).T
    returns = np.bincount(episode.ravel(), reward.ravel())
    return keep & (returns[episode] >= np.quantile(returns[np.unique(episode[keep])], quantile))


def rollout_for(config: RolloutConfig, copies: int, length: int, episodic_unit: Unit = "episodes") -> Rollout:
    """Return a rollout of `length` episodes or vector steps, as the memory's name says."""
    arguments = copies, length, episodic_unit if config.episodic else "steps", config.cross_entropy
    if is_own(config.name):
        return build_own(own_class(config.name, Rollout), *arguments, **config.kwargs)
    return Rollout(*arguments)
