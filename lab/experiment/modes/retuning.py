"""Carrying a fork's changes into its checkpoints.

An algorithm may copy a setting into an attribute (`self.lam = config.lam`), which a checkpoint would then restore.
Building it under both specs shows every such place, in any algorithm. Where training has left the old value alone, the
new one takes its place. Where training has moved it, the change cannot apply.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from lab.agent.checkpointing.attributes import NOTES
from lab.experiment.modes.fork_rules import learning_changes
from lab.experiment.schema import Spec
from lab.experiment.session.stages import open_stages
from lab.runtime.stage import StageContext
from lab.runtime.state import Segment, State, copy_state
from lab.util.dicts import flatten
from lab.util.errors import InputError
from lab.util.mode import lab_mode
from lab.util.seeding import preserved_global_random, seed_everything
from lab.util.tracebacks import showing_own_frames

Place = tuple[str, ...]  # the keys that lead to a value in a state
_ABSENT: Any = object()


class Retuning:
    def __init__(self, before: Spec, after: Spec) -> None:
        self._before, self._after = before, after
        self._keys = learning_changes(before, after)
        self._places: list[Place] = []
        if self._keys:
            self._old, self._new = _fresh_state(before), _fresh_state(after)
            self._places = list(_differences(self._old, self._new))
        if self._places:  # some differ between any two builds, as the time of day would
            unsteady = set(_differences(self._old, _fresh_state(before)))
            self._places = [place for place in self._places if place not in unsteady]

    def apply(self, session: State) -> None:
        """Put the new values into a session's checkpoint, or raise an InputError that names the key at fault."""
        stage = session["stages"][0]
        for place in self._places:
            old, new = _at(self._old, place), _at(self._new, place)
            for learner in [stage["own"], *stage["others"]] if self._after.meta.distributed else [stage]:
                saved = _at(learner["algorithm"], place)
                if saved is _ABSENT and place[0] == NOTES:  # which the first release did not write
                    continue
                if not _same(saved, old) or any(each is _ABSENT or isinstance(each, dict) for each in (old, new)):
                    name = place[2] if place[0] == NOTES else place[0]
                    raise InputError(
                        f"{self._key_behind(place)} cannot change in a fork: "
                        f"it shapes the algorithm's `{name}`, which comes from the checkpoint"
                    )
                _at(learner["algorithm"], place[:-1])[place[-1]] = new

    def _key_behind(self, place: Place) -> str:
        values = flatten(self._after.to_dict())
        for key in self._keys if len(self._keys) > 1 else ():
            with suppress(InputError):  # it may be valid only beside another
                alone = _fresh_state(self._before.with_values({key: values.get(key)}))
                if not _same(_at(alone, place), _at(self._old, place)):
                    return key
        return ", ".join(self._keys)


@showing_own_frames()
def _fresh_state(spec: Spec) -> State:
    context = StageContext(seed=0, engine="torch", device_slot=None, dry_run=True)
    with lab_mode("check"), preserved_global_random():
        seed_everything(0)
        with open_stages(spec.as_resumed().with_meta(distributed=False), context) as (stage,):
            return copy_state(stage.state_dict()["algorithm"])


def _differences(old: Any, new: Any, place: Place = ()) -> Iterator[Place]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*place, key))
    elif not _same(old, new):
        yield place


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return not any(_differences(first, second))
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, Segment) and isinstance(second, Segment):
        return first.name == second.name
    if isinstance(first, np.ndarray | float) and isinstance(second, np.ndarray | float):
        return np.array_equal(first, second, equal_nan=True)
    return not isinstance(first, np.ndarray) and not isinstance(second, np.ndarray) and bool(first == second)


def _at(state: Any, place: Place) -> Any:
    for key in place:
        state = state.get(key, _ABSENT) if isinstance(state, dict) else _ABSENT
    return state
