"""Environments that are stepped one after another in this process."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from lab.env.errors import EnvError, SubEnvError, hang_message
from lab.env.spaces import Layout
from lab.env.spaces.action_rows import row_reader
from lab.env.spaces.audit import CHECK_EVERY, FIRST_CHECKS, Audit
from lab.env.vector.single import ResumableEnv
from lab.env.watchdog import Hung, Watchdog

# Each environment's reward and info, and (index, terminated, truncated) for those whose episode ended.
StepResults = tuple[list[Any], list[dict[str, Any]], list[tuple[int, bool, bool]]]


class VectorEnv(Protocol):
    """What the collector needs of its environments, wherever they run. None of them resets on its own."""

    observation_space: gym.Space
    action_space: gym.Space
    misfits: dict[str, str]  # what the audit has found; whoever reports it clears it

    def step(self, actions: np.ndarray, out: list[np.ndarray]) -> StepResults:
        """Step every environment, and write the observations' leaves into `out`."""

    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call a method of `ResumableEnv` on the environment at each of the given indices."""

    def close(self) -> None: ...


class InProcessEnvs:
    """Some or all of a collector's environments. Its `step` is the innermost loop of every online run."""

    def __init__(self, make: Callable[[int], gym.Env], indices: range, label: str, timeout: float | None) -> None:
        self._envs: list[gym.Env] = []
        self._watchdog = Watchdog(label, timeout)
        try:
            for index in indices:
                self._envs.append(make(index))
            self._audit = Audit(self._envs[0].observation_space)
            self._resumable = {
                index: ResumableEnv(env, self._audit) for index, env in zip(indices, self._envs, strict=True)
            }
        except BaseException:
            self.close()
            raise
        self.observation_space, self.action_space = self._envs[0].observation_space, self._envs[0].action_space
        self._steps = [(index, each.env.step) for index, each in self._resumable.items()]
        self._layout = Layout(self.observation_space, len(indices))
        self._read_actions = row_reader(self.action_space)
        self._timeout = timeout or 0.0
        self._calls = self._count = 0
        self.misfits = self._audit.misfits

    def step(self, actions: np.ndarray, out: list[np.ndarray]) -> StepResults:
        given = self._read_actions(actions)
        rows: Any = _NestedRows(self._layout, out) if self._layout.nested else out[0]
        rewards, infos, ends = [], [], []
        self._watchdog.call = self._calls = self._calls + 1
        self._count = count = self._count + 1
        audited = count <= FIRST_CHECKS or not count % CHECK_EVERY  # `is_due`, without the call
        try:
            for index, step in self._steps:
                observation, reward, terminated, truncated, info = step(given[index])
                rows[index] = observation
                if audited and not terminated:  # nothing is learnt from what follows the end
                    self._audit.check(observation)
                rewards.append(reward)
                infos.append(info)
                if terminated or truncated:
                    ends.append((index, bool(terminated), bool(truncated)))
                    infos[-1] = dict(info)  # the reset may reuse it
        except (Exception, SystemExit, Hung) as error:
            raise SubEnvError(index, self._describe(error)) from error
        finally:
            self._watchdog.call = 0
        return rewards, infos, ends

    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        results = {}
        try:
            for index, values in arguments.items():
                self._calls += 1
                self._watchdog.call = 0 if method == "restore" else self._calls  # which may redo a long episode
                results[index] = getattr(self._resumable[index], method)(*values)
        except (Exception, SystemExit, Hung) as error:
            raise SubEnvError(index, self._describe(error)) from error
        finally:
            self._watchdog.call = 0
        return results

    def close(self) -> None:
        self._watchdog.stop()
        with ExitStack() as stack:  # closes them all, even if one raises
            while self._envs:
                stack.callback(self._envs.pop().close)

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, Hung):
            return hang_message(self._timeout)
        if isinstance(error, EnvError):
            return str(error)
        if error.__traceback__ is not None and error.__traceback__.tb_next is None:  # raised here, not in its code
            return f"gave a step that does not fit (observation, reward, terminated, truncated, info): {error}"
        return f"raised {type(error).__name__}: {error}"


class _NestedRows:
    """Takes a nested observation as an array takes a row."""

    def __init__(self, layout: Layout, arrays: list[np.ndarray]) -> None:
        self._layout, self._arrays = layout, arrays

    def __setitem__(self, index: int, observation: Any) -> None:
        for array, leaf in zip(self._arrays, self._layout.split(observation), strict=True):
            array[index] = leaf
