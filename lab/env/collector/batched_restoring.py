"""Saving a batched environment, restoring it, and telling whether it came back the same."""

from copy import deepcopy

from gymnasium.vector import VectorEnv

from lab.env.vector.fingerprint import Fingerprint, Inspector, describe_differences
from lab.env.vector.single import generator_state, has_state, load_generator_state
from lab.env.wrappers.layers import layers_of
from lab.runtime.state import State

# Gymnasium's wrappers that keep nothing from one step to the next.
_STATELESS = ("ClipAction", "RescaleAction", "ClipReward", "FlattenObservation", "RescaleObservation")


class Restorer:
    """Sub-environments share a generator, so no episode can be redone alone: every layer must save itself."""

    def __init__(self, env: VectorEnv) -> None:
        layers = layers_of(env)
        self._core, self._stateful = layers[-1], [layer for layer in layers if has_state(layer)]
        self._inspector = Inspector(self._stateful, self._stateful)
        kinds = [type(layer) for layer in layers if not has_state(layer)]
        self.unsaved = [
            kind.__name__
            for kind in kinds
            if not (kind.__module__.startswith("gymnasium.") and kind.__name__ in _STATELESS)
        ]

    def save(self) -> State | None:
        if self.unsaved:
            return None
        return {
            "layers": deepcopy([layer.state_dict() for layer in self._stateful]),
            "generator": generator_state(self._core),
            "fingerprint": self._fingerprint(),
        }

    def restore(self, state: State) -> list[str]:
        """Return what stands in the way of calling it exact."""
        for layer, saved in zip(self._stateful, state["layers"], strict=True):
            layer.load_state_dict(deepcopy(saved))
        load_generator_state(self._core, state["generator"])
        return describe_differences([state["fingerprint"]], [self._fingerprint()])

    def _fingerprint(self) -> Fingerprint:
        return self._inspector.fingerprint(first_episode=False)
