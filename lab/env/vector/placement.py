"""Deciding where a collector's copies run."""

import logging
from collections.abc import Callable

import gymnasium as gym

from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.registry import find_spec
from lab.env.rendering.display import open_window
from lab.env.vector.in_process import Copies, Group

logger = logging.getLogger(__name__)

# Stock environments whose steps outweigh a message to a subprocess, and the copies a process needs for that to hold.
_SLOW = {"ale_py.": 1, "gymnasium.envs.box2d.car_racing": 1, "gymnasium.envs.mujoco": 4}


def useful_workers(config: EnvConfig, copies: int | None = None) -> int:
    """Return the most processes that the copies can keep busy. No module of the user's is imported."""
    copies = copies or config.num_envs
    if config.vector == "subprocess":
        return copies
    # A user's code may not survive a move to another process, so `auto` leaves it where it is.
    if config.vector == "in_process" or copies == 1 or not isinstance(config.name, str) or ":" in config.name:
        return 1
    if not all(isinstance(wrapper.name, str) for wrapper in config.wrappers):
        return 1
    entry_point = str(find_spec(config.name).entry_point)
    return max([1, *(copies // least for prefix, least in _SLOW.items() if entry_point.startswith(prefix))])


def open_copies(
    config: EnvConfig, seed: int, copies: int, workers: int, render: bool | Callable[[], gym.Env]
) -> Copies:
    """Make the copies. `render` shows the first in a window, or is a function that makes it."""
    processes = min(workers, useful_workers(config, copies)) if workers > 1 else 1
    if render or (processes == 1 and config.vector != "subprocess"):

        def make(index: int) -> gym.Env:
            if index > 0 or not render:
                return make_env(config)
            return render() if callable(render) else open_window(config)

        return Group(make, range(copies), config.label, config.step_timeout)

    from lab.env.vector.subprocesses import Pool

    logger.debug("%d copies of %s run in %d processes", copies, config.label, processes)
    return Pool(config, seed, copies, processes, take_part=config.vector == "auto")
