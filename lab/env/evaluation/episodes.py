"""Playing whole episodes with a fixed policy."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from lab.env.actors import Actor
from lab.env.collector import BatchedCollector, Collector, Step
from lab.env.config import EnvConfig
from lab.env.making import is_batched, time_limit
from lab.env.rendering.display import open_camera
from lab.util.seeding import derive_seed, preserved_global_random, seed_everything

logger = logging.getLogger(__name__)

PROGRESS_SECONDS = 1.0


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

    Episode i has a seed of its own and is assigned to an environment beforehand: taking the first to end would favour
    short ones. With `observers`, `on_frame` or a `window` there is one environment, so they see exactly these episodes.
    `on_frame(picture, episode)` is called after each reset and step, and `between_steps` after each step. `progress` is
    told every second how many episodes have ended. Global random generators are left as they were.
    """
    if episodes == 0:
        return []
    num_envs = 1 if observers or on_frame or window else min(episodes, config.num_envs)
    is_endless = not has_time_limit(config)
    if is_endless:
        config = config.model_copy(update={"max_t": config.eval_max_t})

    def episode_seed(index: int, turn: int) -> int:
        return derive_seed(seed, "evaluation", turn * num_envs + index)

    render = (lambda: _FrameCapture(open_camera(config), on_frame, episodes)) if on_frame else window
    with preserved_global_random():
        seed_everything(derive_seed(seed, "evaluation"))
        kind = BatchedCollector if num_envs > 1 and is_batched(config) else Collector
        with kind(config, seed, num_envs, render=render, episode_seed=episode_seed) as collector:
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
    num_envs = collector.num_envs
    playing = list(range(num_envs))  # the episode of each environment; those past the last are ignored
    starts = np.ones(num_envs, bool)
    ended, reported = 0, time.monotonic()
    while ended < episodes:
        step = collector.step(actor.act_batch(collector.observation, collector.mask, starts))
        starts = step.terminated | step.truncated
        for row in collector.take_episodes():
            if (episode := playing[row["copy"]]) < episodes:
                ended += 1
                yield episode, row
            playing[row["copy"]] += num_envs
        if progress and time.monotonic() - reported >= PROGRESS_SECONDS:
            reported = time.monotonic()
            progress(ended)


class _FrameCapture(gym.Wrapper):
    """Hands over a picture of every state of the first episodes, the last included, which a reset would wipe."""

    def __init__(self, env: gym.Env, on_frame: Callable[[np.ndarray, int], None], episodes: int) -> None:
        super().__init__(env)
        self._on_frame, self._episodes = on_frame, episodes
        self._episode = -1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._episode += 1
        return self._capture(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._capture(self.env.step(action))

    def _capture(self, result: Any) -> Any:
        if self._episode < self._episodes:
            self._on_frame(np.array(self.env.render()), self._episode)
        return result
