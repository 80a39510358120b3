"""Plain Python values and containers as JSON, with their types, their keys and what they share kept."""

import json
import random
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.agent.checkpointing.parts import is_array, is_part, load_part, load_tensor, save_part
from lab.runtime.state import State

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter, defaultdict)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, bool, str)} | _COLLECTIONS | _MAPPINGS
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_IMMUTABLE = (tuple, frozenset, bytes, np.generic)


class NotPlainError(Exception):
    """A value cannot be written down, or cannot be made again from what was written."""


def pack(name: str, value: Any, labels: dict[int, str]) -> State:
    """Return `value` as a state. `labels` names, by id, what is saved already, and gains what is saved here."""
    packer = _Packer(name, dict(labels))
    text = json.dumps(packer.node(value), separators=(",", ":"))
    labels.update(packer.labels)
    # An array, since a checkpoint's header is too small for a large container.
    return {"json": np.frombuffer(text.encode(), np.uint8), "parts": packer.parts}


def unpack(state: State, like: Any, labelled: dict[str, Any], device: torch.device) -> Any:
    """Return what was packed. Networks and their like are not made, but loaded where they lie in `like`."""
    return _Unpacker(state["parts"], labelled, device).value(json.loads(state["json"].tobytes()), like)


class _Packer:
    """A node is a JSON scalar, or [label, kind, *contents]. Whatever can change in place has a label."""

    def __init__(self, name: str, labels: dict[int, str]) -> None:
        self.name, self.labels = name, labels
        self.parts: list[State] = []
        self._labelled: list[Any] = []  # held, so that no id is used twice

    def node(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self.labels:
            return [None, "same", self.labels[id(value)]]
        if isinstance(value, _IMMUTABLE):
            return [None, *self._contents(value)]
        label = self.labels[id(value)] = f"{self.name}.{len(self._labelled)}"
        self._labelled.append(value)
        return [label, *self._contents(value)]

    def _contents(self, value: Any) -> list[Any]:
        kind, name = type(value), type(value).__name__
        if _MAPPINGS.get(name) is kind:
            factory = getattr(value, "default_factory", None)
            made = factory and next((key for key, each in _FACTORIES.items() if each is factory), "own")
            return [name, [[self.node(key), self.node(item)] for key, item in value.items()], made]
        if _COLLECTIONS.get(name) is kind:
            items = [self.node(item) for item in value]
            ordered = sorted(items, key=json.dumps) if kind in (set, frozenset) else items
            return [name, ordered, getattr(value, "maxlen", None)]
        if isinstance(value, tuple) and _named_tuple(kind.__module__, name) is kind:
            return ["namedtuple", [self.node(item) for item in value], kind.__module__, name]
        if is_part(value):
            self.parts.append(save_part(value))
            return ["part", len(self.parts) - 1]
        if kind is bytes:
            return ["bytes", b64encode(value).decode()]
        if isinstance(value, Tensor) and is_array(value):
            return ["tensor", _array_node(value.numpy(force=True)), value.is_cpu, value.requires_grad and value.is_leaf]
        if is_array(value) or isinstance(value, np.str_):
            return ["array" if isinstance(value, np.ndarray) else "scalar", _array_node(np.asarray(value))]
        if kind in _GENERATORS:
            return ["generator", _GENERATORS.index(kind), _Packer("", {}).node(_generator_state(value))]
        raise NotPlainError(name)


class _Unpacker:
    def __init__(self, parts: list[State], labelled: dict[str, Any], device: torch.device) -> None:
        self.parts, self.labelled, self.device = parts, labelled, device
        self._filled = {id(each) for each in labelled.values()}

    def value(self, node: Any, like: Any) -> Any:
        if not isinstance(node, list):
            return node
        label, kind, *contents = node
        if kind in _MAPPINGS:
            return self._mapping(label, _MAPPINGS[kind], like, *contents)
        if kind in _COLLECTIONS:
            return self._collection(label, _COLLECTIONS[kind], like, *contents)
        return self._keep(label, self._single(kind, contents, None if id(like) in self._filled else like))

    def _keep(self, label: str | None, value: Any) -> Any:
        if label is not None:
            self.labelled[label] = value
            self._filled.add(id(value))
        return value

    def _mapping(self, label: str, kind: type, like: Any, pairs: list[Any], factory: str | None) -> Any:
        mapping, own_factory = self._keep(label, kind()), getattr(like, "default_factory", None)
        if factory is not None:
            mapping.default_factory = own_factory if factory == "own" else _FACTORIES[factory]
        for key_node, node in pairs:
            key = self.value(key_node, None)
            model = like.get(key) if isinstance(like, dict) else None
            if model is None and own_factory and isinstance(node, list) and node[1] in ("defaultdict", "part"):
                model = own_factory()
            mapping[key] = self.value(node, model)
        return mapping

    def _collection(self, label: str | None, kind: type, like: Any, nodes: list[Any], maxlen: int | None) -> Any:
        if kind not in (list, deque):
            return self._keep(label, kind(self._items(nodes, like)))
        collection = self._keep(label, deque(maxlen=maxlen) if kind is deque else [])  # an item may refer to it
        collection.extend(self._items(nodes, like))
        return collection

    def _items(self, nodes: list[Any], like: Any) -> list[Any]:
        models = iter(like if isinstance(like, list | tuple | deque) else ())
        return [self.value(node, next(models, None)) for node in nodes]

    def _single(self, kind: str, contents: list[Any], like: Any) -> Any:
        entry: list[Any] = [kind, *contents]
        match entry:
            case "same", label if label in self.labelled:
                return self.labelled[label]
            case "namedtuple", nodes, module, name if found := _named_tuple(module, name):
                return tuple.__new__(found, self._items(nodes, like))
            case "part", index if is_part(like):
                load_part(like, self.parts[index])
                return like
            case "bytes", text:
                return b64decode(text)
            case "array", node:
                return _array(*node)
            case "scalar", node:
                return _array(*node)[()]
            case "tensor", node, on_cpu, trained if isinstance(like, Tensor) or not trained:
                return load_tensor(like, _array(*node), "cpu" if on_cpu else self.device)
            case "generator", index, node:
                return _generator(_GENERATORS[index], like, _Unpacker([], {}, self.device).value(node, None))
        raise NotPlainError(kind)


def _named_tuple(module: str, name: str) -> Any:
    """Look only among the modules in use: a checkpoint never causes an import."""
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    return kind if isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields") else None


def _array_node(array: np.ndarray) -> list[Any]:
    return [b64encode(array.tobytes()).decode(), array.dtype.str, array.shape]


def _array(text: str, dtype: str, shape: list[int]) -> np.ndarray:
    return np.frombuffer(b64decode(text), dtype).reshape(shape).copy()


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _generator(kind: type, like: Any, state: Any) -> Any:
    if type(like) is not kind:
        like = kind(_BIT_GENERATORS[state["bit_generator"]]()) if isinstance(state, dict) else kind()
    if isinstance(like, np.random.Generator):
        like.bit_generator.state = state
    elif isinstance(like, random.Random):
        like.setstate(state)
    else:
        like.set_state(state)
    return like
