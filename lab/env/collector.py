"""The one owner of episode boundaries: it steps copies of an environment and yields only true steps."""

import logging
from collections.abc import Callable
from math import isfinite
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from lab.env.config import EnvConfig
from lab.env.episode_statistics import Ledger
from lab.env.errors import EnvError
from lab.env.masks import MASK_KEY, MaskReader
from lab.env.spaces import LEAF_SPACES, Batch, Layout
from lab.env.vector.fingerprint import Fingerprint, describe_differences
from lab.env.vector.in_process import CopyError
from lab.env.vector.placement import open_copies
from lab.env.vector.single import Sight, Traits
from lab.runtime.state import State
from lab.util.errors import InputError, NotFiniteError
from lab.util.seeding import derive_seed, preserved_global_random

logger = logging.getLogger(__name__)

_reported_misfits: set[tuple[str, str]] = set()  # each evaluation has a collector of its own, and need not repeat them


class Step(NamedTuple):
    """One step of each of N copies. Its arrays are never written to again, and may be shared: do not change them."""

    observation: Batch
    action: np.ndarray  # in the environment's units
    reward: np.ndarray  # (N,) float64, raw
    next_observation: Batch  # the real one, also where the episode ended
    terminated: np.ndarray  # (N,) bool
    truncated: np.ndarray  # (N,) bool
    mask: np.ndarray | None  # (N, sum of choices) bool
    next_mask: np.ndarray | None
    life_lost: np.ndarray | None  # (N,) bool, where the environment reports `lives`
    infos: list[dict[str, Any]]
    ended: bool  # whether any copy's episode did


