"""The actor that SAC and IQL have in common: a distribution over actions, learnt from replay."""

import numpy as np
import torch
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.common.action_noise import NoisyOffPolicy
from lab.agent.algorithms.common.gsde import StateDependentGaussian, stochastic_policy
from lab.agent.distributions import Gaussian, free_parameters
from lab.agent.nets.optimiser import Optimiser
from lab.agent.records import OUTPUTS, Choice, Features


class StochasticActor(NoisyOffPolicy):
    """Explores by sampling its policy: a categorical one, or the tanh of a Gaussian."""

    squashed = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.actor, self.distribution = stochastic_policy(setup, 0, learns_features=True)
        self.continuous = isinstance(self.distribution, Gaussian)
        self.optimiser = Optimiser([*self.actor.parameters(), *free_parameters(self.distribution)], setup.net)
        self.acting_step = setup.engine.capture(self._acting_step, optional=True)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        if self.acts_at_random:
            return Choice(self.random_actions(mask))
        if type(self.distribution) is StateDependentGaussian:
            return Choice(np.tanh(self.distribution.explore(self, observation).action))
        if (noise := self.correlated_noise) is not None:
            return Choice(self.acting_step.arrays(observation, noise.sample(self.rng) / noise.std))
        if type(self.distribution) is Gaussian and self.acting_step.is_replayed and OUTPUTS not in observation:
            shape = len(next(iter(observation.values()))), self.distribution.size  # replayed sampling beats NumPy's
            return Choice(self.acting_step.arrays(observation, self.rng.standard_normal(shape, dtype=np.float32)))
        sample = self.distribution.sample(self.acting_outputs(observation), mask, self.rng)
        return Choice(np.tanh(sample) if self.continuous else sample)

    @torch.no_grad()
    def _acting_step(self, observation: Features, noise: Tensor) -> Tensor:
        assert isinstance(self.distribution, Gaussian)
        outputs = observation[OUTPUTS] if OUTPUTS in observation else self.actor(observation)
        return self.distribution.squash(outputs, noise)[0]
