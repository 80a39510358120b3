"""A world model as a policy: for its own search, and for `eval`, `enjoy`, `record`, `export` and `lab.load_policy`."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from lab.agent.acting import MASK, PolicyModule
from lab.agent.actions import Actions, BoxActions, DiscreteActions, describe_actions
from lab.agent.observations import BRIGHTEST, Observations
from lab.agent.policy.trained import Policy
from lab.agent.records import STATE, Features
from lab.engine import Engine
from lab.experience.spaces import space_from_json
from lab.runtime.state import State
from lab.spec.trust import Trust
from lab.util.errors import InputError
from lab.world_model.config import VisionConfig
from lab.world_model.vision import Encoder


class WorldModel(PolicyModule):
    """Its state is the LSTM's two parts, and the last latent and action.

    The LSTM reads those last two only at the next step, so whoever takes another action can write that in its place.
    """

    def __init__(self, model: State) -> None:
        """A policy's file has no spec, so the sizes come from the weights."""
        super().__init__(describe_actions(space_from_json(model["action_space"])), squashed=True)
        *hid_layers, statistics = _widths(model["vision"], "dense")
        channels, latent_size = _widths(model["vision"], "convolutions"), statistics // 2
        config = VisionConfig(latent_size=latent_size, channels=channels, hid_layers=hid_layers)
        features, outputs = model["controller"][:-1].shape
        hidden_size = features - latent_size
        self._state_sizes = [hidden_size, hidden_size, latent_size + outputs]
        with torch.random.fork_rng(devices=[]):
            self.encoder = Encoder(config, space_from_json(model["observation_space"]).shape or ())
            self.memory = nn.LSTMCell(latent_size + outputs, hidden_size) if hidden_size else None
            self.controller = nn.Linear(features, outputs)
        self.requires_grad_(False).load(model)

    def load(self, model: State) -> None:
        """Take the weights of a model of the same sizes in place, so that a recording still holds."""
        weights = {f"encoder.{name}": array for name, array in model["vision"].items()}
        for name, array in model.get("memory", {}).items():
            weights[name.replace("lstm.", "memory.").removesuffix("_l0")] = array
        weights |= {"controller.weight": model["controller"][:-1].T, "controller.bias": model["controller"][-1]}
        for name, tensor in self.state_dict().items():
            tensor.numpy()[...] = weights[name]

    def initial_state(self, count: int) -> Tensor | None:
        return None if self.memory is None else torch.zeros(count, sum(self._state_sizes))

    def forward(self, features: Features, state: Tensor | None, starts: Tensor) -> tuple[Tensor, Tensor | None]:
        latents, _ = self.encoder.encode(features[self.encoder.image.key] / BRIGHTEST)
        if self.memory is None or state is None:
            return self.controller(latents), None
        hidden, cell, last_step = state.split(self._state_sizes, 1)
        hidden, cell = (part * ~starts[:, None] for part in self.memory(last_step, (hidden, cell)))
        outputs = self.controller(torch.cat([latents, hidden], 1))
        taken = self.actions.to_env_tensors(self.greedy(outputs, features.get(MASK)))[""]
        return outputs, torch.cat([hidden, cell, latents, action_features(self.actions, taken)], 1)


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


def action_features(actions: Actions, taken: Tensor) -> Tensor:
    """Turn the environment's actions into the memory's input: one-hot choices, or a Box with its bounds at ±1."""
    flat = taken.reshape(-1, actions.size)
    if isinstance(actions, BoxActions):
        radius = torch.tensor(actions.radius)
        return ((flat - torch.tensor(actions.centre)) / radius.where(radius > 0, 1)).float()
    assert isinstance(actions, DiscreteActions)
    chosen = flat.long() - torch.tensor(actions.start)
    return torch.cat([chosen[:, slot, None] == torch.arange(n) for slot, n in enumerate(actions.choices)], 1).float()


def _widths(weights: State, stack: str) -> list[int]:
    """Return the outputs of each of a stack's layers, in order."""
    numbers = sorted({int(name.split(".")[1]) for name in weights if name.startswith(f"{stack}.")})
    return [len(weights[f"{stack}.{number}.bias"]) for number in numbers]
