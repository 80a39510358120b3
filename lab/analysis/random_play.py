"""Playing an environment at random, within limits.

The limits on episodes and steps make the result the same on every machine. The limits on time are a last resort for
slow environments.
"""

import logging
import multiprocessing
import os
import statistics
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.random_actor import RandomActor
from lab.env.spaces import space_leaves
from lab.util.errors import LabError
from lab.util.processes import start_process
from lab.util.seeding import preserved_global_random, seed_everything

SEED = 0
EPISODES = 100
STEPS, IMAGE_STEPS = 10_000, 2_000
CPU_SECONDS = 3.0  # counted as CPU time, so that a busy machine gets the same result
WALL_SECONDS = 5.0  # for an environment that waits
PATIENCE = 15.0  # seconds before a process that has not answered is killed

Stamp = list[int] | None


def play_here(config: EnvConfig, may_wait: bool = True) -> float | None:
    """Return the mean return of random play in this process, or None if no episode ended.

    An environment that only computes needs no tight limit on the clock, which a busy machine would reach.
    """
    returns: list[float] = []
    with preserved_global_random():
        _play(config, returns, WALL_SECONDS if may_wait else PATIENCE)
    return statistics.fmean(returns) if returns else None


def play_apart(config: EnvConfig) -> tuple[float | None, dict[str, Stamp]]:
    """Play in a new process, where a user's code can hang or crash alone. Also return the files that it used."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = start_process(_serve, config.model_dump(mode="json"), sender)
    sender.close()
    try:
        if not receiver.poll(PATIENCE):
            raise LabError(f"it gave no answer in {PATIENCE:g} s")
        returns, sources, error = receiver.recv()
    except (EOFError, OSError):  # on Windows, polling a dead pipe raises
        raise LabError("its process died") from None
    finally:
        receiver.close()
        process.kill()
        process.join()
    if error:
        raise LabError(error)
    return statistics.fmean(returns) if returns else None, sources


def file_stamp(path: str) -> Stamp:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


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


def _serve(settings: dict[str, Any], sender: Connection) -> None:
    """Play on a thread, so that a step that never returns still leaves time to answer."""
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)  # the session's own environment prints the same
    logging.disable(logging.WARNING)  # and has had the same warnings
    ours = set(sys.modules)
    opened: set[str] = set()
    returns: list[float] = []
    errors: list[str] = []

    def note_file(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            opened.add(os.fsdecode(arguments[0]))

    sys.addaudithook(note_file)
    threading.excepthook = lambda raised: errors.append(f"{raised.exc_type.__name__}: {raised.exc_value}")
    player = threading.Thread(
        target=_play, args=(EnvConfig.model_validate(settings), returns, WALL_SECONDS), daemon=True
    )
    player.start()
    player.join(WALL_SECONDS + 1)
    imported = {vars(module).get("__file__") for name, module in sys.modules.copy().items() if name not in ours}
    used = {str(Path(path).absolute()) for path in imported | opened if isinstance(path, str)}
    sources = {path: file_stamp(path) for path in used if not path.startswith(("/proc/", "/sys/", "/dev/"))}
    sources = {path: stamp for path, stamp in sources.items() if not path.endswith(".pyc")}
    sender.send((list(returns), sources, "; ".join(errors)))
