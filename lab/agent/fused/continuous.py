"""SAC with Box actions, TD3 and DDPG. A round's sampling, gradient steps and target updates are one compiled call."""

from typing import Any

import numpy as np

from lab.agent.algorithms.sac import SoftActorCritic
from lab.agent.algorithms.td3 import TD3
from lab.agent.distributions import Gaussian
from lab.agent.fused.continuous_steps import DIAGNOSTICS, Learner, Temperature, act, learn
from lab.agent.fused.core.compiling import compiled
from lab.agent.fused.core.network import BLOCK
from lab.agent.fused.mirror import mirror_loss, mirror_policy, workspace
from lab.agent.fused.off_policy import OffPolicyEngine
from lab.agent.records import Choice, Features

_CRITIC_DIAGNOSTICS = DIAGNOSTICS[:2]


class ContinuousEngine(OffPolicyEngine):
    def __init__(self, algorithm: SoftActorCritic | TD3) -> None:
        size = algorithm.setup.actions.size
        super().__init__(algorithm, action_inputs=size)
        options, actor = dict(self.config), self.mirror(algorithm.actor)
        soft = isinstance(algorithm, SoftActorCritic)
        self.learner = Learner(
            soft=soft,
            actor=actor,
            target_actor=actor if soft else self.mirror(self.algorithm.actor_target.network),
            critics=[self.mirror(critic, takes_action=True) for critic in algorithm.critics],
            target_critics=[self.mirror(critic, takes_action=True) for critic in self.algorithm.target.network],
            actor_descent=self.descents[algorithm.optimiser],
            critic_descent=self.descents[algorithm.critic_optimiser],
            followers=self.followers,
            policy=mirror_policy(self.algorithm.distribution if soft else Gaussian(size, None, self.setup.device)),
            temperatures=[self._temperature(algorithm)] if isinstance(algorithm, SoftActorCritic) else [],
            value_fit=mirror_loss(self.setup.critic_net.loss_spec, options.get("symlog", False)),
            policy_delay=self.config.policy_delay,
            target_noise=options.get("target_noise", 0.0),
            target_noise_clip=options.get("target_noise_clip", 0.0),
            sampler=self.sampler,
            action=self.replay.ring.arrays["action"],
            fractions=self.fractions,
            critic_noise=np.zeros((self.fractions.size, size), np.float32),
            actor_noise=np.zeros((self.fractions.size * soft, size), np.float32),
            action_inputs=self.inputs[self.features :],
            offset=workspace(size),
            log_prob=np.zeros(BLOCK),
            diagnostics=np.zeros(len(DIAGNOSTICS)),
        )
        batches, learner = len(self.fractions), self.learner
        noises = (np.split(noise, batches) for noise in (learner.critic_noise, learner.actor_noise))
        self._draws = list(zip(self.fractions, *noises, strict=True))
        self._act, self._learn = compiled(act), compiled(learn)

    def _temperature(self, algorithm: SoftActorCritic) -> Temperature:
        return Temperature(
            descent=self.descents[algorithm.alpha_optimiser],
            learned=self.config.fixed_alpha is None,
            target_entropy=float(algorithm.target_entropy(None)),
            lowest=self.config.log_alpha_min,
            highest=self.config.log_alpha_max,
        )

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        if self.algorithm.acts_at_random:
            return self.algorithm.act(observation, mask)
        rows, learner = self.rows_of(observation), self.learner
        noise = self.rng.standard_normal((len(rows), learner.policy.size), dtype=np.float32)
        self._act(learner, rows, noise, 0.0 if learner.soft else self.config.explore_var_spec.at(self.algorithm.frame))
        return Choice(noise)

    def update(self) -> dict[str, Any]:
        rng, learner, done, actor_steps = self.rng, self.learner, self.algorithm.opt_step, False
        self.begin_round()
        for step, (fractions, critic_noise, actor_noise) in enumerate(self._draws, done + 1):
            rng.random(out=fractions)
            rng.standard_normal(out=critic_noise, dtype=np.float32)
            if step % learner.policy_delay == 0:
                rng.standard_normal(out=actor_noise, dtype=np.float32)
                actor_steps = True
        self._learn(learner, done)
        self.end_round(len(self._draws))
        names = self.algorithm.logged if actor_steps else _CRITIC_DIAGNOSTICS
        return dict(zip(names, learner.diagnostics.tolist(), strict=False))
