"""One environment: starting its episodes, saving it and restoring it."""

import json
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from lab.env.errors import EnvError
from lab.env.making import WithoutOptions
from lab.env.spaces import Layout
from lab.env.spaces.action_rows import row_reader
from lab.env.spaces.audit import Audit, is_due
from lab.env.spaces.goals import judge_goals
from lab.env.vector.fingerprint import Inspector
from lab.env.wrappers.layers import layers_of
from lab.env.wrappers.masks import MaskToInfo
from lab.env.wrappers.preprocessing import Preprocessing, raw_shapes
from lab.runtime.state import State

# An observation's leaves, and the info that came with it.
ResetResult = tuple[list[np.ndarray], dict[str, Any]]

# Layers that need not have `state_dict` for the whole to save itself.
_STATELESS = (gym.wrappers.TimeLimit, Preprocessing, MaskToInfo, WithoutOptions)


class ResumableEnv:
    """An environment, and what is needed to redo its current episode.

    Every episode's reset is seeded, so that the seed and the actions are enough. Atari is the exception, since seeding
    reloads the cartridge: later games continue from a snapshot of the emulator.
    """

    def __init__(self, env: gym.Env, audit: Audit) -> None:
        self.env, self._audit = env, audit
        self._layout = Layout(env.observation_space, 1)
        self._layers = layers = layers_of(env)
        self._game: Any = next((layer for layer in layers if hasattr(layer, "emulator_state")), None)
        self._stateful: list[Any] = [layer for layer in layers if has_state(layer)]
        self._limits: list[Any] = [layer for layer in layers if type(layer) is gym.wrappers.TimeLimit]
        self._saves_itself = all(has_state(layer) or type(layer) in _STATELESS for layer in layers)
        self._origin: State = {}
        self._first_leaves: list[np.ndarray] = []  # of the running episode
        self._resets = 0
        self.fingerprint = Inspector(layers, self._stateful).fingerprint
        self.judge_goals = partial(judge_goals, layers)

    def traits(self) -> tuple[bool, dict[str, tuple[int, ...]]]:
        """Return whether a resume must redo its episode, and its observation's shapes before preprocessing."""
        return not self._saves_itself, raw_shapes(self.env)

    def reset(self, seed: int, independent: bool) -> ResetResult:
        """Start an episode; an `independent` one owes nothing to the emulator's earlier games."""
        origin: State = {"seed": seed}
        if self._stateful and not self._saves_itself:
            try:
                origin["layers"] = deepcopy([layer.state_dict() for layer in self._stateful])
            except Exception:
                if self._origin:  # before its first reset, an environment may have no state to give
                    raise
        if self._game is not None and self._origin and not independent:
            origin["emulator"] = self._game.emulator_state()
        self._origin = origin
        self._first_leaves, info = self._reset(None if "emulator" in origin else seed)
        return self._first_leaves, info

    def save(self) -> State:
        if not self._saves_itself:
            return {"origin": self._origin}
        return {
            "origin": self._origin,
            "layers": [layer.state_dict() for layer in self._stateful],
            "generator": generator_state(self.env),
        }

    def restore(
        self, state: State, steps: int, actions: np.ndarray, unstepped: bool
    ) -> tuple[list[np.ndarray], float] | bool:
        """Restore a saved state, `steps` into its episode.

        Returns where redoing its `actions` led (the observation and the return), for the caller to compare; or True if
        the environment restored itself, and False if the episode could not be redone.
        """
        origin = state["origin"]
        at_its_start = unstepped and origin["seed"] == self._origin["seed"]
        self._origin = origin
        if "layers" in state:
            self._reset(origin["seed"])
            self._load_layers(state["layers"])
            load_generator_state(self.env, state["generator"])
            for limit in self._limits:
                limit._elapsed_steps = steps
            return True
        if at_its_start:  # a second reset would leave its mark on an environment that remembers
            return self._redo(self._first_leaves, actions)
        if "layers" in origin:
            self._load_layers(origin["layers"])
        if "emulator" in origin:
            self._game.load_emulator_state(origin["emulator"])
        leaves, _ = self._reset(None if "emulator" in origin else origin["seed"])
        return self._redo(leaves, actions)

    def _redo(self, leaves: list[np.ndarray], actions: np.ndarray) -> tuple[list[np.ndarray], float] | bool:
        total = 0.0
        for action in row_reader(self.env.action_space)(actions):
            try:
                observation, reward, terminated, truncated, _ = self.env.step(action)
            except Exception:  # an episode that has gone another way may refuse the old actions
                return False
            if terminated or truncated:
                return False
            total += np.asarray(reward, np.float64).item()
        return (self._leaves(observation) if len(actions) else leaves), total

    def _load_layers(self, states: list[State]) -> None:
        for layer, state in zip(self._stateful, states, strict=True):
            layer.load_state_dict(deepcopy(state))

    def _reset(self, seed: int | None) -> ResetResult:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise EnvError(f"gave {type(result).__name__} from reset, where Gymnasium's API has (observation, info)")
        leaves = self._leaves(result[0])
        self._resets += 1
        if is_due(self._resets):
            self._audit.check(result[0])
        return leaves, result[1]

    def _leaves(self, observation: Any) -> list[np.ndarray]:
        layout = self._layout
        try:
            leaves = [
                np.array(leaf, form[1]) for leaf, form in zip(layout.split(observation), layout.formats, strict=True)
            ]
        except (LookupError, TypeError, ValueError) as error:
            raise EnvError(f"gave an observation that does not fit {layout.space} ({error!r})") from error
        for leaf, (shape, _), field in zip(leaves, layout.formats, layout.fields, strict=True):
            if leaf.shape != shape[1:]:
                raise EnvError(f"gave an {field} of shape {leaf.shape}, but its space has the shape {shape[1:]}")
        return leaves


def has_state(layer: gym.Env) -> bool:
    return hasattr(layer, "state_dict") and hasattr(layer, "load_state_dict")


def generator_state(env: gym.Env | gym.vector.VectorEnv) -> str | None:
    generator = getattr(env.np_random, "bit_generator", None)  # an old RandomState has none
    return generator and json.dumps(generator.state, default=np.ndarray.tolist)


def load_generator_state(env: gym.Env | gym.vector.VectorEnv, state: str | None) -> None:
    if state:
        env.np_random.bit_generator.state = json.loads(state)
