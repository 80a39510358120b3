"""Playing whole episodes with a fixed policy."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from lab.env.collector import Collector, Step
from lab.env.config import EnvConfig
from lab.env.display import open_camera
from lab.env.making import time_limit
from lab.env.spaces import Batch
from lab.util.seeding import derive_seed, preserved_global_random, seed_everything

logger = logging.getLogger(__name__)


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
) -> list[dict[str, Any]]:
    """Play whole episodes, and return their rows in order (see `Collector.take_episodes`).

    Episode i has a seed of its own and is given to a copy beforehand: taking the first to end would favour short ones.
    Whatever watches gets a single copy, and so exactly these episodes. `on_frame(picture, episode)` is called after
    each reset and each step. `between_steps` lets the caller attend to signals, and costs no copies. Global random
    generators are left as they were.
    """
    if episodes == 0:
        return []
    copies = 1 if observers or on_frame or window else min(episodes, config.num_envs)
    is_endless = config.atari is None and time_limit(config) is None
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
            rows = _play(collector, actor, episodes)
    longest = math.ceil(config.eval_max_t / config.action_repeat)  # the limit counts steps, and a length frames
    if is_endless and any(row["length"] == longest and not row["terminated"] for row in rows):
        logger.warning(
            "%s has no time limit, so evaluation cut episodes off after %d steps. Set env.max_t or env.eval_max_t.",
            *(config.label, config.eval_max_t),
        )
    return rows


def _play(collector: Collector, actor: Actor, episodes: int) -> list[dict[str, Any]]:
    copies = collector.num_envs
    playing = list(range(copies))  # the episode of each copy; one past the last plays on, unheeded
    rows: dict[int, dict[str, Any]] = {}
    starts = np.ones(copies, bool)
    while len(rows) < episodes:
        step = collector.step(actor.act_batch(collector.observation, collector.mask, starts))
        starts = step.terminated | step.truncated
        for row in collector.take_episodes():
            if (episode := playing[row["copy"]]) < episodes:
                rows[episode] = row
            playing[row["copy"]] += copies
    return [rows[episode] for episode in range(episodes)]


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
