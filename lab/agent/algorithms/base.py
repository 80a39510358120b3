"""What every algorithm is given, and what it must do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic

import numpy as np
import torch
from gymnasium import spaces
from pydantic import model_validator
from torch import Tensor, nn
from typing_extensions import TypeVar

from lab.agent.acting import NetworkPolicy, PolicyModule
from lab.agent.actions import Actions, DiscreteActions
from lab.agent.answers import Answers, distribution_answers
from lab.agent.checkpointing.attributes import load_attributes, save_attributes
from lab.agent.distributions import Distribution
from lab.agent.memory.config import MemoryConfig
from lab.agent.nets.augmentation import shift_images
from lab.agent.nets.build import build_actor, build_network
from lab.agent.nets.config import NetConfig
from lab.agent.nets.network import Network, mode_switch
from lab.agent.nets.target import Target
from lab.agent.observations import Observations
from lab.agent.records import OUTPUTS, Choice, Features, Transition, padded_rows, select, to_tensors
from lab.agent.schedules import Schedule
from lab.engine import Captured, Engine
from lab.engine.trees import leaves_of
from lab.runtime.state import State
from lab.spec.config import Config, Fraction, Importable

Part = TypeVar("Part")
OwnConfig = TypeVar("OwnConfig", covariant=True, default=Any)
OwnMemory = TypeVar("OwnMemory", covariant=True, default=Any)

EVERY_ACTION_SPACE = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)


class AlgorithmConfig(Config):
    """The `algorithm` block of a spec."""

    name: str | Importable
    """A built-in algorithm's name, or `module:Class` for your own."""
    gamma: Fraction = 0.99
    """The discount."""

    @model_validator(mode="before")
    @classmethod
    def _complete_schedules(cls, raw: Any) -> Any:
        """A schedule that gives only some of its keys takes the others from its default."""
        if not isinstance(raw, dict):
            return raw
        completed = dict(raw)
        for key, declared in cls.model_fields.items():
            given = raw.get(key)
            if isinstance(declared.default, Schedule) and isinstance(given, dict):
                constant = str(given.get("name")).lower() == "no_decay"
                inherited = {"start_val"} if constant else {"start_val", "end_val", "start_step", "end_step"}
                completed[key] = declared.default.model_dump(include=inherited) | given
        return completed


@dataclass(frozen=True)
class Setup(Generic[OwnConfig, OwnMemory]):
    """Everything that an algorithm is built from."""

    config: OwnConfig  # the `algorithm` block
    net: NetConfig  # for the actor, or the only network
    critic_net: NetConfig
    memory: OwnMemory  # the `memory` block
    observations: Observations
    actions: Actions
    copies: int
    masked: bool  # whether the environment gives action masks
    device: torch.device
    rng: np.random.Generator  # the source of all of the algorithm's randomness
    engine: Engine = field(default_factory=Engine)  # replays the captured steps

    @property
    def num_envs(self) -> int:
        return self.copies

    @property
    def discrete_actions(self) -> DiscreteActions:
        """`actions`, for algorithms whose `action_spaces` are all discrete."""
        assert isinstance(self.actions, DiscreteActions)
        return self.actions

    def actor(
        self,
        policy_outputs: int,
        value_outputs: int = 0,
        *,
        encoder_of: Network | None = None,
        trunk_of: Network | None = None,
    ) -> Network:
        """Build the network that acts: a policy, with a value if they share a trunk, or just action values."""
        shared = {"encoder_of": encoder_of, "trunk_of": trunk_of}
        return build_actor(self.net, self.observations, policy_outputs, value_outputs, **shared).to(self.device)

    def critic(
        self,
        outputs: int = 1,
        action_size: int = 0,
        *,
        encoder_of: Network | None = None,
        trunk_of: Network | None = None,
    ) -> Network:
        """Build a further network, perhaps on the very encoder of another, or on all of it but the output layer."""
        shared = {"encoder_of": encoder_of, "trunk_of": trunk_of}
        return build_network(self.critic_net, self.observations, 0, outputs, action_size, **shared).to(self.device)


