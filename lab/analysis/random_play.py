"""Playing an environment at random, within limits.

The limits on episodes and steps make the result the same on every machine. The limits on time are a last resort for
slow environments.
"""

import logging
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from lab.env.actors import RandomActor
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.spaces import space_leaves
from lab.util.seeding import preserved_global_random, seed_everything
from lab.util.workers import Parent, Worker, close_workers

SEED = 0
EPISODES = 100
STEPS, IMAGE_STEPS = 10_000, 2_000
CPU_SECONDS = 3.0  # counted as CPU time, so that a busy machine gets the same result
WALL_SECONDS = 5.0  # for an environment that waits
TIMEOUT = 15.0  # seconds before a process that has not answered is killed


def play_in_process(config: EnvConfig, wall_seconds: float) -> float | None:
    """Return the mean return of random play, or None if no episode ended."""
    returns: list[float] = []
    with preserved_global_random():
        _play(config, returns, wall_seconds)
    return statistics.fmean(returns) if returns else None


def play_in_subprocess(config: EnvConfig) -> float | None:
    """Play in a new process, where a user's code can hang or crash alone."""
    worker = Worker(_serve, config.model_dump(mode="json"), name="its process")
    try:
        returns = worker.receive(TIMEOUT)
    finally:
        close_workers([worker])
    return statistics.fmean(returns) if returns else None


def _play(config: EnvConfig, returns: list[float], wall_seconds: float) -> None:
    seed_everything(SEED)
    collector = Collector(config, SEED, num_envs=1)
    try:
        actor, starts = RandomActor(collector.action_space, SEED), np.zeros(1, dtype=bool)
        sees_images = any(len(leaf.shape or ()) > 1 for leaf in space_leaves(collector.observation_space).values())
        cpu_limit, wall_limit = time.thread_time() + CPU_SECONDS, time.monotonic() + wall_seconds
        for _ in range(IMAGE_STEPS if sees_images else STEPS):
            if collector.step(actor.act_batch(collector.observation, collector.mask, starts)).ended:
                returns += [float(episode["total_reward"]) for episode in collector.take_episodes()]
            if len(returns) >= EPISODES:
                break
            if time.thread_time() > cpu_limit or time.monotonic() > wall_limit:
                # Keeping a power of two, the result seldom depends on just where the clock stopped us.
                del returns[(1 << len(returns).bit_length()) // 2 :]
                break
    finally:
        collector.close()


def _serve(parent: Parent, settings: dict[str, Any]) -> None:
    """Play on a thread, so that a step that never returns still leaves time to answer."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the session's own environment prints the same
    logging.disable(logging.WARNING)  # and has had the same warnings
    returns: list[float] = []
    playing = ThreadPoolExecutor(1).submit(_play, EnvConfig.model_validate(settings), returns, WALL_SECONDS)
    if wait([playing], WALL_SECONDS + 1).done:
        playing.result()  # raises what the environment raised
    parent.send(list(returns))
