"""A trained world model as a policy, for `eval`, `enjoy`, `record` and `lab.load_policy`."""

from typing import Self

import numpy as np

from lab.agent.policy.intake import Intake
from lab.agent.policy.trained import Policy
from lab.env.spaces import Batched
from lab.experience.spaces import space_from_json
from lab.runtime.state import State
from lab.util.errors import InputError
from lab.world_model.acting import ControllerActor


class WorldModelPolicy(Policy):
    """Acts deterministically, and remembers the episode so far until `reset`."""

    def __init__(self, model: State) -> None:
        if "controller" not in model:
            raise InputError("this world model's file has no controller; load the run's `best` or `latest` policy")
        self._actor = ControllerActor(model)
        self.observation_space = space_from_json(model["observation_space"])
        self.action_space = self._actor.actions.space
        self._intake = Intake(self.observation_space, self.action_space, masked=False)
        self._intake.learn_preprocessing(model)
        self.network = None  # it has three, so no single one to export
        self._fresh = True

    @classmethod
    def from_state(cls, state: State, trust: bool = False) -> Self:
        return cls(state)

    def reset(self) -> None:
        self._fresh = True

    def act_batch(self, observation: Batched, mask: np.ndarray | None, starts: np.ndarray) -> np.ndarray:
        starts, self._fresh = starts | self._fresh, False
        return self._actor.act_batch(observation, mask, starts)
