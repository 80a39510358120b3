"""The `env` block: the id, the wrappers and the normaliser."""

from collections.abc import Callable
from typing import Any

from lab.spec.upgrade.context import Context
from lab.spec.upgrade.env import upgrade_env_name
from lab.spec.zoo.entry import Block, Entry
from lab.spec.zoo.keywords import REQUIRED, Keywords
from lab.util.errors import InputError


def upgrade_env(entry: Entry, env_id: str, images: bool) -> Block:
    name = upgrade_env_name(env_id, Context(notices=entry.notices))
    env = {"name": name, "max_frame": entry.frames, "num_envs": entry.num_envs}
    env |= _wrappers(entry)
    env |= _normaliser(entry)
    frames = entry.get("frame_stack")
    env |= (
        {"frame_op": None} if frames is None else {"frame_op": "stack" if images else "concat", "frame_op_len": frames}
    )
    if kwargs := entry.inner("env_kwargs").rest():
        env["kwargs"] = kwargs
    if keys := entry.inner("monitor_kwargs").get("info_keywords"):
        env["info_metrics"] = keys
    return env


def _normaliser(entry: Entry) -> Block:
    if not isinstance(entry.get("normalize"), str | dict):
        on = entry.flag("normalize", False)
        return {"normalize_obs": on, "normalize_reward": on}
    given = entry.inner("normalize")
    env: Block = {"normalize_obs": given.flag("norm_obs", True), "normalize_reward": given.flag("norm_reward", True)}
    limits = {"clip_obs": env["normalize_obs"], "clip_reward": env["normalize_reward"]}
    return env | {key: limit for key, on in limits.items() if (limit := given.number(key, 10.0)) and on}


def _atari(given: Keywords) -> Block:
    emulator = {"noop_max": given.get("noop_max", 30), "frameskip": given.get("frame_skip", 4)}
    emulator["fire_on_life_loss"] = lives = given.flag("terminal_on_life_loss", True)
    if sticky := given.get("action_repeat_probability"):
        emulator["repeat_action_probability"] = sticky
    return {
        "atari": emulator,
        "image_downsize": [given.get("screen_size", 84)] * 2,
        "grayscale": True,
        "terminal_on_life_loss": lives,
        "reward_scale": "sign" if given.flag("clip_reward", True) else None,
        "clip_reward": None,
    }


def _resize(given: Keywords) -> Block:
    return {"image_downsize": given.get("shape", REQUIRED)}


def _grayscale(given: Keywords) -> Block:
    given.get("keep_dim")  # the network gets its channel either way
    return {"grayscale": True}


# The wrappers that are keys here, each with its place in the order in which the lab applies them.
_OTHERS_PLACE = 2
_BUILT_IN: dict[str, tuple[int, Callable[[Keywords], Block]]] = {
    "AtariWrapper": (0, _atari),
    "FrameSkip": (1, lambda given: {"action_repeat": given.get("skip", 4)}),
    "ResizeObservation": (3, _resize),
    "YAMLCompatResizeObservation": (3, _resize),
    "GrayscaleObservation": (3, _grayscale),
}


def _wrappers(entry: Entry) -> Block:
    listed = entry.get("env_wrapper") or []
    env: Block = {"grayscale": False}
    reached = 0
    for wrapper in listed if isinstance(listed, list) else [listed]:
        module, name, given = _wrapper(entry, wrapper)
        known = name in _BUILT_IN and module.startswith(("stable_baselines3.", "rl_zoo3.", "gymnasium."))
        place, upgrade = _BUILT_IN[name] if known else (_OTHERS_PLACE, None)
        if place < reached:
            raise InputError(
                f"env_wrapper: {name} comes too late. The lab applies AtariWrapper, then FrameSkip, then any others, "
                "and last resizes and turns grey"
            )
        reached = place
        if upgrade is None:
            module = "gymnasium.wrappers" if module.startswith("gymnasium.wrappers.") else module  # they have moved
            env.setdefault("wrappers", []).append({"name": f"{module}:{name}", "kwargs": given.rest()})
        else:
            env |= upgrade(given)
        if unread := given.unread():
            raise InputError(f"the lab has nothing for {', '.join(unread)}")
    return env


def _wrapper(entry: Entry, wrapper: Any) -> tuple[str, str, Keywords]:
    path, given = next(iter(wrapper.items())) if isinstance(wrapper, dict) and len(wrapper) == 1 else (wrapper, None)
    if not (isinstance(path, str) and "." in path):
        raise entry.error("env_wrapper", "each should be module.Class, or {module.Class: its arguments}")
    module, _, name = path.strip().rpartition(".")
    return module, name, Keywords(given, f"env_wrapper.{name}")
