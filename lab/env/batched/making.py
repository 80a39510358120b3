"""Making a batched environment, with its wrappers."""

import logging
from typing import Any

from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode, VectorEnv

from lab.env.batched.cartpole import CartPoles
from lab.env.config import EnvConfig
from lab.env.tasks.registry import find_spec
from lab.util.errors import InputError, LabError
from lab.util.imports import import_object

logger = logging.getLogger(__name__)

# Each of these works on one environment at a time.
_REFUSED = (
    *("atari", "action_repeat", "from_pixels", "image_crop", "image_downsize", "grayscale"),
    "terminal_on_life_loss",
)


def make_batched(config: EnvConfig, num_envs: int, render_mode: str | None = None) -> VectorEnv:
    _refuse_settings(config)
    env = _construct(config, num_envs, render_mode)
    try:
        if type(env) is CartPoleVectorEnv:  # wrappers expect its own mode; without them no step goes on resets
            env = CartPoles(env, AutoresetMode.NEXT_STEP if config.wrappers else AutoresetMode.DISABLED)
        for wrapper in config.wrappers:
            env = _wrap(env, wrapper.name, wrapper.kwargs)
        for name in ("single_observation_space", "single_action_space"):
            if getattr(env, name, None) is None:
                raise InputError(f"env.name: {config.label} should set `{name}` to a Gymnasium space in __init__")
        if (found := getattr(env, "num_envs", None)) != num_envs:
            raise InputError(
                f"env.name: {config.label} was made with num_envs={num_envs}, but its `num_envs` is {found}"
            )
    except BaseException:
        env.close()
        raise
    return env


def has_own_limit(config: EnvConfig) -> bool:
    """Tell whether `max_t` goes to the constructor, as Gymnasium gives an id's time limit to its vector form."""
    return find_spec(config.name).max_episode_steps is not None


def autoreset_mode(env: VectorEnv, label: str) -> AutoresetMode:
    stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)  # Gymnasium's default
    try:
        return AutoresetMode(stated)
    except ValueError:
        raise InputError(
            f"env.name: {label} has the autoreset_mode {stated!r} in its metadata; use a gymnasium.vector.AutoresetMode"
        ) from None


def _refuse_settings(config: EnvConfig) -> None:
    refused = [f"env.{key}" for key in _REFUSED if getattr(config, key) != EnvConfig.model_fields[key].default]
    refused += ["env.vector: subprocess"] * (config.vector == "subprocess")
    refused += ["env.kwargs.num_envs (set env.num_envs)"] * ("num_envs" in config.kwargs)
    if refused:
        raise InputError(f"{', '.join(refused)} cannot apply to {config.label} as a VectorEnv, which is stepped whole")


def _construct(config: EnvConfig, num_envs: int, render_mode: str | None) -> VectorEnv:
    spec = find_spec(config.name)
    creator: Any = spec.entry_point if spec.id == "Custom" else spec.vector_entry_point
    if creator is None or spec.additional_wrappers:
        raise InputError(f"env.vector: {config.label} has no vector form of its own; use `auto` in place of `native`")
    kwargs = spec.kwargs | config.kwargs | ({"render_mode": render_mode} if render_mode else {})
    if has_own_limit(config):
        kwargs["max_episode_steps"] = config.max_t or kwargs.get("max_episode_steps") or spec.max_episode_steps
    try:
        env = (load_env_creator(creator) if isinstance(creator, str) else creator)(num_envs=num_envs, **kwargs)
    except LabError:
        raise
    except Exception as error:
        given = f"with num_envs={num_envs}" + (f" and kwargs {config.kwargs}" if config.kwargs else "")
        raise InputError(
            f"env: {config.label} could not be made as a VectorEnv {given}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(env, VectorEnv):
        raise InputError(f"env.vector is native, but {config.label} gave {type(env).__name__}, not a VectorEnv")
    return env


def _wrap(env: VectorEnv, name: Any, kwargs: dict[str, Any]) -> VectorEnv:
    advice = "A VectorEnv takes vector wrappers, such as those in gymnasium.wrappers.vector"
    wrapper: Any = import_object(name)
    try:
        wrapped = wrapper(env, **kwargs)
    except Exception as error:
        raise InputError(f"env.wrappers: {name} failed: {type(error).__name__}: {error}. {advice}") from error
    if not isinstance(wrapped, VectorEnv):
        raise InputError(f"env.wrappers: {name} gave {type(wrapped).__name__}. {advice}")
    return wrapped
