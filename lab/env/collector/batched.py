"""The collector of a `gymnasium.vector.VectorEnv`, which it steps whole."""

import logging
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from gymnasium.vector import AutoresetMode

from lab.env.actors import RandomActor
from lab.env.batched.making import has_own_limit, make_batched
from lab.env.batched.stepping import CheckedVectorEnv, Observed, VectorStep
from lab.env.collector.batched_restoring import Restorer
from lab.env.collector.batched_statistics import BatchedStatistics
from lab.env.collector.collector import Collector
from lab.env.config import EnvConfig
from lab.env.errors import EnvError, SubEnvError, hang_message
from lab.env.making import watched_start
from lab.env.spaces.goals import Verdicts, judge_goals
from lab.env.spaces.masks import MASK_KEY
from lab.env.watchdog import Hung, Watchdog
from lab.env.wrappers.layers import layers_of
from lab.experience.episode import Step, StepWithIdleRows
from lab.runtime.state import State
from lab.util.errors import InputError
from lab.util.seeding import derive_seed

logger = logging.getLogger(__name__)


class BatchedCollector(Collector):
    """Steps a `VectorEnv` in any of Gymnasium's three autoreset modes.

    A NEXT_STEP environment resets a sub-environment while the others move on, and cannot be told to wait. `idle` flags
    those whose next action it will ignore. In that step's `idle` they are truncated with no reward, and count as no
    frame and no episode.

    With `episode_seed` it plays in rounds: all are reset with one seed, and only the first episode of each counts.
    """

    _statistics: BatchedStatistics  # type: ignore[assignment]
    _counted: np.ndarray  # the sub-environments whose running episode gets a row

    def _open(self, config: EnvConfig, workers: int, render: Any) -> None:
        if render:
            logger.warning("%s is a VectorEnv, which is not shown while it trains; use `enjoy`", self._label)
        with watched_start(config):
            self._env = make_batched(config, self.num_envs)
        self._timeout, self._watchdog = config.step_timeout, Watchdog(self._label, config.step_timeout)
        self._calls = 0

    def _begin(self, config: EnvConfig) -> None:
        self._take_spaces(self._env.single_observation_space, self._env.single_action_space)
        self._checked, self._restorer = CheckedVectorEnv(self._env, self._label), Restorer(self._env)
        self.may_idle = self._checked.mode is AutoresetMode.NEXT_STEP
        self.raw_shapes = {}
        self._statistics = BatchedStatistics(self.num_envs, config.info_metrics)
        self._everyone, self._rounds = np.ones(self.num_envs, bool), 0
        self._limit = None if has_own_limit(config) else config.max_t
        if self._limit and self._episode_seed is None:
            self._require_partial_resets()
        first = self._reset_all()
        self.mask = self._everyone if self._masks.width and first.infos.mentions(MASK_KEY) else None
        self._show_all(first)

    def step(self, actions: Any) -> Step:
        action, idle, statistics = self._actions(actions), self.idle, self._statistics
        result: VectorStep = self._ask(self._checked.step, action)
        reward, terminated, truncated, reached, _ = result
        if idle is not None:
            reward[idle], terminated[idle], truncated[idle], reached.infos.idle = 0.0, False, False, idle
        self._check_finite(reached, reward)
        live = self._everyone if idle is None else ~idle
        self.frames += int(np.count_nonzero(live))
        statistics.returns += reward
        statistics.lengths += live
        by_itself = terminated | truncated
        if self._limit:
            truncated |= statistics.lengths >= self._limit
        ended = terminated | truncated
        next_mask = self._read_mask(reached, final=ended)
        observation, mask, next_observation = self.observation, self.mask, self._layout.join(reached.leaves)

        self._leaves, self.observation, self.mask, self.idle = reached.leaves, next_observation, next_mask, None
        if any_ended := bool(ended.any()):
            statistics.log(ended & self._counted, terminated, reached.infos, self.frames)
            statistics.begin(ended)
            if self._episode_seed is not None:
                self._counted = self._counted & ~ended
            if self._counted.any():
                self._start_episodes(ended, by_itself, result, action)
            else:
                truncated |= ~ended
                self._show_all(self._reset_all())
        infos = cast("list[dict[str, Any]]", reached.infos)
        step = Step(
            observation, action, reward, next_observation, terminated, truncated,
            mask, next_mask, None, infos, any_ended,
        )  # fmt: skip
        if idle is not None:
            step = StepWithIdleRows(*step._replace(truncated=truncated | idle, ended=True))
            step._idle = idle
        self._report_misfits(self._checked.audit.misfits)
        for observer in self.observers:
            observer(step)
        return step

    def judge_goals(self, achieved: np.ndarray, desired: np.ndarray) -> Verdicts:
        return self._ask(judge_goals, layers_of(self._env), achieved, desired)

    def state_dict(self) -> State:
        return {
            "seed": self._seed,
            "frames": self.frames,
            "statistics": self._statistics.state_dict(),
            "observation": self._saved_leaves(),
            "mask": self.mask,
            "idle": self.idle,
            "batched": self._ask(self._restorer.save),
            "exact_resume": self.exact_resume,
        }

    def load_state_dict(self, state: State) -> None:
        self._seed, self.frames, doubts = state["seed"], state["frames"], []
        self._statistics.load_state_dict(state["statistics"])
        if state["batched"] is not None:
            self._load_observation(state)
            self.idle, doubts = state["idle"], self._ask(self._restorer.restore, state["batched"])
        elif self.frames:  # else it stands where it was saved
            doubts = [
                f"{', '.join(self._restorer.unsaved)} cannot be saved, so every sub-environment starts a new episode"
            ]
            self.restarted = self._everyone
            self._show_all(self._reset_all())
        self.exact_resume = state["exact_resume"] and not doubts
        if doubts:
            logger.warning(
                "%s may not be as it was, so this resume is not exact: %s. For an exact one, a VectorEnv and its "
                "wrappers need state_dict and load_state_dict methods that cover all that they keep.",
                *(self._label, "; ".join(doubts)),
            )

    def close(self) -> None:
        self._watchdog.stop()
        self._env.close()

    def _actions(self, actions: Any) -> Any:
        if self._packed is not None:
            return self._pack(self._packed, actions)[0]
        rows = np.array(actions, self._action_dtype).reshape(self._action_shape)
        if self._float_actions and not np.isfinite(rows).all():
            self._require_finite("action", rows)
        return rows

    def _start_episodes(self, ended: np.ndarray, by_itself: np.ndarray, result: VectorStep, action: Any) -> None:
        """Of the sub-environments that `ended`, those that did not do so `by_itself` were stopped by `max_t`."""
        mode, current = self._checked.mode, result.current
        if mode is AutoresetMode.SAME_STEP:
            self._show_some(current, by_itself)
        elif mode is AutoresetMode.NEXT_STEP and by_itself.all():  # no sub-environment's true step is at stake
            self._show_some(self._ask(self._checked.step, action).current, by_itself)
        elif mode is AutoresetMode.NEXT_STEP and by_itself.any():
            self.idle = by_itself
        waiting = ended if mode is AutoresetMode.DISABLED else ended & ~by_itself
        if waiting.any():
            self._show_some(self._ask(self._checked.reset_some, waiting, current), waiting)

    def _reset_all(self) -> Observed:
        seed = (
            self._episode_seed(0, self._rounds) if self._episode_seed else derive_seed(self._seed, "batch", self.frames)
        )
        self._rounds, self._counted, self.idle = self._rounds + 1, self._everyone, None
        self._statistics.begin(self._everyone)
        return self._ask(self._checked.reset, seed)

    def _show_all(self, first: Observed) -> None:
        self._check_finite(first)
        self._leaves, self.observation = first.leaves, self._layout.join(first.leaves)
        self.mask = self._read_mask(first, final=~self._everyone)

    def _show_some(self, first: Observed, flags: np.ndarray) -> None:
        """The others' observations are unchanged in `first`, but their masks may be missing."""
        self._check_finite(first)
        self._leaves, self.observation = first.leaves, self._layout.join(first.leaves)
        if self.mask is not None:
            self.mask = np.where(flags[:, None], self._read_mask(first, final=~flags), self.mask)  # type: ignore[arg-type]

    def _read_mask(self, seen: Observed, final: np.ndarray) -> np.ndarray | None:
        if self.mask is None:
            return None
        try:
            return self._masks.read_batch(seen.infos.column(MASK_KEY), seen.infos, final)
        except SubEnvError as error:
            raise error.at(self.frames, self._label) from None

    def _check_finite(self, seen: Observed, reward: np.ndarray | None = None) -> None:
        if reward is not None and not np.isfinite(reward).all():
            self._require_finite("reward", reward)
        for leaf in self._float_leaves:
            if not np.isfinite(seen.leaves[leaf]).all():
                self._require_finite(self._layout.fields[leaf], seen.leaves[leaf])

    def _require_partial_resets(self) -> None:
        """Try one, so that a time limit which cannot be kept is refused before the run."""
        checked, actor = self._checked, RandomActor(self.action_space, self._seed)
        first = self._ask(checked.reset, self._seed)
        self.mask = self._everyone if self._masks.width and first.infos.mentions(MASK_KEY) else None
        action = actor.act_batch(None, self._read_mask(first, ~self._everyone), self._everyone)
        moved = self._ask(checked.step, action).current
        try:
            self._ask(checked.reset_some, np.arange(self.num_envs) == 0, moved)
        except EnvError as error:
            raise InputError(
                f"env.max_t cannot apply, since it needs sub-environments to be reset one by one: {error}. "
                "Let the environment truncate its own episodes, perhaps by a limit in env.kwargs"
            ) from error

    def _ask(self, method: Callable[..., Any], *arguments: Any) -> Any:
        self._watchdog.call = self._calls = self._calls + 1
        try:
            return method(*arguments)
        except (Exception, SystemExit, Hung) as error:
            problem = str(error) if isinstance(error, EnvError) else f"raised {type(error).__name__}: {error}"
            problem = hang_message(self._timeout or 0) if isinstance(error, Hung) else problem
            raise EnvError(f"At frame {self.frames}, {self._label} {problem}") from error
        finally:
            self._watchdog.call = 0
