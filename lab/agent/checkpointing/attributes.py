"""An algorithm's attributes as a state.

Parts, tensors, arrays and numbers lie under their own names. The rest lies under `NOTES`: what `kinds` of thing those
are, the plain `values`, and `digests` of whatever cannot be saved, by which a resumed run tells if that had changed.
"""

import contextlib
import hashlib
import pickle
from copy import copy
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor

from lab.agent.checkpointing.containers import NotPlainError, pack, unpack
from lab.agent.checkpointing.parts import is_array, is_part, load_part, load_tensor, save_part
from lab.engine import Captured
from lab.runtime.state import State
from lab.spec.config import Config
from lab.util.errors import InputError

Algorithm = Any  # its class imports this module
NOTES = "@notes"  # no attribute can have this name

_STATELESS = (Captured, Config, type, ModuleType)


def save_attributes(algorithm: Algorithm) -> State:
    state: State = {"rng": algorithm.rng.bit_generator.state, "diagnostics": algorithm.diagnostics}
    labels = {id(each): label for label, each in _given(algorithm).items()}
    kinds, values, unsaved = {}, {}, {}
    attributes = {name: each for name, each in vars(algorithm).items() if name not in state}
    for name, each in attributes.items():
        if id(each) in labels:
            continue  # a second name, which is saved as such among the values
        if is_part(each):
            state[name], kinds[name] = save_part(each), "part"
        elif isinstance(each, Tensor) and is_array(each):
            state[name], kinds[name] = each.numpy(force=True), "tensor" if each.is_cpu else "device tensor"
        elif isinstance(each, int | float) or is_array(each):
            state[name] = each
        if name in state and not isinstance(each, int | float):
            labels[id(each)] = name
    for name, each in sorted(attributes.items()):
        if name not in state and name not in algorithm._rebuilt and not isinstance(each, Captured):
            try:
                values[name] = pack(name, each, labels)
            except (NotPlainError, RecursionError):
                unsaved[name] = each
    digests = {name: _digest(each, labels) for name, each in unsaved.items()}
    return state | {NOTES: {"kinds": kinds, "values": values, "digests": digests}}


def load_attributes(algorithm: Algorithm, state: State) -> None:
    """What cannot be made again, such as a network that was built in mid-run, is left as it is."""
    notes, device = state.get(NOTES, {"kinds": {}, "values": {}}), algorithm.setup.device
    labelled: dict[str, Any] = {}
    for name, saved in state.items():
        if name not in (NOTES, "rng"):
            try:
                _load(algorithm, name, saved, notes["kinds"].get(name), labelled)
            except (LookupError, RuntimeError, TypeError, ValueError) as error:
                fault = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise InputError(f"the checkpoint's `{name}` does not fit this algorithm: {fault}") from error
            if name in vars(algorithm):
                labelled[name] = vars(algorithm)[name]
    labelled |= _given(algorithm)
    for name, saved in notes["values"].items():
        if name not in state:  # or else a subclass saves it in its own way
            with contextlib.suppress(NotPlainError):
                setattr(algorithm, name, unpack(saved, getattr(algorithm, name, None), labelled, device))
    if "rng" in state:
        algorithm.rng.bit_generator.state = state["rng"]


def _load(algorithm: Algorithm, name: str, saved: Any, kind: str | None, loaded: dict[str, Any]) -> None:
    own = getattr(algorithm, name, None)
    if kind is not None and any(own is each for each in loaded.values()):
        own = None  # it began as a second name for another attribute
    if kind == "part" or (kind is None and is_part(own) and isinstance(saved, dict)):
        if is_part(own):
            load_part(own, saved)
    elif kind is not None or (isinstance(own, Tensor) and is_array(saved) and own.shape == saved.shape):
        setattr(algorithm, name, load_tensor(own, saved, "cpu" if kind == "tensor" else algorithm.setup.device))
    else:
        setattr(algorithm, name, copy(saved))


def _given(algorithm: Algorithm) -> dict[str, Any]:
    """Return what attributes may refer to without owning it."""
    setup = algorithm.setup
    given = {"@self": algorithm, "@setup": setup, "@observations": setup.observations, "@actions": setup.actions}
    given |= {"@normaliser": setup.observations.normaliser, "@diagnostics": algorithm.diagnostics}
    return {label: each for label, each in (given | {"@rng": setup.rng}).items() if each is not None}


def _digest(value: Any, labels: dict[int, str]) -> str | None:
    """Return a hash of all that `value` holds, or None if it cannot be read. Its pickle is only hashed."""

    class Reader(pickle.Pickler):
        def persistent_id(self, each: Any) -> Any:
            if id(each) in labels:
                return labels[id(each)]
            if isinstance(each, Tensor):
                return each.numpy(force=True).tobytes()
            if isinstance(each, FunctionType):
                return [each.__defaults__, *(cell.cell_contents for cell in each.__closure__ or ())]
            if isinstance(each, set | frozenset):
                return sorted(each, key=repr)
            return "" if isinstance(each, _STATELESS) else None

    digest = hashlib.sha256()
    reader = Reader(SimpleNamespace(write=digest.update), protocol=4)
    reader.fast = True  # so that equal values give equal bytes, whichever of them are one object
    try:
        reader.dump(value)
    except Exception:  # an object may raise anything when it is asked for its contents
        return None
    return digest.hexdigest()
