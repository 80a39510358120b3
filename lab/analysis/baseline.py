"""A random policy's return in an environment, measured once and kept in the user's cache."""

import hashlib
import json
import logging
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium as gym
from filelock import FileLock

from lab.analysis.random_play import PATIENCE, file_stamp, play_apart, play_here
from lab.env.config import EnvConfig
from lab.util import files
from lab.util.errors import DamagedFileError
from lab.util.paths import cache_folder

logger = logging.getLogger(__name__)

FORMAT = 1  # part of the key, so that versions of the lab never read each other's entries
STOCK_MODULES = ("gymnasium.", "ale_py.")
STOCK_PACKAGES = ("gymnasium", "ale-py", "mujoco", "box2d")
LEARNER_KEYS = {"max_frame", "num_envs", "normalize_obs", "clip_obs", "normalize_reward", "clip_reward", "reward_scale"}


def random_baseline(config: EnvConfig) -> float | None:
    """Return the mean return of random actions, or None if the environment fails or ends no episode in time."""
    try:
        return _baseline(config)
    except Exception as error:  # whatever a user's environment raises, training may still work
        logger.warning("No random baseline for %s (%s); strengths are measured from 0", config.name, error)
        return None


def _baseline(config: EnvConfig) -> float | None:
    settings = config.model_dump(mode="json", exclude=LEARNER_KEYS)
    modules = _users_modules(config)
    if modules is None:
        return play_here(config)  # nothing on disk would show that it had been edited
    key = json.dumps([FORMAT, settings, modules, _versions(), str(Path.cwd()) if modules else None], sort_keys=True)
    path = cache_folder() / "baselines" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock"), timeout=2 * PATIENCE):
        entry = _valid_entry(path)
        if entry is None:
            mean, sources = play_apart(config) if modules else (play_here(config), {})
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


def _users_modules(config: EnvConfig) -> list[str] | None:
    """Return the files of the modules that the config names, or None if some part lives only in this process."""
    dumped = config.model_dump(mode="json")
    wrappers = [wrapper if isinstance(wrapper, str) else wrapper["name"] for wrapper in dumped["wrappers"]]
    paths = [path for path in (dumped["name"], *wrappers) if ":" in path and not path.startswith(STOCK_MODULES)]
    registered = gym.registry.get(dumped["name"])
    if registered and not str(registered.entry_point).startswith(STOCK_MODULES):
        return None
    if any("<locals>" in path or path.startswith("__main__:") for path in paths):
        return None
    return [str(getattr(sys.modules.get(path.partition(":")[0]), "__file__", None)) for path in paths]


def _versions() -> dict[str, str]:
    return {name: found.version for name in STOCK_PACKAGES for found in metadata.distributions(name=name)}
