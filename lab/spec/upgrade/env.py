"""The `env` block."""

import re
from typing import Any

from lab.spec.names import find_name, nearest_name
from lab.spec.upgrade.context import Block, Context, drop_nulls, fill, inner_block
from lab.util.errors import InputError

# The keys of the lab's own `env` block. Any other goes to the environment's constructor.
OWN_KEYS = (
    *("name", "max_frame", "max_t", "eval_max_t", "num_envs", "vector", "step_timeout", "kwargs", "wrappers"),
    *("info_metrics", "normalize_obs", "clip_obs", "reward_scale", "normalize_reward", "clip_reward"),
    *("terminal_on_life_loss", "frame_op", "frame_op_len", "image_downsize", "grayscale", "atari"),
    *("action_repeat", "from_pixels", "image_crop"),
)
_RENAMED = {"normalize_state": "normalize_obs", "life_loss_info": "terminal_on_life_loss"}
_DEAD_IN_VERSION_4 = ("max_episode", "max_epi", "max_tick", "max_tick_unit", "save_frequency")  # left from before it
_TYPO_LIKENESS = 0.85

_MUJOCO = (
    *("Ant", "HalfCheetah", "Hopper", "Humanoid", "HumanoidStandup", "InvertedDoublePendulum", "InvertedPendulum"),
    *("Pusher", "Reacher", "Swimmer", "Walker2d"),
)
SUCCESSORS = {
    "Pendulum-v0": "Pendulum-v1",
    "LunarLander-v2": "LunarLander-v3",
    "LunarLanderContinuous-v2": "LunarLanderContinuous-v3",
    "LunarLanderNoVel-v2": "LunarLanderNoVel-v3",
    "LunarLanderContinuousNoVel-v2": "LunarLanderContinuousNoVel-v3",
    "BipedalWalker-v2": "BipedalWalker-v3",
    "BipedalWalkerHardcore-v2": "BipedalWalkerHardcore-v3",
    "Blackjack-v0": "Blackjack-v1",
    "CliffWalking-v0": "CliffWalking-v1",
    "FrozenLake-v0": "FrozenLake-v1",
    "FrozenLake8x8-v0": "FrozenLake8x8-v1",
    "Taxi-v2": "Taxi",
    "Taxi-v3": "Taxi",  # An id without a version means the newest.
    **{f"CarRacing-v{version}": "CarRacing-v3" for version in (0, 1, 2)},
    **{f"{task}-v{version}": f"{task}-v5" for task in _MUJOCO for version in (2, 3)},
}
_NOT_IN_GYMNASIUM = {
    "Roboschool": r"Roboschool\w+-v\d",
    "PyBullet": r"\w+BulletEnv-v\d",
    "Unity": r"Unity\w+-v\d|gridworld|3dball|2DBall|tennis",
    "ViZDoom": r"vizdoom-v0",
    "MuJoCo Playground": r"playground/.+",
}


def upgrade_env(env: Block, context: Context, convolutional: bool) -> None:
    if "name" in env:
        env["name"] = upgrade_env_name(env["name"], context)
    context.drop_dead(env, "env", ["unity", *(_DEAD_IN_VERSION_4 if context.version == 4 else ())])
    drop_nulls(env, ["num_envs", "normalize_obs", "normalize_reward", *_RENAMED])
    for key in list(env):
        parent, _, new_key = upgrade_env_key(key).rpartition(".")
        if parent:
            inner_block(env, parent)[new_key] = env.pop(key)
        elif new_key != key:
            env.setdefault(new_key, env.pop(key))
    if context.version == 4:
        # Version 4 stacks and clips only when asked, also on Atari, and shrinks every image.
        fill(env, {"frame_op": None} if "normalize_reward" in env else {"frame_op": None, "clip_reward": None})
        fill(env, {"image_downsize": [84, 84]} if convolutional else {})
    elif str(env.get("name")).upper().startswith("ALE/"):
        fill(env, {"terminal_on_life_loss": False})
    fill(env, {"normalize_obs": False, "normalize_reward": False})  # whatever the scales


def upgrade_env_key(key: str) -> str:
    """A key's new path within the block. A near miss of one of our keys stays, and so is reported as a typo."""
    if key in _RENAMED:
        return _RENAMED[key]
    return key if nearest_name(key, OWN_KEYS, _TYPO_LIKENESS) else f"kwargs.{key}"


def upgrade_env_name(name: Any, context: Context) -> Any:
    if retired := find_name(name, SUCCESSORS):
        context.notices.append(f"{retired} is retired; using its successor, {SUCCESSORS[retired]}.")
        return SUCCESSORS[retired]
    for family, pattern in _NOT_IN_GYMNASIUM.items():
        if isinstance(name, str) and re.fullmatch(pattern, name, re.IGNORECASE):
            raise InputError(
                f"env.name: {name!r} is a {family} environment, which is not in Gymnasium. "
                "Choose another with --set env.name=ID, or wrap it yourself and name it as module:Class"
            )
    return name
