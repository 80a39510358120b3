"""Self-imitation learning (Oh et al., 2018): also repeat past actions whose return beat the critic's value."""

from typing import Any

import numpy as np
from torch import Tensor

from lab.agent.algorithms.actor_critic import ActorCritic, ActorCriticConfig
from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.policy_gradient import PolicyGradientWithCritic
from lab.agent.algorithms.ppo import PPO, PPOConfig
from lab.agent.memory.config import SelfImitationMemoryConfig
from lab.agent.memory.replay import Batch, Replay
from lab.agent.memory.rollout import Episodes
from lab.agent.records import Transition, select
from lab.maths.losses import self_imitation_losses
from lab.maths.returns import discounted_returns
from lab.spec.config import Config, NonNegative, PositiveCount


class SelfImitationConfig(Config):
    sil_policy_loss_coef: NonNegative = 0.1
    """The weight of -A·log π, where A = max(return - value, 0)."""
    sil_val_loss_coef: NonNegative = 0.01
    """The weight of A²/2."""
    training_iter: PositiveCount = 1
    """Batches of past steps drawn after each on-policy update."""
    training_batch_iter: PositiveCount = 1
    """Gradient steps on each of them."""


class SILConfig(SelfImitationConfig, ActorCriticConfig):
    pass


class PPOSILConfig(SelfImitationConfig, PPOConfig):
    pass


class SelfImitation(PolicyGradientWithCritic):
    """Adds the replay of good episodes to an on-policy algorithm."""

    Memory = SelfImitationMemoryConfig
    learns_sequences = False
    config: SILConfig | PPOSILConfig

    def __init__(self, setup: Setup[Any, SelfImitationMemoryConfig]) -> None:
        super().__init__(setup)  # type: ignore[call-arg]  # goes to the on-policy algorithm
        prioritised = setup.memory.sil_replay_name == "PrioritizedReplay"
        self.episodes = Episodes(setup.observations, setup.num_envs)
        # Its rewards are whole returns, and episodes go in one after another.
        self.replay = Replay(
            setup.memory, setup.observations, setup.actions, 1, gamma=0, prioritised=prioritised, masked=setup.masked
        )
        self.diagnostics["sil_loss"] = np.nan
        self.imitation_step = self.captured(self._imitate)

    def observe(self, transition: Transition) -> bool:
        for episode, env in zip(self.episodes.add(transition), np.flatnonzero(transition.ended), strict=True):
            value = (self.critic or self.actor).predict(select(transition.next_observation, [env]))[0, -1]
            returns = discounted_returns(episode.reward, episode.terminal, episode.ended, value, self.config.gamma)
            self.replay.add(episode._replace(reward=returns))
        return super().observe(transition)

    def update(self) -> dict[str, Any]:
        diagnostics = super().update()  # type: ignore[safe-super]
        for _ in range(self.config.training_iter if len(self.replay) else 0):
            batch, indices = self.replay.sample(self.rng, self.frame)
            batch = self.tensors(batch)
            for _ in range(self.config.training_batch_iter):
                augmented = batch._replace(observation=self.augment(batch.observation))
                diagnostics["sil_loss"], advantage = self.imitation_step(augmented)
                self.count_step()
            self.replay.reprioritise(indices, advantage)
        return diagnostics

    def _imitate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        new = self.judge(batch.observation, batch.action, batch.mask)
        advantage = (batch.reward - new.value).clamp(min=0)
        policy_losses, value_losses = self_imitation_losses(new.log_prob, advantage)
        loss = batch.mean(
            self.config.sil_policy_loss_coef * policy_losses + self.config.sil_val_loss_coef * value_losses
        )
        self.descend(loss)
        return loss.detach(), advantage.detach()


class SIL(SelfImitation, ActorCritic):
    Config = SILConfig
    config: SILConfig


class PPOSIL(SelfImitation, PPO):
    """PPO with self-imitation."""

    Config = PPOSILConfig
    config: PPOSILConfig
