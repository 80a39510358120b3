"""Making one environment, with its wrappers."""

import dataclasses
import inspect
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from lab.env.config import EnvConfig, WrapperConfig
from lab.env.errors import hang_message
from lab.env.tasks.registry import find_spec
from lab.env.watchdog import Hung, Watchdog
from lab.env.wrappers.frames import RepeatAction, SeePixels, draw_off_screen
from lab.env.wrappers.masks import with_masks_in_info
from lab.env.wrappers.preprocessing import preprocess
from lab.util.errors import InputError, LabError
from lab.util.imports import import_object

logger = logging.getLogger(__name__)

LEAST_START_SECONDS = 120.0  # a simulator with quick steps may still be slow to start


class WithoutOptions(gym.Wrapper):
    """For a `reset` that takes no `options`, which Gymnasium's wrappers pass on even when there are none."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)


def make_env(config: EnvConfig, render_mode: str | None = None) -> gym.Env:
    """Make one environment. From the inside out: Atari's frame skip, the time limit, `action_repeat`, `from_pixels`,
    `wrappers`, image preprocessing, masks. A `VectorEnv` is made with `num_envs=1`, and seen as a plain environment.
    """
    if config.from_pixels:
        draw_off_screen()
    with watched_start(config):
        if is_batched(config):
            from lab.env.batched.unbatched import Unbatched

            env: gym.Env = Unbatched(config, render_mode)
            config = config.model_copy(update={"wrappers": []})  # they are around the whole
        else:
            env = _construct(config, "rgb_array" if config.from_pixels else render_mode)
    try:
        env = _taking_options(env)
        if config.atari is not None:
            from lab.env.wrappers.atari import AtariGame

            env = AtariGame(env, config.atari, config.grayscale)
        if limit := time_limit(config):
            env = gym.wrappers.TimeLimit(env, limit)
        if config.action_repeat > 1:
            env = RepeatAction(env, config.action_repeat)
        if config.from_pixels:
            env = SeePixels(env)
            env = gym.wrappers.HumanRendering(env) if render_mode == "human" else env
        for wrapper in config.wrappers:
            env = _taking_options(_wrap(env, wrapper))
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), gym.Space):
                raise InputError(f"env.name: {config.label} should set `{space}` to a Gymnasium space in __init__")
        return with_masks_in_info(preprocess(env, config))
    except BaseException:
        env.close()
        raise


def is_batched(config: EnvConfig) -> bool:
    """Tell whether it is a `gymnasium.vector.VectorEnv`. This imports what the name points to."""
    creator = find_spec(config.name).entry_point
    is_vector_class = isinstance(creator, type) and issubclass(creator, gym.vector.VectorEnv)
    return config.vector == "native" or is_vector_class or creator is None  # an id may have only a vector form


def time_limit(config: EnvConfig) -> int | None:
    """Return the step at which episodes are truncated, if the spec or the registry sets one."""
    return config.max_t or config.kwargs.get("max_episode_steps") or find_spec(config.name).max_episode_steps


def start_timeout(config: EnvConfig) -> float | None:
    return config.step_timeout and max(config.step_timeout, LEAST_START_SECONDS)


@contextmanager
def watched_start(config: EnvConfig) -> Iterator[None]:
    seconds = start_timeout(config)
    watchdog = Watchdog(config.label, seconds)
    watchdog.call = 1
    try:
        yield
    except Hung as error:
        raise InputError(
            f"env: {config.label} could not be made: its constructor {hang_message(seconds or 0)}"
        ) from error
    finally:
        watchdog.call = 0
        watchdog.stop()


def _construct(config: EnvConfig, render_mode: str | None) -> gym.Env:
    spec = find_spec(config.name)
    kwargs = {key: value for key, value in config.kwargs.items() if key != "max_episode_steps"}
    if render_mode is not None:
        kwargs["render_mode"] = render_mode
    if config.atari is not None:
        kwargs |= config.atari.model_dump(include={"repeat_action_probability", "full_action_space"})
        kwargs["frameskip"] = 1  # AtariGame skips, since it needs the last two screens
    try:
        if isinstance(spec.entry_point, str):
            load_env_creator(spec.entry_point)
        _quieten_simulators()
        # The collector keeps the order of calls and checks what comes back, so Gymnasium's guards would only cost time.
        bare = dataclasses.replace(
            spec, kwargs=spec.kwargs | kwargs, max_episode_steps=None, order_enforce=False, disable_env_checker=True
        )
        return gym.make(bare)
    except LabError:
        raise
    except Exception as error:
        cause = str(error).partition(" was raised from the environment creator")[0]
        given = f" with kwargs {config.kwargs}" if config.kwargs else ""
        cause += ". If it makes a VectorEnv, set env.vector: native" * ("'num_envs'" in cause or "VectorEnv" in cause)
        raise InputError(f"env: {config.label} could not be made{given}: {type(error).__name__}: {cause}") from error


def _wrap(env: gym.Env, config: WrapperConfig) -> gym.Env:
    wrapper: Any = import_object(config.name)
    try:
        wrapped = wrapper(env, **config.kwargs)
    except Exception as error:
        raise InputError(f"env.wrappers: {config.name} failed: {type(error).__name__}: {error}") from error
    if not isinstance(wrapped, gym.Env):
        raise InputError(f"env.wrappers: {config.name} gave {type(wrapped).__name__}, not a Gymnasium environment")
    return wrapped


def _taking_options(env: gym.Env) -> gym.Env:
    """A `reset(**kwargs)` hands them on: to the same method of a base class, or to the layer below, which copes."""
    resets = [vars(kind)["reset"] for kind in type(env).__mro__ if inspect.isfunction(vars(kind).get("reset"))]
    for parameters in (inspect.signature(reset).parameters for reset in resets):
        if "options" in parameters:
            break
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            return WithoutOptions(env)
    return env


def _quieten_simulators() -> None:
    """ALE prints a banner in every process; MuJoCo, without a handler, writes MUJOCO_LOG.TXT in the current folder."""
    if ale := sys.modules.get("ale_py"):
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    mujoco = sys.modules.get("mujoco")
    if mujoco is not None and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_log_mujoco_warning)


def _log_mujoco_warning(message: str) -> None:
    # Deprecations are about Gymnasium's own model files, which a user cannot change.
    logger.log(logging.DEBUG if "deprecated" in message else logging.WARNING, "MuJoCo: %s", message)
