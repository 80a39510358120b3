"""A trained policy: from an environment's observation to its action, with nothing of training left."""

from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from lab.agent.actions import Actions, DiscreteActions, describe_actions
from lab.agent.algorithms.base import Algorithm
from lab.agent.distributions import free_parameters
from lab.agent.nets.build import build_network
from lab.agent.nets.config import CustomConfig, net_kind
from lab.agent.nets.network import Network, load_weights, weights_of
from lab.agent.observations import Observations
from lab.agent.policy.intake import Intake
from lab.agent.records import Features, to_tensors
from lab.env.random_actor import RandomActor
from lab.env.spaces import Batched
from lab.experience.spaces import space_from_json, space_to_json
from lab.runtime.state import State
from lab.util.errors import InputError


def policy_state(algorithm: Algorithm) -> State:
    """Return all that `Policy.from_state` needs, and the other weights that a warm start can use."""
    observations = algorithm.setup.observations
    state: State = {
        "kind": "network",
        "observation_space": space_to_json(observations.space),
        "action_space": space_to_json(algorithm.setup.actions.space),
        "observations": observations.settings,
        "normaliser": observations.normaliser and observations.normaliser.state_dict(),
        "squashed": algorithm.squashed,
        "masked": algorithm.setup.masked,
        "weights": {name: weights_of(module) for name, module in trained_modules(algorithm).items()},
        "critic_activation": algorithm.setup.critic_net.hid_layers_activation,
        "net": None,
    }
    if actor := getattr(algorithm, "actor", None):
        outputs = actor.head.out_features - actor.config.dueling
        distribution = getattr(algorithm, "distribution", None)
        state |= {
            "net": actor.config.model_dump(mode="json"),
            "outputs": outputs,
            "policy_outputs": getattr(distribution, "outputs", outputs),  # any others are a shared trunk's value
        }
    return state


def trained_modules(algorithm: Algorithm) -> dict[str, nn.Module]:
    modules = algorithm.parts(nn.Module)
    if free := free_parameters(getattr(algorithm, "distribution", None)):
        modules["distribution"] = nn.ParameterList(free)
    return modules


class Policy:
    """Acts deterministically. A policy that looks at several observations remembers them until `reset`."""

    def __init__(
        self, observations: Observations, actions: Actions, network: Network | None, squashed: bool, masked: bool
    ) -> None:
        self.observation_space, self.action_space = observations.space, actions.space
        self.observations, self.actions, self.network, self.squashed = observations, actions, network, squashed
        self.masked = masked
        self._intake = Intake(observations.space, actions.space, masked)
        self._random = RandomActor(actions.space, seed=0)
        self._past: Features | None = None

    @classmethod
    def from_state(cls, state: State, trust: bool = False) -> Self:
        observations = Observations(space_from_json(state["observation_space"]), **state["observations"])
        if observations.normaliser is not None:
            observations.normaliser.load_state_dict(state["normaliser"])
        network = None
        if state["net"] is not None:
            config = net_kind(state["net"]["type"])[1].model_validate(state["net"])
            if isinstance(config, CustomConfig) and not trust:
                raise InputError(
                    f"this policy's network is {config.type}, and importing that runs its code; "
                    "if you trust it, say --trust (in Python, trust=True)"
                )
            with torch.random.fork_rng(devices=[]):
                network = build_network(config.model_copy(update={"init_fn": None}), observations, 0, state["outputs"])
            load_weights(network, state["weights"]["actor"])
        policy = cls(
            observations,
            describe_actions(space_from_json(state["action_space"])),
            network,
            state["squashed"],
            state["masked"],
        )
        policy._intake.learn_preprocessing(state)
        return policy

    def act(self, observation: Any, mask: Any = None) -> Any:
        """Return the environment's action for one raw observation.

        `mask` is its `info["action_mask"]` or `action_masks()`, if any. One in the observation is found unasked.
        """
        batch, allowed = self._intake.read(observation, mask)
        action = self.act_batch(batch, allowed, np.array([False]))[0]
        return int(action) if isinstance(self.action_space, spaces.Discrete) else action

    def reset(self) -> None:
        """Forget the episode so far. Call this when a new one starts."""
        self._past = None

    def act_batch(self, observation: Batched, mask: np.ndarray | None, starts: np.ndarray) -> np.ndarray:
        """Return an action for each environment. `starts` flags those that begin an episode."""
        if self.network is None:
            return self._random.act_batch(observation, mask, starts)
        past = None if starts.all() else self._past
        self._past = self.observations.remember(past, self.observations.encode(observation), starts)
        features = self.observations.normalise(self._past)
        if self.network.recurrent is None:
            outputs = self.network.predict(features)
        else:
            with torch.no_grad():
                state = self.network.recurrent.initial_state(len(starts)) if past is None else self._state
                tensors = to_tensors(features, torch.device("cpu"))
                unrolled, self._state = self.network.unroll(tensors, state, torch.tensor(starts))
            outputs = unrolled.numpy()
        if isinstance(self.actions, DiscreteActions):
            return self.actions.to_env(self.actions.best(outputs, mask))
        action = outputs[:, : self.actions.size]
        return self.actions.to_env(np.tanh(action) if self.squashed else action)
