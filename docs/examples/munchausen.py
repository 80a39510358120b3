"""Munchausen DQN (Vieillard et al., 2020): soft Q-learning whose reward also holds the action's log-probability."""

import torch
from gymnasium import spaces
from torch.nn.functional import smooth_l1_loss

from lab.agent import Choice, OffPolicy, OffPolicyConfig, Optimiser, Schedule, Target, masked


class MunchausenConfig(OffPolicyConfig):
    explore_var_spec: Schedule = Schedule(start_val=1.0, end_val=0.05, end_step=5000)
    """Epsilon."""
    temperature: float = 0.03
    """How soft the implied policy is."""
    bonus: float = 0.9
    """The weight of the log-probability in the reward."""


class Munchausen(OffPolicy):
    Config = MunchausenConfig
    defaults = {"net": {"hid_layers": [64, 64], "update_type": "replace", "update_frequency": 200}}
    action_spaces = (spaces.Discrete,)

    def __init__(self, setup):
        super().__init__(setup)
        self.actor = setup.actor(setup.actions.choices[0])
        self.optimiser = Optimiser(self.actor.parameters(), setup.net)
        self.target = Target(self.actor, self.optimiser, setup.net)
        self.step = self.captured(self._step)

    def act(self, observation, mask):
        actions = self.setup.actions
        action = actions.best(self.actor.predict(observation), mask)
        explores = self.rng.random(len(action)) < self.config.explore_var_spec.at(self.frame)
        action[explores] = actions.random(len(action), mask, self.rng)[explores]
        return Choice(action)

    def learn(self, batch):
        self.count_step()
        return self.step(batch)

    def _step(self, batch):
        tau = self.config.temperature
        with torch.no_grad():
            log_policy = masked(self.target.network(batch.observation) / tau, batch.mask).log_softmax(1)
            bonus = (tau * log_policy.gather(1, batch.action)[:, 0]).clamp(min=-1)
            soft_value = tau * masked(self.target.network(batch.next_observation) / tau, batch.next_mask).logsumexp(1)
            target = batch.reward + self.config.bonus * bonus + batch.discount * soft_value
        value = self.actor(batch.observation).gather(1, batch.action)[:, 0]
        loss = batch.mean(smooth_l1_loss(value, target, reduction="none"))
        self.optimiser.descend(loss)
        if self.setup.net.update_type == "polyak":
            self.target.follow()
        return {"loss": loss}, target - value
