"""Finding out what can be drawn here, and making environments that draw."""

import contextlib
import logging
import os
import sys
import warnings

import gymnasium as gym
import numpy as np

from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.registry import find_spec
from lab.util.errors import InputError

logger = logging.getLogger(__name__)


def has_display() -> bool:
    return sys.platform in ("darwin", "win32") or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def open_window(config: EnvConfig) -> gym.Env:
    """Make a copy that shows itself, or a plain one where there is no display."""
    if has_display():
        return _open_drawing(config, "human")
    logger.warning("There is no display, so %s is not shown. `enjoy` writes a video instead.", config.label)
    return make_env(config)


def open_camera(config: EnvConfig) -> gym.Env:
    """Make a copy whose `render()` gives pictures, or raise InputError saying why it cannot."""
    if not has_display():
        os.environ.setdefault("MUJOCO_GL", "egl")  # MuJoCo's default needs a window, and this is its only switch
    return _open_drawing(config, "rgb_array")


def _open_drawing(config: EnvConfig, mode: str) -> gym.Env:
    env = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of modes that are not declared; what counts is whether it draws
            env = make_env(config, mode)
        env.reset(seed=0)
        picture = env.render()
        if mode == "rgb_array" and not (isinstance(picture, np.ndarray) and picture.ndim in (2, 3)):
            raise TypeError(f"render() gave {type(picture).__name__}, not a picture")
    except Exception as error:
        if env is not None:
            with contextlib.suppress(Exception):  # a half-made renderer may fail to close too
                env.close()
        raise InputError(f"{config.label} cannot be drawn here: {error}. {_advice(config, mode)}") from error
    return env


def _advice(config: EnvConfig, mode: str) -> str:
    if "mujoco" in str(find_spec(config.name).entry_point).lower():
        return "Without a display, MuJoCo needs EGL (Debian: libegl1) or, with MUJOCO_GL=osmesa, OSMesa (libosmesa6)."
    return f"It should accept render_mode={mode!r} and implement render()."
