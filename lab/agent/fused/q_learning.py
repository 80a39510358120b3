"""VanillaDQN, DQN and DoubleDQN. A round's sampling, gradient steps and target update are one compiled call."""

from typing import Any

import numpy as np

from lab.agent.algorithms.dqn import DQN, DoubleDQN, VanillaDQN
from lab.agent.algorithms.exploration import LOWEST_TEMPERATURE
from lab.agent.fused.core.compiling import compiled, inlined
from lab.agent.fused.core.losses import ValueFit, fit
from lab.agent.fused.core.network import BLOCK, Network, backward, forward, forward_rows
from lab.agent.fused.core.optimiser import Descent, Follower, clear, descend, follow_if_due
from lab.agent.fused.core.policies import best_choice
from lab.agent.fused.core.replay import Sampler, admit, draw, read_observations, reprioritise
from lab.agent.fused.core.structs import DoubleMatrix, Doubles, FlagMatrix, IntegerMatrix, Matrix, Struct
from lab.agent.fused.core.vectors import flush_denormals, restore_denormals
from lab.agent.fused.engine import mask_of
from lab.agent.fused.mirror import mirror_loss
from lab.agent.fused.off_policy import OffPolicyEngine
from lab.agent.records import Choice, Features

DIAGNOSTICS = ("loss", "q_value")
LOSS, Q_VALUE = range(len(DIAGNOSTICS))


class Learner(Struct):
    online: Network
    target: Network  # the online network itself, for VanillaDQN
    double: bool
    descent: Descent
    followers: list[Follower]
    value_fit: ValueFit
    sampler: Sampler
    action: IntegerMatrix  # the replay's
    fractions: DoubleMatrix
    steps_per_batch: int
    diagnostics: Doubles  # of the last step


class QLearningEngine(OffPolicyEngine):
    def __init__(self, algorithm: VanillaDQN) -> None:
        super().__init__(algorithm)
        online = self.mirror(algorithm.actor)
        self.learner = Learner(
            online=online,
            target=self.mirror(algorithm.target.network) if isinstance(algorithm, DQN) else online,
            double=isinstance(algorithm, DoubleDQN),
            descent=self.descents[algorithm.optimiser],
            followers=self.followers,
            value_fit=mirror_loss(self.setup.net.loss_spec),
            sampler=self.sampler,
            action=self.replay.ring.arrays["action"],
            fractions=self.fractions,
            steps_per_batch=self.config.training_batch_iter,
            diagnostics=np.zeros(len(DIAGNOSTICS)),
        )
        self._act, self._learn = compiled(act), compiled(learn)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        rows, online, policy = self.rows_of(observation), self.learner.online, self.config.action_policy
        copies, choices = len(rows), len(online.outputs)
        amount = 1.0 if policy == "random" else self.config.explore_var_spec.at(self.algorithm.frame)
        if policy == "boltzmann":
            noise, amount = self.rng.gumbel(size=(copies, choices)), max(amount, LOWEST_TEMPERATURE)
        else:
            noise = self.rng.random((copies, 1 + choices))
        action = np.empty((copies, 1), np.int64)
        self._act(online, rows, mask_of(mask), noise, policy == "boltzmann", amount, action)
        return Choice(action)

    def update(self) -> dict[str, Any]:
        self.begin_round()
        self.rng.random(out=self.fractions)
        self._learn(self.learner)
        self.end_round(len(self.fractions) * self.learner.steps_per_batch)
        return dict(zip(DIAGNOSTICS, self.learner.diagnostics.tolist(), strict=True))


def act(
    online: Network,
    rows: Matrix,
    mask: FlagMatrix,
    noise: DoubleMatrix,
    boltzmann: bool,
    amount: float,
    action: IntegerMatrix,
) -> None:
    """`amount` is the temperature for Gumbel `noise`, or epsilon for a coin followed by a random score per choice."""
    mode, scores = flush_denormals(), online.outputs
    for start in range(0, len(rows), BLOCK):
        for i in range(forward_rows(online, rows, start)):
            row = start + i
            for choice in range(len(scores)):
                if boltzmann:
                    scores[choice, i] = scores[choice, i] / amount + noise[row, choice]
                elif noise[row, 0] < amount:
                    scores[choice, i] = noise[row, 1 + choice]
            action[row, 0] = best_choice(scores, i, 0, len(scores), mask, row)
    restore_denormals(mode)


def learn(learner: Learner) -> None:
    mode, sampler = flush_denormals(), learner.sampler
    admit(sampler)
    for batch in range(len(learner.fractions)):
        draw(sampler, learner.fractions[batch])
        for _ in range(learner.steps_per_batch):
            clear(learner.descent.gradients)
            learner.diagnostics[LOSS] = learner.diagnostics[Q_VALUE] = 0
            for start in range(0, len(sampler.places), BLOCK):
                count = min(BLOCK, len(sampler.places) - start)
                _set_targets(learner, start, count)
                _add_gradients(learner, start, count)
            descend(learner.descent)
        reprioritise(sampler)
    follow_if_due(learner.followers)
    restore_denormals(mode)


@inlined
def _set_targets(learner: Learner, start: int, count: int) -> None:
    sampler, values = learner.sampler, learner.target.outputs
    read_observations(sampler, True, start, count, learner.target.inputs)
    forward(learner.target, count)
    if learner.double:
        forward(learner.online, count)
    scores = learner.online.outputs if learner.double else values
    for i in range(count):
        sample = start + i
        best = best_choice(scores, i, 0, len(scores), sampler.next_mask, sampler.last[sample])
        sampler.target[sample] = sampler.earned[sample] + sampler.discount[sample] * values[best, i]


@inlined
def _add_gradients(learner: Learner, start: int, count: int) -> None:
    sampler, online, share = learner.sampler, learner.online, 1 / len(learner.sampler.places)
    read_observations(sampler, False, start, count, online.inputs)
    forward(online, count)
    for i in range(count):
        sample = start + i
        taken, weight = learner.action[sampler.places[sample], 0], share * sampler.weight[sample]
        value = online.outputs[taken, i]
        loss, slope = fit(learner.value_fit, value, sampler.target[sample])
        for choice in range(len(online.outputs)):
            online.output_gradient[choice, i] = weight * slope if choice == taken else 0.0
        sampler.error[sample] = abs(sampler.target[sample] - value)
        learner.diagnostics[LOSS] += weight * loss
        learner.diagnostics[Q_VALUE] += share * value
    backward(online, count, False)
