"""Checking that an environment was restored exactly, by a checksum of each of its attributes.

A redone episode can look the same and yet go on differently: a generator, a counter or a running mean outlives it.
"""

import dis
import inspect
import logging
import sys
import types
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from typing import Any

import gymnasium as gym
import numpy as np

from lab.util.tracebacks import is_users

# A checksum for each "Class.attribute", or None for one that cannot be looked into.
Fingerprint = dict[str, str | None]

# In these packages an episode follows from its seed and its actions alone, but for the classes below.
_KNOWN_PACKAGES = ("gymnasium", "ale_py", "lab")
_OUTLIVE_EPISODES = (gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward)
_RUN_USERS_CODE = (gym.wrappers.TransformAction, gym.wrappers.TransformObservation, gym.wrappers.TransformReward)
_BOOKKEEPING = (
    *("spec", "render_mode", "_cached_spec", "_saved_kwargs", "_np_random_seed"),
    *("checked_step", "checked_render", "checked_data_reuse", "_previous_data"),  # of the checker that `gym.make` adds
)
_SPACES = ("observation_space", "action_space", "single_observation_space", "single_action_space")
_PLAIN = (bool, int, float, complex, str, type(None), range, PurePath)
_CONSTANT = (type, types.ModuleType, logging.Logger, np.ufunc, property, staticmethod, classmethod)
_ONLY_DRAWS = ("pygame.", "gymnasium.envs.mujoco.mujoco_rendering")  # modules
# The rest of an MjData follows from these, or counts the solver's work.
_MUJOCO_STATE = (
    *("time", "qpos", "qvel", "act", "qacc_warmstart", "ctrl", "qfrc_applied", "xfrc_applied"),
    *("eq_active", "mocap_pos", "mocap_quat", "userdata", "plugin_state"),
)


class Inspector:
    """Looks into the layers of one environment that may carry something from one episode to the next."""

    def __init__(self, layers: Sequence[gym.Env], self_saving: Sequence[gym.Env]) -> None:
        self._layers, self._self_saving = layers, self_saving
        # Whoever drew from a space before the run, its generator matters only if the run does too.
        self._idle_spaces = {
            checksum(getattr(layer, name)) for layer in layers for name in _SPACES if hasattr(layer, name)
        }

    def fingerprint(self, first_episode: bool) -> Fingerprint:
        found: Fingerprint = {}
        for layer in self._layers:
            for key, value in self._checksums(layer, first_episode).items():
                name = f"{type(layer).__name__}.{key}"
                while name in found:  # the same wrapper, twice
                    name += "'"
                # A layer's own `state_dict` is taken at its word for what cannot be looked into.
                if (layer not in self._self_saving) if value is None else (value not in self._idle_spaces):
                    found[name] = value
        return found

    def _checksums(self, layer: gym.Env, first_episode: bool) -> Fingerprint:
        kind = type(layer)
        if not _is_known(kind) or kind in _OUTLIVE_EPISODES + _RUN_USERS_CODE:
            return {key: checksum(value, self._layers) for key, value in _attributes(layer).items()}
        if kind.__name__ == "BipedalWalker" and not first_episode:
            return {"world": None}  # Box2D orders its contacts by all that came before
        if kind.__name__ == "FrozenLakeEnv" and layer.spec and layer.spec.kwargs.get("map_name", "") is None:
            return {"desc": checksum(vars(layer)["desc"])}  # drawn at random, with no seed
        return {}


def describe_differences(saved: list[Fingerprint] | None, restored: list[Fingerprint]) -> list[str]:
    """Say what stands in the way of calling the restored environments the same as the saved ones."""
    if saved is None:
        owners = sorted({name.partition(".")[0] for fingerprint in restored for name in fingerprint})
        return [f"the checkpoint has nothing to check {', '.join(owners)} against"] if owners else []
    pairs = [
        (name, before.get(name, ""), after.get(name, ""))
        for before, after in zip(saved, restored, strict=True)
        for name in before | after
    ]
    unchecked = {name for name, before, after in pairs if before is None or after is None}
    changed = {name for name, before, after in pairs if before != after} - unchecked
    faults = (changed, "did not come back the same"), (unchecked, "cannot be checked")
    return [f"{', '.join(sorted(names))} {fault}" for names, fault in faults if names]


