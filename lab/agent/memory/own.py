"""A user's own sampler, replay or rollout: building the one that a spec names, and saving what it keeps."""

import inspect
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar

import torch

from lab.agent.checkpointing.containers import NotPlainError, pack, unpack
from lab.agent.checkpointing.parts import is_part
from lab.runtime.state import State
from lab.spec.config import Config
from lab.util.errors import InputError
from lab.util.imports import import_object

logger = logging.getLogger(__name__)


class Extensible:
    """Saves the attributes of a subclass as an algorithm's are saved, unless it has a `state_dict` of its own."""

    _managed: ClassVar[tuple[str, ...]] = ()  # the attributes that the built-in class saves or makes anew
    _saves_attributes = False  # a memory that an algorithm builds itself may refer to anything
    _restored = True  # whether loading brought back every attribute

    def _own_state(self) -> State:
        kind: Any = type(self)
        if not self._saves_attributes or _is_built_in(kind) or not _is_built_in(kind.state_dict):
            return {}
        labels = {id(each): label for label, each in self._given().items()}
        values, unsaved = {}, []
        for name, each in vars(self).items():
            if name not in (*self._managed, "_saves_attributes", "_restored") and not _is_constant(each):
                try:
                    values[name] = pack(name, each, labels)
                except NotPlainError:
                    unsaved.append(name)
        return {"own": {"values": values, "unsaved": unsaved}}

    def _load_own_state(self, state: State) -> None:
        if "own" not in state:
            return
        labelled, lost = self._given(), {*state["own"]["values"], *state["own"]["unsaved"]}
        for name, saved in state["own"]["values"].items():
            with suppress(NotPlainError):
                setattr(self, name, unpack(saved, getattr(self, name, None), labelled, torch.device("cpu")))
                lost.remove(name)
        self._restored = not lost
        for name in sorted(lost):
            logger.warning("This resume is not exact: %s's `%s` was not restored", type(self).__name__, name)

    def _extensibles(self) -> "list[Extensible]":
        return [self]

    def _given(self) -> dict[str, Any]:
        """Return what attributes may refer to without owning it."""
        return {"@self": self} | {f"@{name}": each for name, each in vars(self).items() if name in self._managed}


def were_restored(memories: Iterable[Extensible]) -> bool:
    return all(each._restored for memory in memories for each in memory._extensibles())


def check_used(name: Any, memories: Iterable[Extensible], algorithm: str) -> None:
    """An algorithm that builds a `Replay` or a `Rollout` itself would ignore the class that the spec names."""
    kind = own_class(name, object)
    if not any(isinstance(each, kind) for memory in memories for each in memory._extensibles()):
        raise InputError(
            f"agent.memory.name: {algorithm} does not use {kind.__name__}. It must build its memory with "
            "lab.agent.replay_for or rollout_for, and keep that as an attribute"
        )


def _is_built_in(each: Any) -> bool:
    return each.__module__.startswith("lab.")


def _is_constant(value: Any) -> bool:
    return isinstance(value, Config) or (callable(value) and not is_part(value))


def own_class(name: Any, *bases: type) -> type:
    """Return the class that `agent.memory.name` names, which must extend one of `bases`."""
    try:
        kind = import_object(name)
    except InputError as error:
        raise InputError(f"agent.memory.name: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, bases)):
        wanted = " or ".join(f"lab.agent.{base.__name__}" for base in bases)
        label = getattr(kind, "__name__", name)
        raise InputError(f"agent.memory.name: this algorithm needs a subclass of {wanted}, which {label} is not")
    return kind


def build_own(kind: type, *arguments: Any, **keywords: Any) -> Any:
    """Refuse settings that the class does not take, and attributes that a checkpoint could not hold."""
    try:
        inspect.signature(kind).bind(*arguments, **keywords)
    except TypeError as error:
        raise InputError(f"agent.memory.kwargs: {kind.__name__}{inspect.signature(kind)} {error}") from None
    memory = kind(*arguments, **keywords)
    memory._saves_attributes = True
    if unsaved := memory._own_state().get("own", {}).get("unsaved"):
        raise InputError(
            f"agent.memory.name: {kind.__name__}'s `{unsaved[0]}` cannot be saved in a checkpoint; "
            "give the class `state_dict` and `load_state_dict`"
        )
    return memory
