"""Finding what a step reads from Python objects, which a replay would freeze, and what it changes, which it would skip.

The search spreads from the step's own object, its closure and the globals that it names, along whatever is read.
"""

import dis
import logging
import random
import signal
import sys
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import is_dataclass
from functools import partial
from operator import getitem
from signal import SIGINT, SIGTERM
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from lab.engine.recording.guards import ABSENT, PLAIN, SOMETHING, Guards, Read, is_same
from lab.engine.recording.hazards import PASS_IT, RETURN_IT, Hazard, is_library, users_line

_MOST_ITEMS, _MOST_BYTES = 1024, 2**16  # that are worth comparing before each replay
_MODULE_INTERNALS = {name for name in vars(nn.Module()) if name != "training"} | {"_compiled_call_impl"}
_OUTSIDE_WORLD = {"time", "posix", "nt", "io", "_io", "_socket", "datetime"}
_DRAW_IT = "Draw them before the step and pass them as an argument, or use torch's own random functions"


class Watch:
    def __init__(self, step: Callable[..., Any]) -> None:
        self.hazard: Hazard | None = None
        self._step, self._undo, self._busy = step, ExitStack(), False
        self._objects: dict[int, Read] = {}  # all that has been reached
        self._first_seen: dict[int, dict[str, Any]] = {}  # each object's attributes when it was reached
        self._attributes: dict[tuple[int, str], tuple[Any, Read]] = {}
        self._items: dict[tuple[int, Any], tuple[Any, Read]] = {}
        self._promises: list[tuple[Read, Callable[[], Any], Any, str]] = []  # each measure must not change in the step
        self._seen: set[Any] = set()  # classes with traps, attributes, and code whose globals are known
        self._random_line = ""
        self._aside: FrameType | None = None
        self._signal_handlers = {getattr(signal.getsignal(each), "__code__", None) for each in (SIGINT, SIGTERM)}

    def __enter__(self) -> Self:
        self._global_random = _global_random_state()
        self._reach(Read("self", "", self._step))
        self._read_attribute(RemovableHandle, "next_id", "the hooks", "")  # which counts all that any module is given
        profiler = sys.getprofile()
        self._undo.callback(getattr(profiler, "enable", partial(sys.setprofile, profiler)))  # cProfile's is no function
        sys.setprofile(self._on_call)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()
        for (_id, name), (owner, read) in self._attributes.items():
            if not is_same(_stored(owner, name), read.value):
                self._note(f"changes `{read.label}`", read, RETURN_IT)
        for read, measure, before, verb in self._promises:
            if measure() != before:
                self._note(f"{verb} `{read.label}`", read, RETURN_IT if verb == "changes" else _DRAW_IT)
        if _global_random_state() != self._global_random:
            self._note("draws from Python's or NumPy's global generator", Read("", self._random_line, None), _DRAW_IT)

    def guards(self, storages: list[torch.UntypedStorage], learns: bool, differs: Any = None) -> Guards:
        """Return the checks that cover what was read. Tensors go by their addresses, which are what a replay uses."""
        used = {storage._cdata: storage for storage in storages}
        rows: dict[Any, list[tuple[Any, ...]]] = defaultdict(list, {len: []})  # lengths first, so that indices hold
        for read in self._objects.values():
            if isinstance(read.value, list | dict | deque | set | np.ndarray):
                rows[_measure_of(read.value)].append((read, read.value))
            elif isinstance(read.value, Tensor) and _storage_of(read.value) in used:
                rows[Tensor.data_ptr].append((read, read.value))
                rows[getattr] += [(read, read.value, "requires_grad")] * (learns and type(read.value) is nn.Parameter)
        for (_, name), (owner, read) in self._attributes.items():
            if type(own := getattr(owner, "__dict__", None)) is not dict or name not in own:
                rows[getattr if isinstance(read.value, PLAIN) else _stored].append((read, owner, name))
            elif not _is_frozen(owner):
                rows[dict.get].append((read, own, name))
        for (_, key), (owner, read) in self._items.items():
            if not isinstance(owner, tuple):
                get = dict.get if isinstance(owner, dict) else list.__getitem__ if isinstance(owner, list) else getitem
                rows[get].append((read, owner, key))
        unseen = used.keys() - {_storage_of(tensor) for _, tensor in rows[Tensor.data_ptr]}
        rows[torch.UntypedStorage.data_ptr] = [(SOMETHING, used[each]) for each in unseen]
        return Guards(rows, differs)

    def plain_reads(self) -> Iterator[Read]:
        """Yield the numbers, text and arrays that were read, each value as text that another process can compare."""
        for _, read in (*self._attributes.values(), *self._items.values()):
            if isinstance(read.value, np.ndarray):
                yield read._replace(value=str(zlib.crc32(read.value.tobytes())))
            elif isinstance(read.value, PLAIN) and not read.label.endswith((".training", "the hooks")):
                yield read._replace(value=repr(read.value))

    def _note(self, cause: str, read: Read, cure: str) -> None:
        self.hazard = self.hazard or Hazard(cause, read.line, cure)

    def _promise(self, read: Read, measure: Callable[[], Any], verb: str = "changes") -> None:
        self._promises.append((read, measure, measure(), verb))

    def _reach(self, read: Read) -> None:
        value = read.value
        if isinstance(value, PLAIN) or id(value) in self._objects:
            return
        self._objects[id(value)] = read
        if isinstance(value, Tensor):
            self._promise(read, partial(_address, value))
        elif isinstance(value, np.ndarray | list | tuple | dict | deque | set):
            self._reach_into(read)
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self._promise(read, partial(_random_state, value), "draws from")
        elif isinstance(value, Iterator):
            self._note(f"uses the iterator `{read.label}`", read, PASS_IT)
        elif isinstance(value, MethodType | partial):
            parts = (value.__self__,) if isinstance(value, MethodType) else (value.func, *value.args, value.keywords)
            for part in parts:
                self._reach(read._replace(value=part))
        elif isinstance(value, FunctionType):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._read_attribute(cell, "cell_contents", name, read.line)
        elif type(value).__module__.startswith("lab.engine"):
            self._reach(read._replace(value=getattr(value, "step", None)))
        elif not isinstance(value, type | ModuleType | logging.Logger):
            self._reach_object(read)

    def _reach_into(self, read: Read) -> None:
        value = read.value
        if value.nbytes > _MOST_BYTES if isinstance(value, np.ndarray) else len(value) > _MOST_ITEMS:
            self._note(f"reads `{read.label}`, which is too large to watch for changes", read, PASS_IT)
            return
        if not isinstance(value, tuple):
            self._promise(read, partial(_measure_of(value), value))
        if not isinstance(value, np.ndarray | set):
            for position, key in enumerate(value if isinstance(value, dict) else range(len(value))):
                self._read_item(value, key, f"{read.label}[{key if isinstance(key, PLAIN) else position!r}]", read.line)

    def _reach_object(self, read: Read) -> None:
        value, kind = read.value, type(read.value)
        self._first_seen[id(value)] = dict(getattr(value, "__dict__", ()))
        if kind not in self._seen:
            try:
                for special in ("__getattribute__", "__setattr__"):
                    self._set_trap(kind, special)
                self._seen.add(kind)
            except TypeError:  # a built-in type takes no trap, so all of it counts as read
                for name in getattr(value, "__dict__", ()):
                    self._read_attribute(value, name, f"{read.label}.{name}", read.line)
                self._promise(read, lambda: len(getattr(value, "__dict__", ())))

    def _set_trap(self, kind: type, special: str) -> None:
        inner, own = getattr(kind, special), vars(kind).get(special)

        def trap(owner: Any, name: str, *value: Any) -> Any:
            if not self._busy and id(owner) in self._objects and (id(owner), name) not in self._seen:
                self._seen.add((id(owner), name))
                self.unobserved(self._on_access, owner, name)
            return inner(owner, name, *value)

        setattr(kind, special, trap)
        self._undo.callback(partial(setattr, kind, special, own) if own else partial(delattr, kind, special))

    def unobserved(self, action: Callable[..., Any], *arguments: Any) -> Any:
        self._busy = True
        try:
            return action(*arguments)
        finally:
            self._busy = False

    def _on_access(self, owner: Any, name: str) -> None:
        label = self._objects[id(owner)].label
        if isinstance(owner, nn.Module):
            if name in _MODULE_INTERNALS and (id(owner), nn.Module) in self._seen:
                return
            self._seen.add((id(owner), nn.Module))
            parts = [part for key, part in vars(owner).items() if key in _MODULE_INTERNALS and isinstance(part, dict)]
            for part in (part for part in parts if part and id(part) not in self._objects):
                self._reach(Read(label, users_line(), part))
            if name in _MODULE_INTERNALS or any(name in part for part in parts):
                return
        inherited = getattr(type(owner), name, None)
        is_code = hasattr(inherited, "__get__") and not isinstance(inherited, MemberDescriptorType)
        if not name.startswith("__") and (not is_code or name in getattr(owner, "__dict__", ())):
            self._read_attribute(owner, name, f"{label}.{name}", users_line())

    def _read_attribute(self, owner: Any, name: str, label: str, line: str) -> None:
        """Note the value from before the step, which may have set another for a while, as `eval()` does."""
        read = Read(label, line, self._first_seen.get(id(owner), {}).get(name, _stored(owner, name)))
        self._attributes.setdefault((id(owner), name), (owner, read))
        self._reach(read)

    def _read_item(self, owner: Any, key: Any, label: str, line: str) -> None:
        read = Read(label, line, owner[key])
        self._items.setdefault((id(owner), key), (owner, read))
        self._promise(read, lambda: _holds(owner, key, read.value))
        self._reach(read)

    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "return" and frame is self._aside:
            self._aside = None
        if self._busy or self._aside or event not in ("call", "c_call"):
            return
        module = frame.f_globals.get("__name__", "")
        if event == "call" and (module.startswith("importlib") or frame.f_code in self._signal_handlers):
            self._aside = frame  # what happens only the first time, or by chance, is no part of the step
        elif event == "call" and frame.f_code not in self._seen:
            self._seen.add(frame.f_code)
            if not is_library(module) and not module.startswith("lab."):  # our own globals are constants
                self.unobserved(self._read_globals, frame)
        elif event == "c_call" and _reaches_outside(function) and (module == "logging" or not is_library(module)):
            self._note("prints, logs, or uses a file or the clock", Read("", users_line(), None), RETURN_IT)
        elif event == "c_call" and function.__qualname__ in ("Generator.manual_seed", "Generator.set_state"):
            self._note("seeds one of torch's generators", Read("", users_line(), None), PASS_IT)

    def _read_globals(self, frame: FrameType) -> None:
        """Reading a global cannot be trapped, so each that the function names counts, with its attributes so named."""
        code, scope = frame.f_code, frame.f_globals
        names = {each.argval: each.positions for each in dis.get_instructions(code) if each.opcode in dis.hasname}
        for name, positions in names.items():
            value, line = scope.get(name), f"{code.co_filename}:{positions and positions.lineno}"
            if name in ("type", "__class__") and code.co_argcount:  # as in `type(self).count`
                value = type(frame.f_locals.get(code.co_varnames[0]))
                name = value.__name__
            self._random_line = line if name == "random" else self._random_line
            if isinstance(value, type | ModuleType):
                if not is_library(value.__module__ if isinstance(value, type) else value.__name__):
                    for key in names.keys() & vars(value).keys():
                        if not hasattr(vars(value)[key], "__get__"):
                            self._read_attribute(value, key, f"{name}.{key}", line)
            elif name in scope:
                self._read_item(scope, name, name, line)


def _reaches_outside(function: Any) -> bool:
    return function is print or (function.__module__ or type(function.__self__).__module__) in _OUTSIDE_WORLD


def _is_frozen(owner: Any) -> bool:
    if isinstance(owner, BaseModel):
        return bool(type(owner).model_config.get("frozen"))
    return is_dataclass(type(owner)) and type(owner).__dataclass_params__.frozen


def _measure_of(container: Any) -> Callable[[Any], Any]:
    if isinstance(container, np.ndarray):
        return type(container).tobytes
    return frozenset if isinstance(container, set) else len


def _storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _stored(owner: Any, name: str) -> Any:
    with suppress(ValueError):  # an empty cell
        return getattr(owner, name, ABSENT)
    return ABSENT


def _holds(owner: Any, key: Any, value: Any) -> bool:
    with suppress(LookupError):
        return is_same(owner[key], value)
    return False


def _address(tensor: Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return tensor.data_ptr()


def _random_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if isinstance(generator, random.Random):
        return generator.getstate()
    _, keys, *rest = generator.get_state()
    return keys.tobytes(), rest


def _global_random_state() -> Any:
    return random.getstate(), _random_state(np.random)
