"""Checking that a checkpoint has the parts that its algorithm has, and that loading it restored every one."""

import inspect
import logging
from collections.abc import Iterable
from typing import Any

from lab.agent.algorithms import is_built_in
from lab.agent.algorithms.base import Algorithm
from lab.agent.checkpointing.attributes import NOTES
from lab.runtime.state import State
from lab.util.errors import InputError

logger = logging.getLogger(__name__)

_CHANGES = "@changes"  # the attributes that came and went after the algorithm was built


class Inventory:
    """Saves and loads a newly built algorithm through its own methods, which a subclass may have extended."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm, self._built = algorithm, set(vars(algorithm))

    def save(self) -> State:
        state = self._algorithm.state_dict()
        gone = self._built - set(vars(self._algorithm))
        return state | {_CHANGES: {"came": sorted(_parts(state) - self._built), "went": sorted(gone)}}

    def load(self, state: State) -> bool:
        """Load `state`, and say whether the algorithm is just as it was. Refuse the state of another algorithm."""
        saved, fresh = dict(state), self._algorithm.state_dict()
        if (changes := saved.pop(_CHANGES, None)) is None:
            return self._load_without_notes(saved, fresh)
        came, went = set(changes["came"]), set(changes["went"])
        self._refuse(
            missing=(_parts(fresh) | came) - _parts(saved) - set(_notes(saved, "digests")) - went,
            unknown=_parts(saved) - _parts(fresh) - self._built - came,
        )
        expected = _marks(saved)
        self._algorithm.load_state_dict(saved)
        for name in went:
            vars(self._algorithm).pop(name, None)
        found = _marks(self._algorithm.state_dict())
        lost = [name for name in expected | found if expected.get(name) is None or expected[name] != found.get(name)]
        return self._warn(lost, "could not be restored; state of your own needs `state_dict` and `load_state_dict`")

    def _load_without_notes(self, saved: State, fresh: State) -> bool:
        """The first release saved no plain values, and did not note which attributes came later."""
        attributes = vars(self._algorithm)
        missing, unknown = set(fresh) - set(saved) - {NOTES}, set(saved) - set(fresh) - self._built
        lost = {name for name in _notes(fresh, "values") if not _is_constant(attributes[name])} - set(saved)
        lost |= {name for name in _notes(fresh, "digests") if not _is_constant(attributes[name])} - set(saved)
        if not is_built_in(self._algorithm.config.name):  # its numbers and arrays may have come or gone
            lost |= {name for name in missing if not isinstance(fresh[name], dict)}
            missing, unknown = missing - lost, {name for name in unknown if isinstance(saved[name], dict)}
        self._refuse(missing, unknown)
        self._algorithm.load_state_dict(saved)
        return self._warn(lost, "is not in this checkpoint, which an earlier version wrote, and starts afresh")

    def _refuse(self, missing: set[str], unknown: set[str]) -> None:
        faults = [f"lacks {_listed(missing)}"] * bool(missing) + [f"has the unknown {_listed(unknown)}"] * bool(unknown)
        if faults:
            raise InputError(
                f"the checkpoint does not fit {type(self._algorithm).__name__}: it {' and '.join(faults)}. "
                "If the algorithm has changed, a new run can start from this one's policy, with agent.warm_start"
            )

    def _warn(self, lost: Iterable[str], reason: str) -> bool:
        for name in sorted(lost):
            logger.warning("This resume is not exact: %s's `%s` %s", type(self._algorithm).__name__, name, reason)
        return not lost


def _notes(state: State, section: str) -> State:
    return state.get(NOTES, {}).get(section, {})


def _parts(state: State) -> set[str]:
    return (set(state) | set(_notes(state, "values"))) - {NOTES}


def _marks(state: State) -> dict[str, Any]:
    """Return, by attribute, something that is the same again after loading only if that worked."""
    values = {name: packed["json"].tobytes() for name, packed in _notes(state, "values").items()}
    kinds = {name: kind == "part" for name, kind in _notes(state, "kinds").items()}  # the device may change
    return kinds | values | _notes(state, "digests")


def _is_constant(value: Any) -> bool:
    return value is None or inspect.isroutine(value) or type(value).__module__.startswith("lab.")


def _listed(names: set[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))
