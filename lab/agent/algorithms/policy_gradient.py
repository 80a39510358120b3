"""What Reinforce, ActorCritic and PPO have in common: a stochastic policy, a rollout, and perhaps a critic."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lab.agent.algorithms.base import EVERY_ACTION_SPACE, Algorithm, AlgorithmConfig, Setup
from lab.agent.algorithms.common.gsde import GSDEConfig, StateDependentGaussian, stochastic_policy
from lab.agent.answers import Answers
from lab.agent.distributions import free_parameters
from lab.agent.memory.config import MemoryConfig, RolloutConfig
from lab.agent.memory.rollout import Rollout, Trajectories
from lab.agent.nets.losses import ValueLoss
from lab.agent.nets.optimiser import Optimiser, descend_together
from lab.agent.records import Array, Choice, Features, Transition, extras_of, padded_rows, select
from lab.agent.running import RunningSpread
from lab.agent.schedules import Schedule, constant
from lab.maths.returns import gae
from lab.spec.config import NonNegative

DEFAULT_NET: dict[str, Any] = {
    "hid_layers": [64, 64],
    "hid_layers_activation": "Tanh",
    "init_fn": "orthogonal_",
    "actor_init_std": 0.01,
    "critic_init_std": 1.0,
    "log_std_init": -0.5,
    "clip_grad_val": 0.5,
}
SCALED_VALUE_LIMIT = 10.0
_VALUE_CHUNK = 1024  # rows per forward pass, which bounds the memory that images take


class PolicyGradientConfig(AlgorithmConfig):
    entropy_coef_spec: Schedule | None = constant(0.0)
    """The weight of the entropy bonus."""

    def entropy_coef(self, frame: int) -> float:
        return 0.0 if self.entropy_coef_spec is None else self.entropy_coef_spec.at(frame)


class CriticConfig(PolicyGradientConfig):
    val_loss_coef: NonNegative = 0.5
    """The weight of the value loss."""
    normalize_v_targets: bool = False
    """In the value loss, divide values and targets by the targets' running std, if above 1, and clip them to ±10."""
    joint_grad_norm: bool = False
    """`net.clip_grad_val` limits one norm over the actor's and the critic's gradients together."""
    gsde: GSDEConfig | None = None
    """Explore Box actions with state-dependent noise that is held for several steps (gSDE); `{}` for its defaults."""


class Samples(NamedTuple, Generic[Array]):
    """B steps of a rollout: tensors, or as `Samples[np.ndarray]` arrays."""

    observation: Features
    mask: Array | None  # bool (B, choices)
    action: Array  # (B, slots or dimensions)
    outputs: Array | None  # (B, outputs) of the actor when it chose the action
    value: Array  # (B,)
    advantage: Array  # (B,)
    target: Array  # (B,) for the value

    @property
    def extras(self) -> dict[str, Array]:
        return extras_of(self.observation)


class Judgement(NamedTuple):
    """The current networks' evaluation of B steps. Each is (B,)."""

    log_prob: Tensor
    entropy: Tensor
    value: Tensor


def standardise(advantage: Tensor) -> Tensor:
    """A lone sample has no standard deviation, and is left as it is."""
    if len(advantage) == 1:
        return advantage
    std, mean = torch.std_mean(advantage)
    return (advantage - mean) / (std + 1e-8)


class PolicyGradient(Algorithm):
    """Samples from its policy and fills a rollout."""

    Config: ClassVar[type[AlgorithmConfig]] = PolicyGradientConfig
    config: PolicyGradientConfig
    Memory: ClassVar[type[MemoryConfig]] = RolloutConfig
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = (*EVERY_ACTION_SPACE, spaces.Dict, spaces.Tuple)

    def __init__(self, setup: Setup, rollout: Rollout, value_outputs: int = 0) -> None:
        super().__init__(setup)
        self.rollout = rollout
        rollout.check_room(setup.observations)
        self.actor, self.distribution = stochastic_policy(setup, value_outputs, learns_features=False)
        self.optimiser = Optimiser([*self.actor.parameters(), *free_parameters(self.distribution)], setup.net)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        if type(self.distribution) is StateDependentGaussian:
            return self.distribution.explore(self, observation)
        outputs = self.acting_outputs(observation)
        return Choice(self.distribution.sample(outputs, mask, self.rng), outputs)

    def observe(self, transition: Transition) -> bool:
        return self.rollout.add(transition)


