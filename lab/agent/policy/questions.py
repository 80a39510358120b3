"""The answers of a trained algorithm, checked, and in the environment's units."""

import logging
from typing import Any

import numpy as np
import torch

from lab.agent.acting import PolicyModule, carried_networks
from lab.agent.actions import DiscreteActions
from lab.agent.algorithms.base import Algorithm, networks_of
from lab.agent.answers import Question
from lab.runtime.state import State
from lab.util.errors import InputError

logger = logging.getLogger(__name__)

_NAMES = {"probabilities": "probabilities", "value": "value", "q_values": "q_values", "sample": "stochastic actions"}


class Respondent:
    """`critics` are its recurrent networks other than a default policy's, by the keys of their states."""

    def __init__(self, algorithm: Algorithm, policy: PolicyModule, units: State) -> None:
        self._name, self._actions, self._policy = type(algorithm).__name__, algorithm.setup.actions, policy
        self._answers: dict[str, Any] = {str(key): answer for key, answer in algorithm.make_answers().items()}
        self._scale, self._lost = units["scale"], units["lost"]
        self.critics = carried_networks(algorithm.make_policy_module(), networks_of(algorithm))

    def sample(self, asked: Question) -> np.ndarray:
        return self._answer("sample", asked, self._actions.size)

    def probabilities(self, asked: Question) -> np.ndarray:
        return self._answer("probabilities", asked, sum(self._actions.choices))

    def value(self, asked: Question) -> np.ndarray:
        """An algorithm that learns only action values gives that of its greedy action."""
        if "value" in self._answers or "q_values" not in self._answers:
            return self._in_rewards(self._answer("value", asked))
        return self.q_values(asked._replace(action=self._policy.greedy(asked.outputs, asked.mask)))

    def q_values(self, asked: Question) -> np.ndarray:
        """Return the value of the question's action. Without one, those of all choices, or the greedy Box action's."""
        if not isinstance(self._actions, DiscreteActions):
            action = self._policy.greedy(asked.outputs, asked.mask) if asked.action is None else asked.action
            return self._in_rewards(self._answer("q_values", asked._replace(action=action), 1))[:, 0]
        values = self._in_rewards(self._answer("q_values", asked._replace(action=None), sum(self._actions.choices)))
        if asked.mask is not None:
            values = np.where(asked.mask.numpy(), values, -np.inf)
        if asked.action is None:
            return values
        columns = asked.action.numpy() + [slot.start for slot in self._actions.slots]
        return np.take_along_axis(values, columns, 1).mean(1)

    @torch.no_grad()
    def _answer(self, kind: str, asked: Question, *width: int) -> np.ndarray:
        if kind not in self._answers:
            known = self._answers.keys() | (["value"] if "q_values" in self._answers else [])
            others = ", ".join(name for key, name in _NAMES.items() if key in known) or "only `act`"
            raise InputError(f"this {self._name} policy has no {_NAMES[kind]}. It has {others}")
        answer = self._answers[kind](asked)
        answer = answer.numpy(force=True) if isinstance(answer, torch.Tensor) else np.asarray(answer)
        if answer.shape != (shape := (len(asked.outputs), *width)):
            raise InputError(f"{self._name}.make_answers gives {kind} of shape {answer.shape}; it should be {shape}")
        return answer

    def _in_rewards(self, values: np.ndarray) -> np.ndarray:
        if self._lost:
            logger.warning("Values may differ from the environment's returns, as %s", ", and ".join(self._lost))
            self._lost = []
        return values / self._scale
