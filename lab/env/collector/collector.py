"""The collector of plain environments, each of which it resets by itself."""

import logging
from collections.abc import Callable
from math import isfinite
from typing import Any, Self

import gymnasium as gym
import numpy as np

from lab.env.collector.restoring import restore_envs, save_envs
from lab.env.collector.statistics import EpisodeStatistics
from lab.env.config import EnvConfig
from lab.env.errors import EnvError, SubEnvError
from lab.env.spaces import Batched, Layout, is_action_space, nest_leaves
from lab.env.spaces.action_rows import PackedActions, is_packed, row_space
from lab.env.spaces.audit import MISFITS_LOGGED, log_misfits
from lab.env.spaces.goals import Verdicts
from lab.env.spaces.masks import MASK_KEY, MaskReader
from lab.env.vector.placement import open_envs
from lab.env.vector.single import ResetResult
from lab.experience.episode import Step
from lab.runtime.state import State
from lab.util.errors import InputError, NotFiniteError
from lab.util.seeding import derive_seed

logger = logging.getLogger(__name__)


class Collector:
    """Steps `num_envs` environments together, and starts a new episode wherever one ends.

    `workers` is how many processes may be kept busy, this one included. `render` shows the first environment in a
    window, or is a function that makes it. `episode_seed(index, episode)` replaces the seeds that derive from `seed`.
    Observations that do not fit their space are logged, or else described in `misfits` if that is given.
    """

    observation: Batched
    mask: np.ndarray | None
    idle: np.ndarray | None = None  # these two are for batched environments
    may_idle = False
    _lives: list[int] | None

    def __init__(
        self,
        config: EnvConfig,
        seed: int,
        num_envs: int | None = None,
        workers: int = 1,
        render: bool | Callable[[], gym.Env] = False,
        episode_seed: Callable[[int, int], int] | None = None,
        misfits: dict[str, str] | None = None,
    ) -> None:
        self.num_envs = num_envs or config.num_envs
        self.frames = 0
        self.observers: list[Callable[[Step], None]] = []
        self.exact_resume = True
        self.restarted = np.zeros(self.num_envs, bool)
        self._label = config.label
        self._misfits_logged = set() if episode_seed is None else MISFITS_LOGGED
        self._misfits = misfits
        self._seed, self._episode_seed = seed, episode_seed
        self._open(config, workers, render)
        try:
            self._begin(config)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def episode_steps(self) -> np.ndarray:
        """How many steps each environment has taken in its running episode."""
        return self._statistics.lengths

    def step(self, actions: Any) -> Step:
        """Take one action in each environment. Afterwards `observation` and `mask` are what to act on next."""
        count, statistics = self.num_envs, self._statistics
        if self._packed is None:
            rows = np.array(actions, self._action_dtype)
            action = rows = rows if rows.shape == self._action_shape else rows.reshape(self._action_shape)
            # Searching the bytes for a zero takes a quarter of the time of `.all()`.
            if self._float_actions and 0 in np.isfinite(rows).tobytes():
                self._require_finite("action", rows)
        else:
            action, rows = self._pack(self._packed, actions)
        leaves = self._layout.empty() if self._layout.nested else [np.empty(*self._layout.formats[0])]
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        try:
            rewards, infos, ends = self._envs.step(rows, leaves)
            try:
                reward = np.fromiter(rewards, np.float64, count)
            except (TypeError, ValueError):
                reward = np.array([_unboxed(*each) for each in enumerate(rewards)])
            if not isfinite(sum(reward.tolist())):
                self._require_finite("reward", reward)
            for leaf in self._float_leaves:
                if 0 in np.isfinite(leaves[leaf]).tobytes():
                    self._require_finite(self._layout.fields[leaf], leaves[leaf])
            for index, is_terminated, is_truncated in ends:
                terminated[index], truncated[index] = is_terminated, is_truncated
            next_mask = None if self.mask is None else self._read_masks(infos, terminated | truncated)
        except SubEnvError as error:
            raise error.at(self.frames + error.index + 1, self._label) from error
        life_lost = None if self._lives is None else self._read_lives(self._lives, infos)
        next_observation = self._layout.join(leaves) if self._layout.nested else leaves[0]
        step = _new_tuple(Step, (
            self.observation, action, reward, next_observation, terminated, truncated,
            self.mask, next_mask, life_lost, infos, bool(ends),
        ))  # fmt: skip

        self.frames += count
        statistics.steps += 1
        statistics.returns += reward
        if statistics.logs_actions:
            statistics.action_log += rows.tobytes()
        elif statistics.action_log:  # a checkpoint's, from before the environment saved itself
            statistics.action_log.clear()
        if self._envs.misfits:
            self._report_misfits(self._envs.misfits)
        self._leaves, self.observation, self.mask = leaves, next_observation, next_mask
        if ends:
            self._end_episodes(ends, infos)
        for observer in self.observers:
            observer(step)
        return step

    def take_episodes(self) -> list[dict[str, Any]]:
        """Return a row for each episode that has ended since the last call."""
        rows, self._statistics.rows = self._statistics.rows, []
        return rows

    def judge_goals(self, achieved: np.ndarray, desired: np.ndarray) -> Verdicts:
        """Ask the first environment, wherever it runs, what these pairs of goals would give."""
        return self._call("judge_goals", {0: (achieved, desired)})[0]

    def state_dict(self) -> State:
        return {
            "seed": self._seed,
            "ledger": self._statistics.state_dict(),
            "observation": self._saved_leaves(),
            "mask": self.mask,
            "lives": None if self._lives is None else list(self._lives),
            **save_envs(self._call, self._statistics),
            "exact_resume": self.exact_resume,
        }

    def load_state_dict(self, state: State) -> None:
        """Restore every environment. One that cannot be starts a new episode, and is marked in `restarted`.

        `exact_resume` stays true only if nothing differs, and nothing is beyond checking.
        """
        if len(state["copies"]) != self.num_envs:
            raise InputError(f"env.num_envs is {self.num_envs}, but the run was saved with {len(state['copies'])}")
        self._seed, unstepped = state["seed"], self.frames == 0
        self._statistics.load_state_dict(state["ledger"])
        self.frames = self._statistics.steps * self.num_envs
        self._load_observation(state)
        self._lives = None if state["lives"] is None else list(state["lives"])
        lost, exact = restore_envs(self._call, self._statistics, state, self._leaves, unstepped, self._label)
        self.restarted = np.isin(np.arange(self.num_envs), lost)
        self.exact_resume = state["exact_resume"] and exact
        if lost:
            self._show(self._reset(lost))

    def close(self) -> None:
        self._envs.close()

    def _saved_leaves(self) -> list[Any]:
        return [leaf.tolist() if leaf.dtype.kind == "U" else leaf for leaf in self._leaves]

    def _load_observation(self, state: State) -> None:
        self._leaves = [
            np.array(leaf, dtype) for leaf, (_, dtype) in zip(state["observation"], self._layout.formats, strict=True)
        ]
        self.observation = self._layout.join(self._leaves)
        self.mask = None if state["mask"] is None else np.array(state["mask"])

    def _open(self, config: EnvConfig, workers: int, render: bool | Callable[[], gym.Env]) -> None:
        try:
            self._envs = open_envs(config, self._seed, self.num_envs, workers, render)
        except SubEnvError as error:
            raise EnvError(f"{self._label} {error.problem}") from error

    def _take_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        if not is_action_space(self.action_space):
            raise InputError(
                f"{self._label} has the action space {self.action_space}; "
                "use Discrete, Box, MultiDiscrete or MultiBinary, or a Dict or Tuple of them, "
                "by a wrapper in env.wrappers if need be"
            )
        self._layout = Layout(self.observation_space, self.num_envs)
        self._float_leaves = [leaf for leaf, (_, dtype) in enumerate(self._layout.formats) if dtype.kind == "f"]
        self._packed = PackedActions(self.action_space) if is_packed(self.action_space) else None
        row = row_space(self.action_space)
        self._action_dtype, self._action_shape = np.dtype(row.dtype), (self.num_envs, *(row.shape or ()))
        self._float_actions = self._action_dtype.kind == "f"
        self._masks = MaskReader(self.action_space)

    def _begin(self, config: EnvConfig) -> None:
        self._take_spaces(self._envs.observation_space, self._envs.action_space)
        logs_actions, self.raw_shapes = self._call("traits", {0: ()})[0]
        row = row_space(self.action_space)
        self._statistics = EpisodeStatistics(row, self.num_envs, config.info_metrics, logs_actions)
        self._leaves = self._layout.empty()

        firsts = self._reset(list(range(self.num_envs)))
        masked = self._masks.width > 0 and any(MASK_KEY in info for _, info in firsts.values())
        self.mask = np.ones((self.num_envs, self._masks.width), bool) if masked else None
        self._may_find_mask = self._masks.width > 0 and not masked
        self._lives = [0] * self.num_envs if isinstance(firsts[0][1].get("lives"), int | np.integer) else None
        self._show(firsts)
        self._report_misfits(self._envs.misfits)

    def _report_misfits(self, found: dict[str, str]) -> None:
        if self._misfits is None:
            log_misfits(found, self._label, self._misfits_logged)
        else:
            self._misfits |= found
            found.clear()

    def _pack(self, packed: PackedActions, actions: Batched) -> tuple[Batched, np.ndarray]:
        """Return Dict or Tuple actions in their space's own shapes and dtypes, and as rows."""
        rows = packed.pack(actions, self.num_envs)
        parts = packed.parts(rows)
        for field, part in parts.items():
            if part.dtype.kind == "f" and 0 in np.isfinite(part).tobytes():
                self._require_finite(field, part)
        return nest_leaves(self.action_space, parts.values()), rows

    def _end_episodes(self, ends: list[tuple[int, bool, bool]], infos: list[dict[str, Any]]) -> None:
        for index, terminated, _ in ends:
            self._statistics.end(index, terminated, infos[index])
        if self._may_find_mask and MASK_KEY in infos[ends[0][0]]:
            self._may_find_mask = False
            logger.warning("%s gives an action_mask from step but none from reset, so it is ignored", self._label)
        self._show(self._reset([index for index, _, _ in ends]))

    def _reset(self, indices: list[int]) -> dict[int, ResetResult]:
        choose = self._episode_seed or (lambda index, episode: derive_seed(self._seed, "episode", index, episode))
        independent = self._episode_seed is not None
        arguments = {index: (choose(index, self._statistics.episodes[index]), independent) for index in indices}
        self._statistics.begin(indices)
        return self._call("reset", arguments)

    def _show(self, firsts: dict[int, ResetResult]) -> None:
        """Show the first observations of new episodes, in new arrays: the old ones have been handed out."""
        self._leaves = [array.copy() for array in self._leaves]
        self.observation = self._layout.join(self._leaves)
        self.mask = None if self.mask is None else self.mask.copy()
        for index, (leaves, info) in firsts.items():
            for leaf, values in enumerate(leaves):
                self._leaves[leaf][index] = values
                if leaf in self._float_leaves and 0 in np.isfinite(values).tobytes():
                    raise NotFiniteError(
                        f"The {self._layout.fields[leaf]} is not finite at frame {self.frames} "
                        f"({self._label}, environment {index}, on reset)"
                    )
            if self.mask is not None:
                try:
                    self.mask[index] = self._masks.read_from(index, info, final=False)
                except SubEnvError as error:
                    raise error.at(self.frames, self._label) from None
            if self._lives is not None:
                self._lives[index] = int(info.get("lives", 0))

    def _call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        try:
            return self._envs.call(method, arguments)
        except SubEnvError as error:
            raise error.at(self.frames, self._label, f", on {method}") from error

    def _read_masks(self, infos: list[dict[str, Any]], final: np.ndarray) -> np.ndarray:
        return np.array([self._masks.read_from(index, info, final[index]) for index, info in enumerate(infos)])

    def _read_lives(self, before: list[int], infos: list[dict[str, Any]]) -> np.ndarray:
        self._lives = [int(info.get("lives", lives)) for info, lives in zip(infos, before, strict=True)]
        return np.less(self._lives, before)

    def _require_finite(self, field: str, values: np.ndarray) -> None:
        for index, row in enumerate(values.reshape(self.num_envs, -1)):
            for value in row[~np.isfinite(row)]:
                raise NotFiniteError(
                    f"The {field} is {'NaN' if np.isnan(value) else 'infinite'} at frame {self.frames + index + 1} "
                    f"({self._label}, environment {index}, step {self.episode_steps[index] + 1} of its episode)"
                )


def _unboxed(index: int, reward: Any) -> float:
    """Environments with Box actions often give their reward as an array of one number."""
    try:
        return np.asarray(reward, np.float64).item()
    except (TypeError, ValueError):
        raise SubEnvError(index, f"gave the reward {reward!r}, not a number") from None


_new_tuple = tuple.__new__  # a NamedTuple's own constructor is a Python function, and takes twice as long
