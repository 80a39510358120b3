"""Noticing observations that do not lie in their space, and so would be cut or misread."""

import logging
import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lab.env.spaces.leaves import batch_leaves, space_leaves

logger = logging.getLogger(__name__)

MISFITS_LOGGED: set[tuple[str, str]] = set()  # each evaluation has a collector of its own, and need not repeat them
FIRST_CHECKS = 256
CHECK_EVERY = 101  # a prime, so that it falls on every step of an episode in time
_FAR = 3  # widths of a Box; simulators overshoot their stated bounds a little, to no harm


def is_due(count: int) -> bool:
    """Whether to check the observation with this number. A check costs as much as a quick environment's step."""
    return count <= FIRST_CHECKS or count % CHECK_EVERY == 0


class Audit:
    """Puts a message in `misfits` for each part of the observation, the first time that it does not fit."""

    def __init__(self, space: gym.Space) -> None:
        self.misfits: dict[str, str] = {}
        self._space = space
        self._watched = {path: (leaf, _limits(leaf)) for path, leaf in space_leaves(space).items()}

    def check(self, observation: Any) -> None:
        parts = batch_leaves(self._space, observation)
        for path, (space, limits) in list(self._watched.items()):
            if misfit := _misfit(parts[path], space, limits):
                self.misfits[field_name(path)] = f"{field_name(path)} has {misfit}"
                del self._watched[path]


def field_name(path: str) -> str:
    return f"observation/{path}".removesuffix("/")


def log_misfits(misfits: dict[str, str], label: str, logged: set[tuple[str, str]]) -> None:
    """Warn of those that are not yet in `logged`, and empty `misfits`."""
    for field, message in misfits.items():
        if (label, field) not in logged:
            logger.warning("%s: %s", label, message)
            logged.add((label, field))
            MISFITS_LOGGED.add((label, field))
    misfits.clear()


def _limits(space: Any) -> tuple[Any, Any] | None:
    """The least and the greatest value that pass, or None if all of the space's dtype do."""
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    if not isinstance(space, spaces.Box):
        return space.start, space.start + ((space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1)
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    if space.dtype == np.uint8 and (low == 0).all() and (high == 255).all():
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        slack = _FAR * np.where(high > low, high - low, 1)
        return low - slack, high + slack


def _misfit(given: np.ndarray, space: Any, limits: tuple[Any, Any] | None) -> str | None:
    if given.shape != space.shape:  # NumPy refuses it, or else repeats it; a policy may also be given raw pictures
        axes = zip(given.shape[::-1], space.shape[::-1], strict=False)
        if given.size < math.prod(space.shape) and all(length in (1, wanted) for length, wanted in axes):
            return f"the shape {given.shape}, but its space is {space}. Training sees it repeated to fill that shape"
    elif given.dtype.kind in "biuf" and (fault := _fault(given, space, limits)):
        wrong, harm = fault
        return (
            f"the value {given[wrong][0]!s} ({given.dtype}), but its space is {space}, of dtype {space.dtype}. {harm}"
        )
    return None


def _fault(given: np.ndarray, space: Any, limits: tuple[Any, Any] | None) -> tuple[np.ndarray, str] | None:
    """Return flags for the values that are wrong, and what comes of it."""
    if given.dtype != space.dtype and space.dtype.kind != "f":
        with np.errstate(invalid="ignore"):
            cast = given.astype(space.dtype)
        if (wrong := cast != given).any():
            return wrong, f"Training sees {cast[wrong][0]} in its place: give the space a dtype that holds such values"
    if limits is None or not (wrong := (given < limits[0]) | (given > limits[1])).any():
        return None
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return wrong, "Networks see it as none of the choices: correct the space's size or its `start`"
    return wrong, "That is far outside its bounds: correct them, and consider env.normalize_obs"
