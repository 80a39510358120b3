"""Deciding where a collector's environments run."""

import logging
from collections.abc import Callable

import gymnasium as gym

from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.rendering.display import open_window
from lab.env.tasks.registry import find_spec
from lab.env.vector.in_process import InProcessEnvs, VectorEnv

logger = logging.getLogger(__name__)

# Stock environments whose steps outweigh a message to a subprocess, and how many a process needs for that to hold.
_SLOW = {"ale_py.": 1, "gymnasium.envs.box2d.car_racing": 1, "gymnasium.envs.mujoco": 4}


def useful_workers(config: EnvConfig, num_envs: int | None = None) -> int:
    """Return the most processes that the environments can keep busy. No module of the user's is imported."""
    num_envs = num_envs or config.num_envs
    if config.vector == "subprocess":
        return num_envs
    # A user's code may not survive a move to another process, so `auto` leaves it where it is.
    if config.vector == "in_process" or num_envs == 1 or not isinstance(config.name, str) or ":" in config.name:
        return 1
    if not all(isinstance(wrapper.name, str) for wrapper in config.wrappers):
        return 1
    entry_point = str(find_spec(config.name).entry_point)
    return max([1, *(num_envs // least for prefix, least in _SLOW.items() if entry_point.startswith(prefix))])


def open_envs(
    config: EnvConfig, seed: int, num_envs: int, workers: int, render: bool | Callable[[], gym.Env]
) -> VectorEnv:
    """Make the environments. `render` shows the first in a window, or is a function that makes it."""
    processes = min(workers, useful_workers(config, num_envs)) if workers > 1 else 1
    if render or (processes == 1 and config.vector != "subprocess"):

        def make(index: int) -> gym.Env:
            if index > 0 or not render:
                return make_env(config)
            return render() if callable(render) else open_window(config)

        return InProcessEnvs(make, range(num_envs), config.label, config.step_timeout)

    from lab.env.vector.subprocesses import SubprocessEnvs

    logger.debug("%d environments of %s run in %d processes", num_envs, config.label, processes)
    return SubprocessEnvs(config, seed, num_envs, processes, take_part=config.vector == "auto")