class PolicyGradientWithCritic(PolicyGradient):
    """Adds a value: from its own network, or as the last output of a shared one."""

    Config: ClassVar[type[AlgorithmConfig]] = CriticConfig
    config: CriticConfig
    n_step: int | None = None  # returns are bootstrapped after at most this many steps

    def __init__(self, setup: Setup, rollout: Rollout, symlog: bool = False) -> None:
        super().__init__(setup, rollout, value_outputs=int(setup.net.shared))
        self.critic = None if setup.net.shared else setup.critic()
        self.critic_optimiser = None if self.critic is None else Optimiser(self.critic.parameters(), setup.critic_net)
        self.value_loss = ValueLoss(setup.critic_net.loss_spec, symlog)
        self.target_spread = RunningSpread()
        self._old_log_prob = setup.engine.capture(self.old_log_prob, optional=True)

    def make_answers(self) -> Answers:
        return super().make_answers() | {
            "value": lambda asked: (asked.outputs if self.critic is None else self.critic(asked.features))[:, -1]
        }

    def judge(self, observation: Features, action: Tensor, mask: Tensor | None) -> Judgement:
        outputs = self.actor(observation)
        value = outputs if self.critic is None else self.critic(observation)
        return Judgement(*self.distribution.judge(outputs, action, mask), value[:, -1])

    def descend(self, loss: Tensor) -> None:
        optimisers = [self.optimiser, self.critic_optimiser] if self.critic_optimiser else [self.optimiser]
        joint = getattr(self.config, "joint_grad_norm", False)  # a subclass may have a config of its own
        descend_together(loss, optimisers, self.setup.net.clip_grad_val if joint else None)

    def values(self, observation: Features) -> np.ndarray:
        network = self.critic or self.actor
        count = len(next(iter(observation.values())))
        if count < _VALUE_CHUNK and network.captured and network.keeps_rows_apart:
            observation = select(observation, padded_rows(count))
        chunks = [select(observation, slice(row, row + _VALUE_CHUNK)) for row in range(0, count, _VALUE_CHUNK)]
        with self.evaluating():
            return np.concatenate([network.predict(chunk)[:, -1] for chunk in chunks])[:count]

    def estimate(
        self, steps: Trajectories, lam: float, values_of: Callable[[Features], np.ndarray] | None = None
    ) -> Samples[np.ndarray]:
        """Return the rollout's samples with GAE advantages; `lam` 1 gives n-step or Monte Carlo ones."""
        values_of = values_of or self.values
        value = (
            steps.outputs[:, -1] if self.critic is None and steps.outputs is not None else values_of(steps.observation)
        )
        next_value = steps.next_values(value, values_of(steps.cut_observation))
        stops = steps.cut.copy()
        if self.n_step:
            stops[self.n_step - 1 :: self.n_step] = True
        advantage = gae(
            steps.reward, value.reshape(next_value.shape), next_value, steps.terminal, stops, self.config.gamma, lam
        )
        advantage = advantage.astype(np.float32).ravel()
        samples = Samples(
            steps.observation, steps.mask, steps.action, steps.outputs, value, advantage, value + advantage
        )
        samples = samples if steps.rows is None else select(samples, steps.rows)
        if self.config.normalize_v_targets:
            self.target_spread.update(samples.target)
        return samples

    @property
    def value_scale(self) -> float:
        return max(1.0, self.target_spread.std)

    def fit(self, value: Tensor, target: Tensor, scale: Tensor | float) -> Tensor:
        """Return each sample's value loss."""
        if self.config.normalize_v_targets:
            value, target = ((each / scale).clamp(-SCALED_VALUE_LIMIT, SCALED_VALUE_LIMIT) for each in (value, target))
        return self.value_loss(value, target)

    @torch.no_grad()
    def old_log_prob(self, samples: Samples) -> Tensor:
        assert samples.outputs is not None
        return self.distribution.judge(samples.outputs, samples.action, samples.mask)[0]

    def rollout_log_prob(self, samples: Samples[np.ndarray]) -> Tensor:
        """Return each action's (B,) log-probability under the policy that chose it."""
        return self._old_log_prob(self.tensors(samples._replace(observation={})))
