"""Playing whole episodes with a fixed policy."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from lab.env.collector import Collector, Step
from lab.env.config import EnvConfig
from lab.env.making import time_limit
from lab.env.rendering.display import open_camera
from lab.env.spaces import Batch
from lab.util.seeding import derive_seed, preserved_global_random, seed_everything

logger = logging.getLogger(__name__)

PROGRESS_SECONDS = 1.0


class Actor(Protocol):
    def act_batch(self, observation: Batch, mask: np.ndarray | None, starts: np.ndarray) -> np.ndarray:
        """Return an action for each copy, in the environment's units. `starts` flags those that begin an episode."""


def run_episodes(
    config: EnvConfig,
    actor: Actor,
    episodes: int,
    seed: int,
    observers: Sequence[Callable[[Step], None]] = (),
    on_frame: Callable[[np.ndarray, int], None] | None = None,
    window: bool = False,
    between_steps: Callable[[], None] | None = None,
    progress: Callable[[int], None] | None = None,
) -> list[dict[str, Any]]:
    """Play whole episodes, and return their rows in order (see `Collector.take_episodes`).

    Episode i has a seed of its own and is given to a copy beforehand: taking the first to end would favour short ones.
    Whatever watches gets a single copy, and so exactly these episodes. `on_frame(picture, episode)` is called after
    each reset and each step. `between_steps` lets the caller attend to signals, and costs no copies. `progress`
    is told every second how many episodes have ended. Global random generators are left as they were.
    """
    if episodes == 0:
        return []
    copies = 1 if observers or on_frame or window else min(episodes, config.num_envs)
    is_endless = not has_time_limit(config)
    if is_endless:
        config = config.model_copy(update={"max_t": config.eval_max_t})

    def episode_seed(copy: int, turn: int) -> int:
        return derive_seed(seed, "evaluation", turn * copies + copy)

    render = (lambda: _Filmed(open_camera(config), on_frame, episodes)) if on_frame else window
    with preserved_global_random():
        seed_everything(derive_seed(seed, "evaluation"))
        with Collector(config, seed, copies, render=render, episode_seed=episode_seed) as collector:
            collector.observers.extend(observers)
            if between_steps:
                collector.observers.append(lambda _: between_steps())
            rows, may_warn = {}, is_endless
            for episode, row in _play(collector, actor, episodes, progress):
                rows[episode] = row
                may_warn = may_warn and not _warn_if_cut_off(config, row)
    return [rows[episode] for episode in range(episodes)]


def has_time_limit(config: EnvConfig) -> bool:
    return config.atari is not None or time_limit(config) is not None


def _warn_if_cut_off(config: EnvConfig, row: dict[str, Any]) -> bool:
    longest = math.ceil(config.eval_max_t / config.action_repeat)  # the limit counts steps, and a length frames
    if is_cut_off := row["length"] == longest and not row["terminated"]:
        logger.warning(
            "%s has no time limit, so evaluation cuts episodes off after %d steps. Set env.max_t or env.eval_max_t.",
            *(config.label, config.eval_max_t),
        )
    return is_cut_off


def _play(
    collector: Collector, actor: Actor, episodes: int, progress: Callable[[int], None] | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each episode's number and row as it ends."""
    copies = collector.num_envs
    playing = list(range(copies))  # the episode of each copy; one past the last plays on, unheeded
    starts = np.ones(copies, bool)
    ended, reported = 0, time.monotonic()
    while ended < episodes:
        step = collector.step(actor.act_batch(collector.observation, collector.mask, starts))
        starts = step.terminated | step.truncated
        for row in collector.take_episodes():
            if (episode := playing[row["copy"]]) < episodes:
                ended += 1
                yield episode, row
            playing[row["copy"]] += copies
        if progress and time.monotonic() - reported >= PROGRESS_SECONDS:
            reported = time.monotonic()
            progress(ended)


class _Filmed(gym.Wrapper):
    """Hands over a picture of every state of the first episodes, the last included, which a reset would wipe."""

    def __init__(self, env: gym.Env, on_frame: Callable[[np.ndarray, int], None], episodes: int) -> None:
        super().__init__(env)
        self._on_frame, self._episodes = on_frame, episodes
        self._episode = -1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._episode += 1
        return self._shoot(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._shoot(self.env.step(action))

    def _shoot(self, result: Any) -> Any:
        if self._episode < self._episodes:
            self._on_frame(np.array(self.env.render()), self._episode)
        return result
