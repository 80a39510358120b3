"""From an environment's name to its entry in Gymnasium's registry."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lab.util.errors import InputError
from lab.util.imports import import_module, import_object, require_extra

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

STOCK_MODULES = ("gymnasium.", "ale_py.", "lab.env.", "rl_zoo3.import_envs")  # the last registers its own NoVel ids
_ATARI_ID = re.compile(r"ALE/\w+-v5|\w+NoFrameskip-v[04]", re.IGNORECASE)
_ATARI_ENTRY_POINT = "ale_py.env:AtariEnv"
# The start of an entry point, the module that it needs, and our extra that installs it.
_EXTRAS = (("gymnasium.envs.box2d", "Box2D", "box2d"), ("gymnasium.envs.mujoco", "mujoco", "mujoco"))
# The start of an id, and the module that registers it. Our extra is named after the package.
_SUITES = {"minigrid-": "minigrid", "babyai-": "minigrid", "popgym-": "popgym.envs"}


def canonical_name(name: str) -> str:
    """Spell a known id as the registry does, and leave other names alone. No module of the user's is imported."""
    name = name.strip().removeprefix("ale_py:")
    spec = None if ":" in name else _look_up(name)
    return name if spec is None else spec.id


def atari_settings(name: str) -> dict[str, Any] | None:
    """Return the emulator settings that an Atari id stands for, or None for any other name."""
    spec = None if ":" in name else _look_up(name)
    if spec is not None and spec.entry_point == _ATARI_ENTRY_POINT:
        return {
            key: spec.kwargs[key] for key in ("repeat_action_probability", "full_action_space") if key in spec.kwargs
        }
    if spec is None and _ATARI_ID.fullmatch(name):  # a saved run must still open where ale-py is absent
        return {"repeat_action_probability": 0.0 if name.endswith("4") else 0.25}
    return None


def find_spec(name: str | Callable[..., Any]) -> EnvSpec:
    """Return the registry's entry for an id, or an entry made up for a class. This imports what the name points to."""
    from gymnasium.envs.registration import EnvSpec

    if not isinstance(name, str):
        return EnvSpec("Custom", entry_point=name)
    module, _, env_id = name.rpartition(":")
    if module:
        imported = import_module(module)
        is_path = all(part.isidentifier() or part == "<locals>" for part in env_id.split("."))
        if is_path and (hasattr(imported, env_id.partition(".")[0]) or _look_up(env_id) is None):
            return EnvSpec("Custom", entry_point=import_object(name))
    elif _ATARI_ID.fullmatch(name):
        require_extra("ale_py", "atari")
    elif (suite := _suite(name)) and _match(name) is None:
        package = suite.partition(".")[0]
        require_extra(package, package)
    spec = _look_up(env_id)
    if spec is None:
        raise InputError(_describe_miss(env_id, module))
    for prefix, needed, extra in _EXTRAS:
        if str(spec.entry_point).startswith(prefix):
            require_extra(needed, extra)
    return spec


def is_stock(code: object) -> bool:
    """Tell whether a class, a function or an import path is Gymnasium's, ALE's or the lab's own."""
    return (code if isinstance(code, str) else getattr(code, "__module__", "")).startswith(STOCK_MODULES)


def registered_only_here(name: str) -> bool:
    """Tell whether an id was registered by code that another process would not run, even for a stock class."""
    from gymnasium import registry

    if name not in registry or registry[name].entry_point == _ATARI_ENTRY_POINT:
        return False
    registrar = sys.modules.get(_suite(name) or "gymnasium.envs")  # the registry does not say who added an entry
    return registrar is None or f'"{name}"' not in inspect.getsource(registrar)


def _suite(env_id: str) -> str | None:
    return next((module for start, module in _SUITES.items() if env_id.lower().startswith(start)), None)


def _known() -> dict[str, EnvSpec]:
    from gymnasium import registry

    from lab.env.tasks import bit_flipping, minatar_games, no_velocity

    return no_velocity.SPECS | bit_flipping.SPECS | minatar_games.SPECS | registry


def _look_up(env_id: str) -> EnvSpec | None:
    if (spec := _match(env_id)) is None:
        with contextlib.suppress(ImportError):
            importlib.import_module(_suite(env_id) or "ale_py")  # which registers its environments
        spec = _match(env_id)
    return spec


def _match(env_id: str) -> EnvSpec | None:
    """Match in any letter case; an id without a version means the newest."""
    known = _known()
    if env_id in known:
        return known[env_id]
    wanted = env_id.lower()
    matches = [spec for spec in known.values() if wanted in (spec.id.lower(), _unversioned(spec.id))]
    return max(matches, key=lambda spec: spec.version or 0, default=None)


def _unversioned(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id.lower())


def _describe_miss(env_id: str, module: str) -> str:
    names = {name.lower(): name for name in _known()}
    guess = ""
    if newest := _match(_unversioned(env_id)):
        guess = f"Did you mean {newest.id!r}? "
    elif nearest := difflib.get_close_matches(env_id.lower(), names, n=1):
        guess = f"Did you mean {names[nearest[0]]!r}? "
    if module:
        advice = f"Importing {module!r} does not register it: name a module that does, or its class as module:Class."
    else:
        advice = f"If importing a module registers it, name it as module:{env_id}; name a class as module:Class."
    return f"env.name: there is no environment {env_id!r}. {guess}{advice}"
