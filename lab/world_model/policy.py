"""A world model as a policy: for its own search, and for `eval`, `enjoy`, `record`, `export` and `lab.load_policy`."""

from typing import Self

import numpy as np
import torch

from lab.agent.observations import Observations
from lab.agent.policy.trained import Policy
from lab.agent.records import STATE
from lab.engine import Engine
from lab.experience.spaces import space_from_json
from lab.runtime.state import State
from lab.spec.trust import Trust
from lab.util.errors import InputError
from lab.world_model.acting import WorldModel, action_features


class WorldModelPolicy(Policy):
    """Acts deterministically, and remembers the episode so far until `reset`."""

    module: WorldModel

    def __init__(self, model: State) -> None:
        if "controller" not in model:
            raise InputError("this world model's file has no controller; load the run's `best` or `latest` policy")
        module = WorldModel(model)
        observations = Observations(space_from_json(model["observation_space"]), convolutional=True)
        observations.images[""] = module.encoder.image  # its channels are last, however narrow the frame
        super().__init__(observations, module.actions, module, module.squashed, model.get("masked", False))
        self._intake.learn_preprocessing(model)

    @classmethod
    def from_state(cls, state: State, trust: Trust = False) -> Self:
        return cls(state)

    def use_engine(self) -> None:
        """Have acting recorded and replayed, where the engine's kernels can be compiled."""
        engine = Engine("auto")
        self._captured = engine.capture(self.step)
        engine.start("the controller")

    def overrule(self, taken: np.ndarray) -> None:
        """Have the memory learn that the environment got `taken`, and not the action that was last returned."""
        if STATE in self.states:
            self.states[STATE][:, -self.actions.outputs :] = action_features(self.actions, torch.tensor(taken)).numpy()
