"""Twin delayed DDPG (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016) as its special case."""

import numpy as np
from gymnasium import spaces
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.common.action_noise import ActionNoiseConfig, NoisyOffPolicy
from lab.agent.algorithms.off_policy import Critics, OffPolicyConfig, fit_critics
from lab.agent.algorithms.sac import SoftActorCritic
from lab.agent.answers import Answers, critics_answers
from lab.agent.memory.replay import Batch
from lab.agent.nets.losses import ValueLoss
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.target import Target
from lab.agent.records import Choice, Features
from lab.agent.schedules import Schedule, constant
from lab.maths.losses import td_target
from lab.spec.config import NonNegative, PositiveCount


class TD3Config(OffPolicyConfig):
    explore_var_spec: Schedule = constant(0.1)
    """The standard deviation of the Gaussian noise on actions, whose bounds are ±1."""
    action_noise: ActionNoiseConfig | None = None
    """Noise that is correlated over time, in place of the Gaussian. `explore_var_spec` multiplies it."""
    policy_delay: PositiveCount = 2
    """Critic steps for each step of the actor and the targets."""
    target_noise: NonNegative = 0.2
    """The standard deviation of the noise that smooths the target action."""
    target_noise_clip: NonNegative = 0.5
    """That noise's limit."""
    twin_critics: bool = True
    """Bootstrap from the lower of two critics."""


class DDPGConfig(TD3Config):
    policy_delay: PositiveCount = 1
    """Critic steps for each step of the actor and the targets."""
    target_noise: NonNegative = 0.0
    """The standard deviation of the noise that smooths the target action."""
    twin_critics: bool = False
    """Bootstrap from the lower of two critics."""


class TD3(NoisyOffPolicy):
    Config = TD3Config
    config: TD3Config
    defaults = SoftActorCritic.defaults
    action_spaces = (spaces.Box, spaces.Dict, spaces.Tuple)
    squashed = True
    logged = ("loss", "q_value", "policy_loss")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.actor = setup.actor(setup.actions.size)
        self.optimiser = Optimiser(self.actor.parameters(), setup.net)
        self.actor_target = Target(self.actor, self.optimiser, setup.net)
        self.critics = Critics(
            setup.critic(action_size=setup.actions.size) for _ in range(1 + self.config.twin_critics)
        )
        self.critic_optimiser = Optimiser(self.critics.parameters(), setup.critic_net)
        self.target = Target(self.critics, self.critic_optimiser, setup.critic_net)
        self.value_loss = ValueLoss(setup.critic_net.loss_spec)
        self.critic_step, self.actor_step = self.captured(self._critic_step), self.captured(self._actor_step)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        if self.acts_at_random:
            return Choice(self.random_actions(mask))
        action = np.tanh(self.acting_outputs(observation))
        if self.correlated_noise is None:
            noise = self.rng.standard_normal(action.shape, dtype=np.float32)
        else:
            noise = self.correlated_noise.sample(self.rng)
        return Choice((action + self.config.explore_var_spec.at(self.frame) * noise).clip(-1, 1))

    def make_answers(self) -> Answers:
        return super().make_answers() | critics_answers(self.critics)

    def learn(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        diagnostics, errors = self.critic_step(batch, self.noise(batch))
        if self.count_step(every=self.config.policy_delay):
            diagnostics = diagnostics | self.actor_step(batch)
            for target in (self.actor_target, self.target):
                if target.config.update_type == "polyak":
                    target.follow()
        return diagnostics, errors

    def policy_loss(self, batch: Batch, action: Tensor, value: Tensor) -> Tensor:
        """`value` is the first critic's, of the actor's `action`."""
        return -value.mean()

    def _critic_step(self, batch: Batch, noise: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        limit = self.config.target_noise_clip
        smoothing = (self.config.target_noise * noise).clamp(-limit, limit)
        next_action = (self.actor_target.network(batch.next_observation).tanh() + smoothing).clamp(-1, 1)
        next_value = self.target.network(batch.next_observation, next_action).amin(0)[:, 0]
        target = td_target(batch.reward, batch.discount, next_value)
        value = self.critics(batch.observation, batch.action)[:, :, 0]
        return fit_critics(batch, value, target, self.value_loss, self.critic_optimiser)

    def _actor_step(self, batch: Batch) -> dict[str, Tensor]:
        action = self.actor(batch.observation).tanh()
        with self.evaluating():
            loss = self.policy_loss(batch, action, self.critics[0](batch.observation, action))
        self.optimiser.descend(loss)
        return {"policy_loss": loss.detach()}


class DDPG(TD3):
    """DDPG (Lillicrap et al., 2016): TD3 with one critic, no delay and no target noise."""

    Config = DDPGConfig
