"""A random policy's return in an environment: cached for stock ones, measured in each run for a user's own."""

import hashlib
import json
import logging
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium as gym
from filelock import FileLock

from lab.analysis.random_play import TIMEOUT, WALL_SECONDS, play_in_process, play_in_subprocess
from lab.env.config import EnvConfig
from lab.env.tasks.registry import registered_only_here
from lab.util import files
from lab.util.errors import DamagedFileError
from lab.util.imports import importable_elsewhere
from lab.util.paths import cache_folder

logger = logging.getLogger(__name__)

FORMAT = 2  # part of the key, so that versions of the lab never read each other's entries
STOCK_MODULES = ("gymnasium.", "ale_py.")
STOCK_PACKAGES = ("gymnasium", "ale-py", "mujoco", "box2d")
# These cannot change what a random policy earns. Any other key, also one added later, is part of the cache's key.
IRRELEVANT_KEYS = {
    *("max_frame", "eval_max_t", "num_envs", "vector", "step_timeout", "info_metrics", "normalize_obs", "clip_obs"),
    *("reward_scale", "normalize_reward", "clip_reward", "frame_op", "frame_op_len"),
}

_measured: dict[tuple[Path, str], float | None] = {}  # by run and settings, so that no trial starts a process again


def random_baseline(config: EnvConfig, run: Path | None = None) -> float | None:
    """Return the mean return of random actions, or None if the environment fails or ends no episode in time.

    A user's environment may be edited between runs, so its value is shared only by calls with one `run` folder.
    """
    try:
        vector = "native" if config.vector == "native" else "in_process"
        return _baseline(config.model_copy(update={"vector": vector}), run)
    except Exception as error:  # whatever a user's environment raises, training may still work
        logger.warning("No random baseline for %s (%s); strengths are measured from 0", config.label, error)
        return None


def _baseline(config: EnvConfig, run: Path | None) -> float | None:
    settings = config.model_dump(mode="json", exclude=IRRELEVANT_KEYS)
    if config.vector == "native":  # which is other code than the id's plain form
        settings["vector"] = "native"
    names = [settings["name"], *(wrapper["name"] for wrapper in settings["wrappers"])]
    own = [name for name in names if ":" in name and not name.startswith(STOCK_MODULES)]
    registered = gym.registry.get(settings["name"])
    is_foreign = registered and not str(registered.entry_point).startswith(STOCK_MODULES)
    if is_foreign or registered_only_here(settings["name"]) or not all(map(importable_elsewhere, own)):
        return play_in_process(config, WALL_SECONDS)  # no other process could build it
    if not own:
        return _cached(config, settings)
    if run is None:
        return play_in_subprocess(config)
    if (key := (run, json.dumps(settings, sort_keys=True))) not in _measured:
        _measured[key] = play_in_subprocess(config)
    return _measured[key]


def _cached(config: EnvConfig, settings: dict[str, Any]) -> float | None:
    key = json.dumps([FORMAT, settings, _versions()], sort_keys=True)
    path = cache_folder() / "baselines" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock"), timeout=2 * TIMEOUT):
        with suppress(FileNotFoundError, DamagedFileError, KeyError, TypeError):
            if isinstance(mean := files.read(path)["mean"], float | None):
                return mean
        mean = play_in_process(config, TIMEOUT)  # it only computes, and a busy machine would reach a tighter limit
        files.write(path, {"format": FORMAT, "env": settings, "mean": mean})
    return mean


@cache
def _versions() -> dict[str, str]:
    return {name: found.version for name in STOCK_PACKAGES for found in metadata.distributions(name=name)}
