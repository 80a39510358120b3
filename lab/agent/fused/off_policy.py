"""What the two families that learn from replay have in common on the Python side."""

import math

import numpy as np

from lab.agent.algorithms.off_policy import OffPolicy
from lab.agent.fused.core.optimiser import Follower
from lab.agent.fused.core.replay import Sampler
from lab.agent.fused.engine import Engine, mask_of
from lab.agent.fused.mirror import flat
from lab.agent.nets.target import Target


class OffPolicyEngine(Engine):
    def __init__(self, algorithm: OffPolicy, action_inputs: int = 0) -> None:
        super().__init__(algorithm, action_inputs)
        self.replay = algorithm.replay
        self.sampler = self._sampler()
        self.fractions = np.zeros((self.config.training_iter, self.setup.memory.batch_size))  # choose a round's batches
        periodic = algorithm.periodic_targets()
        followers = {
            target: Follower(
                target=flat(target.weights),
                online=flat(target.optimiser.weights),
                rate=target.rate,
                periodic=target in periodic,
                due=False,
            )
            for target in algorithm.parts(Target).values()
        }
        self.followers = list(followers.values())
        self._periodic = {target: followers[target] for target in periodic}

    def begin_round(self) -> None:
        """Tell compiled code what has changed since the last round."""
        frame, sampler, priorities = self.algorithm.frame, self.sampler, self.replay.priorities
        self.read_learning_rates()
        sampler.added = self.replay.ring.added
        if priorities is not None:
            sampler.known, sampler.highest[0] = priorities.known, priorities.highest
            sampler.beta = self.setup.memory.beta_spec.at(frame)
        for target, follower in self._periodic.items():
            follower.due = target.due(frame)

    def end_round(self, steps: int) -> None:
        self.algorithm.opt_step += steps
        if (priorities := self.replay.priorities) is not None:
            priorities.known, priorities.highest = self.sampler.added, float(self.sampler.highest[0])

    def _sampler(self) -> Sampler:
        replay, memory, normaliser = self.replay, self.setup.memory, self.setup.observations.normaliser
        arrays, size = replay.ring.arrays, memory.batch_size
        clip = normaliser.clip if normaliser else self.setup.observations.clip
        return Sampler(
            observation=arrays["vector"],
            next_observation=arrays["next_vector"],
            next_mask=mask_of(arrays.get("next_mask")),
            reward=arrays["reward"],
            terminal=arrays["terminal"],
            starts=arrays["starts"],
            added=0,
            copies=replay.copies,
            forced=replay.forced,
            n_step=replay.n_step,
            gamma=replay.gamma,
            mean=normaliser.mean if normaliser else np.zeros(self.features, np.float32),
            inverse_std=normaliser.inverse_std if normaliser else np.ones(self.features, np.float32),
            clip=math.inf if clip is None else clip,
            tree=np.zeros(0) if replay.priorities is None else replay.priorities.tree,
            highest=np.zeros(1),
            known=0,
            alpha=memory.alpha,
            beta=0.0,
            epsilon=memory.epsilon,
            places=np.zeros(size, np.int64),
            last=np.zeros(size, np.int64),
            earned=np.zeros(size, np.float32),
            discount=np.zeros(size, np.float32),
            weight=np.ones(size, np.float32),
            target=np.zeros(size, np.float32),
            error=np.zeros(size, np.float32),
        )