class Collector:
    """Steps `num_envs` copies together, and starts a new episode wherever one ends.

    `workers` is how many processes may be kept busy, this one included. `render` shows the first copy in a window, or
    is a function that makes that copy. `episode_seed(copy, episode)` replaces the seeds that derive from `seed`.
    """

    observation: Batch
    mask: np.ndarray | None
    _lives: list[int] | None

    def __init__(
        self,
        config: EnvConfig,
        seed: int,
        num_envs: int | None = None,
        workers: int = 1,
        render: bool | Callable[[], gym.Env] = False,
        episode_seed: Callable[[int, int], int] | None = None,
    ) -> None:
        self.num_envs = num_envs or config.num_envs
        self.frames = 0
        self.observers: list[Callable[[Step], None]] = []
        self.exact_resume = True
        self.restarted = np.zeros(self.num_envs, bool)
        self._label = config.label
        self._known_misfits = set() if episode_seed is None else _reported_misfits
        self._seed, self._episode_seed = seed, episode_seed
        try:
            self._copies = open_copies(config, seed, self.num_envs, workers, render)
        except CopyError as error:
            raise EnvError(f"{self._label} {error.problem}") from error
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
        """How many steps each copy has taken in its running episode."""
        return self._ledger.ticks - np.array(self._ledger.starts)

    def step(self, actions: Any) -> Step:
        """Take one action in each copy. Afterwards `observation` and `mask` are what to act on next."""
        count, ledger = self.num_envs, self._ledger
        action = np.array(actions, self._action_dtype)
        if action.shape != self._action_shape:
            action = action.reshape(self._action_shape)
        # Searching the bytes for a zero takes a quarter of the time of `.all()`.
        if self._float_actions and 0 in np.isfinite(action).tobytes():
            self._refuse_not_finite("action", action)
        leaves = self._layout.empty() if self._layout.nested else [np.empty(*self._layout.formats[0])]
        try:
            rewards, infos, ends = self._copies.step(action, leaves)
        except CopyError as error:
            raise self._fault(error.copy, error.problem, self.frames + error.copy + 1) from error
        try:
            reward = np.fromiter(rewards, np.float64, count)
        except (TypeError, ValueError):
            reward = self._read_boxed_rewards(rewards)
        if not isfinite(sum(reward.tolist())):
            self._refuse_not_finite("reward", reward)
        for index in self._float_leaves:
            if 0 in np.isfinite(leaves[index]).tobytes():
                self._refuse_not_finite(self._layout.fields[index], leaves[index])

        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        for copy, is_terminated, is_truncated in ends:
            terminated[copy], truncated[copy] = is_terminated, is_truncated
        next_mask = None if self.mask is None else self._read_masks(infos, terminated | truncated)
        life_lost = None if self._lives is None else self._read_lives(self._lives, infos)
        next_observation = self._layout.join(leaves) if self._layout.nested else leaves[0]
        step = _new_tuple(Step, (
            self.observation, action, reward, next_observation, terminated, truncated,
            self.mask, next_mask, life_lost, infos, bool(ends),
        ))  # fmt: skip

        self.frames += count
        ledger.ticks += 1
        ledger.returns += reward
        if ledger.logs_actions:
            ledger.action_log += action.tobytes()
        elif ledger.action_log:  # a checkpoint's, from before the environment saved itself
            ledger.action_log.clear()
        if self._copies.misfits:
            self._report_misfits()
        self._leaves, self.observation, self.mask = leaves, next_observation, next_mask
        if ends:
            self._end_episodes(ends, infos)
        for observer in self.observers:
            observer(step)
        return step

    def take_episodes(self) -> list[dict[str, Any]]:
        """Return a row for each episode that has ended since the last call."""
        rows, self._ledger.rows = self._ledger.rows, []
        return rows

    def state_dict(self) -> State:
        saved = self._call("save", dict.fromkeys(range(self.num_envs), ()))
        return {
            "seed": self._seed,
            "ledger": self._ledger.state_dict(),
            "observation": [leaf.tolist() if leaf.dtype.kind == "U" else leaf for leaf in self._leaves],
            "mask": self.mask,
            "lives": None if self._lives is None else list(self._lives),
            "copies": [saved[copy] for copy in range(self.num_envs)],
            "fingerprints": self._fingerprints(),
            "exact_resume": self.exact_resume,
        }

    def load_state_dict(self, state: State) -> None:
        """Put every copy back. One that cannot be starts a new episode, and is marked in `restarted`.

        `exact_resume` stays true only if nothing differs, and nothing is beyond checking.
        """
        if len(state["copies"]) != self.num_envs:
            raise InputError(f"env.num_envs is {self.num_envs}, but the run was saved with {len(state['copies'])}")
        self._seed, unstepped = state["seed"], self.frames == 0
        self._ledger.load_state_dict(state["ledger"])
        self.frames = self._ledger.ticks * self.num_envs
        self._leaves = [
            np.array(leaf, dtype) for leaf, (_, dtype) in zip(state["observation"], self._layout.formats, strict=True)
        ]
        self.observation = self._layout.join(self._leaves)
        self.mask = None if state["mask"] is None else np.array(state["mask"])
        self._lives = None if state["lives"] is None else list(state["lives"])
        steps = self.episode_steps.tolist()
        arguments = {
            copy: (saved, steps[copy], self._ledger.actions(copy), unstepped)
            for copy, saved in enumerate(state["copies"])
        }
        with preserved_global_random():
            reached = self._call("restore", arguments)
        lost = [copy for copy in range(self.num_envs) if not self._is_back(copy, reached[copy])]
        self.restarted = np.isin(np.arange(self.num_envs), lost)
        doubts = describe_differences(state.get("fingerprints"), self._fingerprints())
        self.exact_resume = state["exact_resume"] and not lost and not doubts
        if lost or doubts:
            restarts = f"{len(lost)} of its {self.num_envs} copies came out differently, and start a new episode"
            logger.warning(
                "%s may not be as it was, so this resume is not exact: %s. For an exact one, the environment and its "
                "wrappers need state_dict and load_state_dict methods that cover all that outlives an episode.",
                *(self._label, "; ".join([restarts, *doubts] if lost else doubts)),
            )
        if lost:
            self._adopt(self._reset(lost))

    def close(self) -> None:
        self._copies.close()

    def _begin(self, config: EnvConfig) -> None:
        self.observation_space, self.action_space = self._copies.observation_space, self._copies.action_space
        if not isinstance(self.action_space, LEAF_SPACES):
            raise InputError(
                f"{self._label} has the action space {self.action_space}; "
                "use Discrete, Box, MultiDiscrete or MultiBinary, by a wrapper in env.wrappers if need be"
            )
        self._layout = Layout(self.observation_space, self.num_envs)
        self._float_leaves = [index for index, (_, dtype) in enumerate(self._layout.formats) if dtype.kind == "f"]
        self._action_dtype = np.dtype(self.action_space.dtype)
        self._action_shape = (self.num_envs, *(self.action_space.shape or ()))
        self._float_actions = self._action_dtype.kind == "f"
        traits: Traits = self._call("traits", {0: ()})[0]
        self.raw_shapes = traits.raw_shapes
        self._ledger = Ledger(self.action_space, self.num_envs, config.info_metrics, not traits.saves_itself)
        self._masks = MaskReader(self.action_space)
        self._leaves = self._layout.empty()

        sights = self._reset(list(range(self.num_envs)))
        info = sights[0][1]
        masked = self._masks.width > 0 and any(MASK_KEY in info for _, info in sights.values())
        self.mask = np.ones((self.num_envs, self._masks.width), bool) if masked else None
        self._may_find_mask = self._masks.width > 0 and not masked
        self._lives = [0] * self.num_envs if isinstance(info.get("lives"), int | np.integer) else None
        self._adopt(sights)
        self._report_misfits()

    def _end_episodes(self, ends: list[tuple[int, bool, bool]], infos: list[dict[str, Any]]) -> None:
        for copy, terminated, _ in ends:
            self._ledger.end(copy, terminated, infos[copy])
        if self._may_find_mask and MASK_KEY in infos[ends[0][0]]:
            self._may_find_mask = False
            logger.warning("%s gives an action_mask from step but none from reset, so it is ignored", self._label)
        self._adopt(self._reset([copy for copy, _, _ in ends]))

    def _reset(self, copies: list[int]) -> dict[int, Sight]:
        choose = self._episode_seed or (lambda copy, episode: derive_seed(self._seed, "episode", copy, episode))
        independent = self._episode_seed is not None
        arguments = {copy: (choose(copy, self._ledger.episodes[copy]), independent) for copy in copies}
        self._ledger.begin(copies)
        return self._call("reset", arguments)

    def _adopt(self, sights: dict[int, Sight]) -> None:
        """Show the first observations of new episodes, in new arrays: the old ones have been handed out."""
        self._leaves = [array.copy() for array in self._leaves]
        self.observation = self._layout.join(self._leaves)
        self.mask = None if self.mask is None else self.mask.copy()
        for copy, (leaves, info) in sights.items():
            for index, leaf in enumerate(leaves):
                self._leaves[index][copy] = leaf
                if index in self._float_leaves and 0 in np.isfinite(leaf).tobytes():
                    raise NotFiniteError(
                        f"The {self._layout.fields[index]} is not finite at frame {self.frames} "
                        f"({self._label}, copy {copy}, on reset)"
                    )
            if self.mask is not None:
                self.mask[copy] = self._read_mask(copy, info, False, self.frames)
            if self._lives is not None:
                self._lives[copy] = int(info.get("lives", 0))

    def _is_back(self, copy: int, reached: tuple[list[np.ndarray], float] | bool) -> bool:
        if isinstance(reached, bool):
            return reached
        leaves, total = reached
        same = all(np.array_equal(leaf, saved[copy]) for leaf, saved in zip(leaves, self._leaves, strict=True))
        return same and total == self._ledger.returns[copy]

    def _fingerprints(self) -> list[Fingerprint]:
        found = self._call("fingerprint", {copy: (count == 1,) for copy, count in enumerate(self._ledger.episodes)})
        return [found[copy] for copy in range(self.num_envs)]

    def _report_misfits(self) -> None:
        for field, message in self._copies.misfits.items():
            if (self._label, field) not in self._known_misfits:
                logger.warning("%s: %s", self._label, message)
                for known in (self._known_misfits, _reported_misfits):
                    known.add((self._label, field))
        self._copies.misfits.clear()

    def _call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        try:
            return self._copies.call(method, arguments)
        except CopyError as error:
            raise self._fault(error.copy, error.problem, self.frames, f", on {method}") from error

    def _read_boxed_rewards(self, rewards: list[Any]) -> np.ndarray:
        """Environments with Box actions often give their reward as an array of one number."""
        unboxed = np.empty(self.num_envs)
        for copy, reward in enumerate(rewards):
            try:
                unboxed[copy] = np.asarray(reward, np.float64).item()
            except (TypeError, ValueError):
                raise self._fault(copy, f"gave the reward {reward!r}, not a number", self.frames + copy + 1) from None
        return unboxed

    def _read_masks(self, infos: list[dict[str, Any]], final: np.ndarray) -> np.ndarray:
        frame = self.frames + 1
        return np.array([self._read_mask(copy, info, final[copy], frame + copy) for copy, info in enumerate(infos)])

    def _read_mask(self, copy: int, info: dict[str, Any], final: bool, frame: int) -> np.ndarray:
        try:
            return self._masks.read(info, final)
        except ValueError as error:
            raise self._fault(copy, f"gave an action_mask that {error}", frame) from None

    def _read_lives(self, before: list[int], infos: list[dict[str, Any]]) -> np.ndarray:
        self._lives = [int(info.get("lives", lives)) for info, lives in zip(infos, before, strict=True)]
        return np.less(self._lives, before)

    def _refuse_not_finite(self, field: str, values: np.ndarray) -> None:
        for copy, row in enumerate(values.reshape(self.num_envs, -1)):
            for value in row[~np.isfinite(row)]:
                raise NotFiniteError(
                    f"The {field} is {'NaN' if np.isnan(value) else 'infinite'} at frame {self.frames + copy + 1} "
                    f"({self._label}, copy {copy}, step {self.episode_steps[copy] + 1} of its episode)"
                )

    def _fault(self, copy: int, problem: str, frame: int, when: str = "") -> EnvError:
        return EnvError(f"At frame {frame}{when}, {self._label} (copy {copy}) {problem}")


_new_tuple = tuple.__new__  # a NamedTuple's own constructor is a Python function, and takes twice as long
