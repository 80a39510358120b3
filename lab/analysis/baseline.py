"""A random policy's return in an environment, measured once and kept in the user's cache."""

import hashlib
import json
import logging
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium as gym
from filelock import FileLock

from lab.analysis.random_play import PATIENCE, file_stamp, play_apart, play_here
from lab.env.config import EnvConfig
from lab.util import files
from lab.util.errors import DamagedFileError
from lab.util.imports import import_module
from lab.util.paths import cache_folder

logger = logging.getLogger(__name__)

FORMAT = 1  # part of the key, so that versions of the lab never read each other's entries
STOCK_MODULES = ("gymnasium.", "ale_py.")
STOCK_PACKAGES = ("gymnasium", "ale-py", "mujoco", "box2d")
# These cannot change what a random policy earns. Any other key, also one added later, is part of the cache's key.
IRRELEVANT_KEYS = {
    *("max_frame", "eval_max_t", "num_envs", "vector", "step_timeout", "info_metrics", "normalize_obs", "clip_obs"),
    *("reward_scale", "normalize_reward", "clip_reward", "frame_op", "frame_op_len"),
}


def random_baseline(config: EnvConfig) -> float | None:
    """Return the mean return of random actions, or None if the environment fails or ends no episode in time."""
    try:
        return _baseline(config)
    except Exception as error:  # whatever a user's environment raises, training may still work
        logger.warning("No random baseline for %s (%s); strengths are measured from 0", config.label, error)
        return None


def _baseline(config: EnvConfig) -> float | None:
    config = config.model_copy(update={"vector": "in_process"})
    settings = config.model_dump(mode="json", exclude=IRRELEVANT_KEYS)
    modules = _users_modules(settings)
    if modules is None:
        return play_here(config)  # nothing on disk would show that it had been edited
    key = json.dumps([FORMAT, settings, modules, _versions(), str(Path.cwd()) if modules else None], sort_keys=True)
    path = cache_folder() / "baselines" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock"), timeout=2 * PATIENCE):
        entry = _valid_entry(path)
        if entry is None:
            mean, sources = play_apart(config) if modules else (play_here(config, may_wait=False), {})
            entry = {"format": FORMAT, "env": settings, "mean": mean, "sources": sources}
            files.write(path, entry)
    return entry["mean"]


def _valid_entry(path: Path) -> dict[str, Any] | None:
    """Return a cached measurement, unless a file that it came from has changed."""
    try:
        entry = files.read(path)
        unchanged = all(file_stamp(source) == stamp for source, stamp in entry["sources"].items())
        return entry if unchanged and isinstance(entry["mean"], float | None) else None
    except (FileNotFoundError, DamagedFileError, KeyError, TypeError):
        return None


def _users_modules(settings: dict[str, Any]) -> list[str] | None:
    """Return the files of the modules that the settings name, or None if some part lives only in this process."""
    names = [settings["name"], *(wrapper["name"] for wrapper in settings["wrappers"])]
    paths = [name for name in names if ":" in name and not name.startswith(STOCK_MODULES)]
    registered = gym.registry.get(settings["name"])
    if registered and not str(registered.entry_point).startswith(STOCK_MODULES):
        return None
    if any("<locals>" in path or path.startswith("__main__:") for path in paths):
        return None
    files_of = [getattr(import_module(path.partition(":")[0]), "__file__", None) for path in paths]
    return None if None in files_of else list(map(str, files_of))


@cache
def _versions() -> dict[str, str]:
    return {name: found.version for name in STOCK_PACKAGES for found in metadata.distributions(name=name)}
