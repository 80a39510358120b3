"""What travels with an observation from acting to learning: recurrent states, and an algorithm's extras."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.agent.acting import PolicyModule, carried_networks, initial_states, step_modules
from lab.agent.algorithms.base import Algorithm
from lab.agent.nets.network import Network
from lab.agent.records import EXTRA, OUTPUTS, STARTS, STATE, Features, Transition
from lab.env.batched.infos import Infos
from lab.runtime.state import State
from lab.util.errors import InputError


class Carrier:
    """Runs the policy and every other recurrent network once at each step, and keeps their states.

    Each stored observation then holds the states from before it, so that any step can be evaluated again alone, or
    begin a sequence. A plain actor needs none of this, and `modules` is then empty.
    """

    def __init__(self, algorithm: Algorithm, networks: dict[str, Network]) -> None:
        setup = algorithm.setup
        self._algorithm, self._name, self._info_keys = algorithm, type(algorithm).__name__, algorithm.kept_info
        self.modules = _modules(algorithm, networks)
        self._states = self._initial = initial_states(self.modules, setup.num_envs)
        self._before: Features = {}
        self._extra_names: list[str] = []
        self.has_work = bool(self._initial or self._info_keys)  # even without extras
        if self.modules:
            self._captured = setup.engine.capture(self._step, optional=True)

    def prepare(self, observation: Features, starts: np.ndarray) -> Features:
        """Return what `act` is given: the observation, with the states so far and the policy's outputs."""
        states = self._states
        if starts.any():
            states = {key: np.where(starts[:, None], self._initial[key], state) for key, state in states.items()}
        outputs, self._states = self._captured.arrays(observation, states, starts)
        self._before = states | {STARTS: starts} if states else {}
        return observation | self._before | {OUTPUTS: outputs}

    @torch.no_grad()
    def _step(self, features: Features, states: Features, starts: Tensor) -> tuple[Tensor, Features]:
        return step_modules(self.modules, features, states, starts)

    def attach(self, transition: Transition, extras: Mapping[str, Any], infos: list[dict[str, Any]]) -> Transition:
        """Add the states and the extras. The next observation gets the states after the step, even at an ending."""
        extras = {**extras, **{key: self._from_infos(key, infos) for key in self._info_keys}}
        self._check(extras, len(infos))
        before = self._before | {EXTRA + name: np.array(each) for name, each in extras.items()}
        after = self._states | {STARTS: np.zeros_like(transition.starts)} if self._states else {}
        self.has_work = True
        return transition._replace(
            observation=transition.observation | before,
            raw_observation=transition.raw_observation | before,
            next_observation=transition.next_observation | after,
            raw_next_observation=transition.raw_next_observation | after,
        )

    def _from_infos(self, key: str, infos: list[dict[str, Any]] | Infos) -> np.ndarray:
        if isinstance(infos, Infos) and (column := infos.column(key)) and (column[1] | infos.idle).all():
            return column[0].astype(np.float32)
        try:
            return np.array([info[key] for info in infos], np.float32)
        except KeyError:
            raise InputError(f"{self._name} keeps info[{key!r}], but a step of the environment lacks it") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"{self._name} keeps info[{key!r}], which must be numbers of one shape: {error}") from None

    def _check(self, extras: Mapping[str, Any], num_envs: int) -> None:
        if self._algorithm.frame <= num_envs:
            self._extra_names = list(extras)
        if odd := extras.keys() ^ self._extra_names:
            raise InputError(f"{self._name} gives the extra {min(odd)!r} with only some of its choices")
        for name, each in extras.items():
            if np.shape(each)[:1] != (num_envs,):
                raise InputError(f"{self._name}'s extra {name!r} has shape {np.shape(each)}; it needs {num_envs} rows")

    def state_dict(self) -> State:
        return {"states": self._states, "extras": self._extra_names} if self.has_work else {}

    def load_state_dict(self, state: State) -> None:
        if self.has_work or "states" in state:
            self._states, self._extra_names, self.has_work = state["states"], state["extras"], True


def _modules(algorithm: Algorithm, networks: dict[str, Network]) -> dict[str, PolicyModule]:
    """Return what must run at each step, by the key of its state."""
    recurrent = any(network.recurrent is not None for network in networks.values())
    if not recurrent and type(algorithm).make_policy_module is Algorithm.make_policy_module:
        return {}
    policy = algorithm.make_policy_module()
    return {STATE: policy} | carried_networks(policy, networks)