def _is_known(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _KNOWN_PACKAGES


def _attributes(layer: gym.Env) -> dict[str, Any]:
    """Its own, those of its classes, and the global variables that its methods name."""
    attributes: dict[str, Any] = {}
    for kind in reversed(type(layer).__mro__):
        for key, value in () if _is_known(kind) else vars(kind).items():
            if inspect.isfunction(value):
                attributes |= _variables(value)
            elif not key.startswith(("__", "_abc_")) and not hasattr(value, "__get__"):
                attributes[key] = value
    return {key: value for key, value in sorted((attributes | vars(layer)).items()) if key not in _BOOKKEEPING}


def _variables(function: types.FunctionType) -> dict[str, Any]:
    """The data outside a function that it uses, itself or through the user's functions that it names."""
    variables, functions = {}, [function]
    for each in functions:  # which grows on the way
        for name, value in _outside(each):
            if inspect.isfunction(value) and value not in functions and is_users(value.__code__.co_filename):
                functions.append(value)
            elif not (callable(value) or isinstance(value, _CONSTANT)):
                variables[name] = value
    return dict(sorted(variables.items()))


def _outside(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """`inspect.getclosurevars` would take `self.x` for a global `x`, and miss what a comprehension uses."""
    code, scope = function.__code__, function.__globals__
    yield from ((name, scope[name]) for name in _global_names(code) if name in scope)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents


@cache
def _global_names(code: types.CodeType) -> list[str]:
    own = [each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")]
    return own + [name for inner in code.co_consts if inspect.iscode(inner) for name in _global_names(inner)]


def checksum(value: Any, layers: Sequence[gym.Env] = ()) -> str | None:
    """Return None for a value that cannot be looked into. References to the `layers` are not followed."""
    try:
        return _Reader(layers).read([value])  # in a list, so that a long text comes out short
    except Exception:  # a file, a connection or a simulator's handle refuses in its own way
        return None


class _Reader:
    """Takes values apart as `copy.deepcopy` does. Equal ones read alike in any process."""

    def __init__(self, layers: Sequence[gym.Env]) -> None:
        # Holding on to each object keeps its id from being used again.
        self._read: dict[int, tuple[Any, str]] = {id(layer): (layer, "") for layer in layers}

    def read(self, value: Any) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._read:
            self._read[id(value)] = value, ""  # for a part that refers back to it
            self._read[id(value)] = value, f"{zlib.crc32(self._content(value)):08x}"
        return self._read[id(value)][1]

    def _content(self, value: Any) -> Any:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            value = value.numpy(force=True)
        if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index):
            value = pandas.util.hash_pandas_object(value, categorize=False).to_numpy()  # or its caches would count
        if isinstance(value, np.memmap) and value.mode == "r":  # it cannot change, and may be vast
            return b""
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        if isinstance(value, bytes | bytearray):
            return value
        parts = map(self.read, _parts(value))
        return ",".join(sorted(parts) if isinstance(value, set | frozenset) else parts).encode()


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return value
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state]
    if isinstance(value, gym.Env):  # which may reduce to its constructor's arguments alone
        return _attributes(value).items()
    if isinstance(value, types.FunctionType):
        return _variables(value).items()
    if isinstance(value, _CONSTANT) or type(value).__module__.startswith(_ONLY_DRAWS):
        return []
    if (mujoco := sys.modules.get("mujoco")) and isinstance(value, mujoco.MjData):
        return [getattr(value, name) for name in _MUJOCO_STATE]
    reduced = value.__reduce_ex__(4)
    return [reduced] if isinstance(reduced, str) else [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]
