"""Episodes as an executor's tasks. Each follows from its own arguments, so no result depends on the workers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from lab.agent.actions import Actions, DiscreteActions
from lab.env.actors import Actor
from lab.env.collector import Step
from lab.env.config import EnvConfig, WrapperConfig
from lab.env.evaluation import run_episodes
from lab.experience.episode import Episode
from lab.runtime.executors.base import Executor, Link, Task
from lab.util.errors import LabError
from lab.util.machine import limit_threads, preserved_threads
from lab.util.seeding import derive_seed
from lab.world_model.config import RolloutsConfig
from lab.world_model.policy import WorldModelPolicy

TASKS_AHEAD = 64  # bounds the results that wait in memory for a slow one before them
_STOPPED = "it was asked to stop"

Arguments = dict[str, Any]

_recorded: dict[str, WorldModelPolicy] = {}  # this process's last policy, by all that its recording depends on


def in_order(
    executor: Executor, function: Callable[[Arguments, Link], Any], inputs: Iterable[Arguments]
) -> Iterator[Any]:
    """Run `function` on each input, and yield the results in order, while the workers run ahead."""
    tasks = (Task(function, arguments) for arguments in inputs)
    waiting: list[Task] = []
    results: dict[Task, Any] = {}

    def top_up() -> None:
        for task in islice(tasks, TASKS_AHEAD - len(waiting)):
            executor.submit(task)
            waiting.append(task)

    top_up()
    for finished in executor.run():
        if finished.error == _STOPPED:  # a SIGTERM to the whole job: it is for the session to stop, having saved
            executor.submit(finished.task)
            continue
        if finished.error is not None:
            raise LabError(f"an episode failed: {finished.error}")
        results[finished.task] = finished.result
        while waiting and waiting[0] in results:
            yield results.pop(waiting.pop(0))
        top_up()


def score(arguments: Arguments, link: Link) -> dict[str, Any]:
    """Play an episode of `env` with `model` and `seed`, and return its row."""
    return _play(arguments, _policy(arguments), link, [])


def roll_out(arguments: Arguments, link: Link) -> Episode:
    """Return a whole episode of `env` with `seed`: random, or mostly the controller's if there is a `model`."""
    policy = _policy(arguments) if arguments["model"] else None
    actor = ExploringActor(arguments["actions"], arguments["rollouts"], policy, arguments["seed"])
    steps: list[Step] = []
    _play(arguments, actor, link, [steps.append])
    return Episode(
        np.concatenate([*(step.observation for step in steps), steps[-1].next_observation]),
        np.concatenate([step.action for step in steps]),
        np.concatenate([step.reward for step in steps]),
        bool(steps[-1].terminated[0]),
        bool(steps[-1].truncated[0]),
    )


def shortened(env: EnvConfig, max_t: int | None, patience: int | None = None) -> EnvConfig:
    """Return the environment as a task plays it: in the task's own process, and perhaps cut short."""
    extra = [WrapperConfig(name=NoRewardLimit, kwargs={"patience": patience})] if patience else []
    changes = {"max_t": max_t or env.max_t, "wrappers": [*env.wrappers, *extra], "vector": "in_process"}
    return env.model_copy(update=changes)


class NoRewardLimit(gym.Wrapper):
    """Truncates an episode that has gone `patience` frames without a positive reward."""

    def __init__(self, env: gym.Env, patience: int) -> None:
        super().__init__(env)
        self._patience, self._idle = patience, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._idle = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._idle = 0 if np.asarray(reward).item() > 0 else self._idle + 1
        return observation, reward, terminated, truncated or self._idle >= self._patience, info


class ExploringActor:
    """Plays one episode, and decides every `hold` frames whether to act at random, and how."""

    def __init__(self, actions: Actions, config: RolloutsConfig, policy: WorldModelPolicy | None, seed: int) -> None:
        self._actions, self._config, self._policy = actions, config, policy
        self._rng = np.random.default_rng(derive_seed(seed, "exploring"))
        self._frames = 0

    def act_batch(self, observation: np.ndarray, mask: np.ndarray | None, starts: np.ndarray) -> np.ndarray:
        if self._frames % self._config.hold == 0:
            self._uniform = self._rng.random((1, self._actions.outputs))
            self._explores = self._rng.random() < self._config.explore
        self._frames += 1
        if self._policy is None:
            return self._random_action(mask)
        action = self._policy.act_batch(observation, mask, starts)
        if self._explores:
            self._policy.overrule(action := self._random_action(mask))
        return action

    def _random_action(self, mask: np.ndarray | None) -> np.ndarray:
        actions = self._actions
        if isinstance(actions, DiscreteActions):
            return actions.to_env(actions.best(self._uniform, mask))
        bounds = self._config.action_range
        low, high = actions.from_env(np.array(bounds).T) if bounds else (-1, 1)
        return actions.to_env(low + (high - low) * self._uniform)


def _policy(arguments: Arguments) -> WorldModelPolicy:
    """Return the policy of `model`. A recording costs as much as many episodes, so the last one takes its weights."""
    model, replays = arguments["model"], arguments["replays"]
    shapes = [array.shape for array in (*model["vision"].values(), model["controller"])]
    key = repr((replays, shapes, model["observation_space"], model["action_space"]))
    if key not in _recorded:
        _recorded.clear()
        _recorded[key] = WorldModelPolicy(model)
        if replays:
            _recorded[key].use_engine()
    _recorded[key].module.load(model)
    return _recorded[key]


def _play(arguments: Arguments, actor: Actor, link: Link, observers: list[Callable[[Step], None]]) -> dict[str, Any]:
    def check_stop() -> None:
        if link.stop_requested():
            raise LabError(_STOPPED)

    # oneDNN's convolutions take twice as long as torch's own on a single frame.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), ExitStack() as stack:
        if torch.get_num_threads() > 1:  # a worker has one, and the rounding may depend on it
            stack.enter_context(preserved_threads())
            limit_threads(1)
        return run_episodes(arguments["env"], actor, 1, arguments["seed"], observers, between_steps=check_stop)[0]