class Algorithm(ABC):
    """Acts, observes and updates, in plain PyTorch.

    Attributes that are networks, optimisers, tensors, arrays, plain values or containers of those, or that have
    `state_dict` and `load_state_dict`, are saved and restored without further code.
    """

    Config: ClassVar[type[AlgorithmConfig]] = AlgorithmConfig
    Memory: ClassVar[type[MemoryConfig]] = MemoryConfig
    defaults: ClassVar[dict[str, dict[str, Any]]] = {}  # for the `net`, `critic_net` and `memory` blocks
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = EVERY_ACTION_SPACE
    offline: ClassVar[bool] = False  # whether it learns from a dataset alone
    bootstraps: ClassVar[bool] = True  # offline, whether it needs rewards and next observations
    squashed: bool = False  # whether Box actions are the tanh of the actor's outputs
    learns_sequences: ClassVar[bool] = False  # whether it can train networks with `recurrent`
    projects_weights: ClassVar[bool] = False  # whether it changes them between its optimisers' steps
    kept_info: tuple[str, ...] = ()  # keys of each step's `info` to keep among its extras
    logged: ClassVar[tuple[str, ...]] = ("loss",)  # the diagnostics that `update` reports
    _rebuilt: ClassVar[tuple[str, ...]] = ("setup", "config", "set_training")  # a resumed run makes these anew

    config: AlgorithmConfig  # a subclass declares its own `Config` here too, for type checkers
    actor: Network  # by default, its first outputs score each choice or are the Box action

    def __init__(self, setup: Setup) -> None:
        self.setup, self.config, self.rng = setup, setup.config, setup.rng
        self.frame = 0
        self.opt_step = 0  # minibatch updates
        self.warm_started = False  # whether the actor began as another run's
        self.diagnostics = dict.fromkeys(self.logged, math.nan)

    @abstractmethod
    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        """Choose an exploring action for each environment."""

    @abstractmethod
    def observe(self, transition: Transition) -> bool:
        """Remember a step, and say whether an update is due. `frame` already counts the step."""

    @abstractmethod
    def update(self) -> dict[str, Any]:
        """Do a round of learning, add its minibatches to `opt_step`, and return its diagnostics."""

    def make_policy_module(self) -> PolicyModule:
        """Return the module that acts, made of this algorithm's own networks."""
        return NetworkPolicy(self.actor, self.setup.actions, self.squashed)

    def make_answers(self) -> Answers:
        """Return what the trained policy can be asked. By default, whatever follows from `self.distribution`.

        This is called on a new instance, whose modules have the trained weights and whose other attributes are fresh.
        """
        distribution = getattr(self, "distribution", None)
        return distribution_answers(distribution, self.squashed) if isinstance(distribution, Distribution) else {}

    def acting_outputs(self, observation: Features) -> np.ndarray:
        """Within `act`, return the policy's (N, outputs). One that is more than a plain actor has already been run."""
        return observation[OUTPUTS] if OUTPUTS in observation else self.actor.predict(observation)

    def tensors(self, record: Any) -> Any:
        """Return a record of arrays as tensors on the algorithm's device."""
        return to_tensors(record, self.setup.device)

    def augment(self, observation: Features) -> Features:
        return shift_images(observation, self.setup.net.img_pad, self.rng)

    def captured(self, step: Callable[..., Any]) -> Captured:
        """Return `step`, a function of tensors and numbers, in a form that is recorded once and then replayed.

        Call this in `__init__`. Where a replay would go wrong, the step runs in PyTorch and the log says why.
        """
        return self.setup.engine.capture(step)

    def count_step(self, every: int = 1) -> bool:
        """Add a gradient step to `opt_step`, and say whether it is an `every`-th one. This works in a captured step."""

        def count() -> bool:
            self.opt_step += 1
            return self.opt_step % every == 0

        return self.setup.engine.live(count)

    def draw(self, sample: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        """Return `sample(self.rng)` as a tensor. In a captured step, each replay draws afresh."""
        return self.tensors(self.setup.engine.live(lambda: np.asarray(sample(self.rng))))

    def padded(self, samples: Any) -> tuple[Any, np.ndarray]:
        """Return a record of arrays, and the weight that each of its rows has in a mean.

        Whole episodes make batches of any size, so rows of no weight fill them up, unless a network might mix its rows.
        """
        count = len(leaves_of(samples)[0])
        if getattr(self.setup.memory, "episodic", False) and self.actor.keeps_rows_apart:
            samples = select(samples, padded_rows(count))
        return samples, (np.arange(len(leaves_of(samples)[0])) < count) / np.float32(count)

    def parts(self, kind: type[Part]) -> dict[str, Part]:
        return {name: part for name, part in vars(self).items() if issubclass(type(part), kind)}

    @cached_property
    def set_training(self) -> Callable[[bool], None]:
        """Switches batch normalisation, dropout and their like. It is on during `update` only."""
        return mode_switch(list(self.parts(nn.Module).values()))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Within an update, use the networks as they are used for acting."""
        self.set_training(False)
        try:
            yield
        finally:
            self.set_training(True)

    def scheduled(self) -> dict[str, float]:
        """Return each schedule's value now, named as its key without `_spec`."""
        return {
            key.removesuffix("_spec"): value.at(self.frame) for key, value in self.config if isinstance(value, Schedule)
        }

    def state_dict(self) -> State:
        return save_attributes(self)

    def load_state_dict(self, state: State) -> None:
        load_attributes(self, state)


def networks_of(algorithm: Algorithm) -> dict[str, Network]:
    """Return every network, targets included, by its path among the attributes."""
    targets = {name: target.network for name, target in algorithm.parts(Target).items()}
    modules = algorithm.parts(nn.Module) | targets
    layers = (layer for name, module in modules.items() for layer in module.named_modules(prefix=name))
    return {name: layer for name, layer in layers if isinstance(layer, Network)}
