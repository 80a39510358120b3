"""PPO with random network distillation (Burda et al., 2018): a bonus for observations that are still unfamiliar.

A predictor learns to copy a fixed random network, so its error is large wherever the agent has seldom been. Here the
bonus joins the reward under one critic; the paper has two. Set `env.normalize_obs` if features differ in scale.
"""

import numpy as np
import torch

from lab.agent import PPO, Optimiser, PPOConfig, RunningSpread, select, shuffled_minibatches


class RNDConfig(PPOConfig):
    bonus: float = 0.1
    """The weight of the predictor's error, in units of its running standard deviation."""
    embedding_size: int = 32
    """The outputs of the random network."""


class RND(PPO):
    Config = RNDConfig

    def __init__(self, setup):
        super().__init__(setup)
        self.random_network = setup.critic(self.config.embedding_size)
        self.predictor = setup.critic(self.config.embedding_size)
        self.predictor_optimiser = Optimiser(self.predictor.parameters(), setup.critic_net)
        self.novelty_spread = RunningSpread()
        self.distil = self.captured(self._distil)

    def novelty(self, observation):
        with self.evaluating():
            return np.square(self.predictor.predict(observation) - self.random_network.predict(observation)).mean(1)

    def estimate(self, steps, lam, values_of=None):
        """Reward each step for the novelty of where it led, and then make the rollout familiar."""
        novelty = steps.next_values(self.novelty(steps.observation), self.novelty(steps.cut_observation))
        self.novelty_spread.update(novelty.ravel())
        bonus = self.config.bonus * novelty / (self.novelty_spread.std + 1e-8)
        for _ in range(self.config.training_epoch):
            for indices in shuffled_minibatches(self.rng, novelty.size, self.config.minibatch_size):
                self.distil(self.tensors(select(steps.observation, indices)))
        return super().estimate(steps._replace(reward=steps.reward + bonus), lam, values_of)

    def _distil(self, observation):
        with torch.no_grad(), self.evaluating():
            embedding = self.random_network(observation)
        self.predictor_optimiser.descend((self.predictor(observation) - embedding).square().mean())
