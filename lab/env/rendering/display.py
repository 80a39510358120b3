"""Finding out what can be drawn here, and making environments that draw."""

import contextlib
import gc
import logging
import sys
import traceback
import warnings

import gymnasium as gym
import numpy as np

from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.tasks.registry import find_spec
from lab.env.wrappers.frames import draw_off_screen, has_display
from lab.util.errors import InputError

logger = logging.getLogger(__name__)


def open_window(config: EnvConfig) -> gym.Env:
    """Make an environment that shows itself, or a plain one where there is no display."""
    if has_display():
        return _open_drawing(config, "human")
    logger.warning("There is no display, so %s is not shown. `enjoy` writes a video instead.", config.label)
    return make_env(config)


def open_camera(config: EnvConfig) -> gym.Env:
    """Make an environment whose `render()` gives pictures, or raise InputError saying why it cannot."""
    draw_off_screen()
    return _open_drawing(config, "rgb_array")


def _open_drawing(config: EnvConfig, mode: str) -> gym.Env:
    # A half-made renderer fails again when it is collected, which would bury the message under a traceback.
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        try:
            return _draw_once(config, mode)
        except Exception as error:
            cause = str(error).rstrip(".") or type(error).__name__
            trace = traceback.format_exc()  # as text: chaining the error would keep the renderer alive
        gc.collect()
    finally:
        sys.unraisablehook = hook
    refusal = InputError(f"{config.label} cannot be drawn here: {cause}. {_advice(config, mode)}")
    refusal.add_note(trace)
    raise refusal


def _draw_once(config: EnvConfig, mode: str) -> gym.Env:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of modes that are not declared; what counts is whether it draws
        env = make_env(config, mode)
    try:
        env.reset(seed=0)
        picture = env.render()
        if mode == "rgb_array" and not (isinstance(picture, np.ndarray) and picture.ndim in (2, 3)):
            raise TypeError(f"render() gave {type(picture).__name__}, not a picture")
    except Exception:
        with contextlib.suppress(Exception):
            env.close()
        raise
    return env


def _advice(config: EnvConfig, mode: str) -> str:
    if "mujoco" in str(find_spec(config.name).entry_point).lower():
        return "Without a display, MuJoCo needs EGL (Debian: libegl1) or, with MUJOCO_GL=osmesa, OSMesa (libosmesa6)."
    return f"It should accept render_mode={mode!r} and implement render()."
