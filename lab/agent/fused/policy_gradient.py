"""PPO, ActorCritic and Reinforce. The algorithm estimates the advantages; every step on them is one compiled call."""

import math
from typing import Any

import numpy as np

from lab.agent.algorithms.policy_gradient import SCALED_VALUE_LIMIT, PolicyGradient, Samples
from lab.agent.algorithms.ppo import PPO
from lab.agent.algorithms.reinforce import Reinforce
from lab.agent.fused.core.compiling import compiled, inlined, kernel
from lab.agent.fused.core.losses import ValueFit, fit, limit
from lab.agent.fused.core.network import BLOCK, Network, backward, forward, forward_rows
from lab.agent.fused.core.optimiser import Descent, clear, descend
from lab.agent.fused.core.policies import Policy, best_choice, judge, log_std_of, pull_policy
from lab.agent.fused.core.structs import Doubles, FlagMatrix, Floats, IntegerMatrix, Integers, Matrix, Struct
from lab.agent.fused.core.vectors import flush_denormals, restore_denormals
from lab.agent.fused.engine import Engine, mask_of
from lab.agent.fused.mirror import mirror_loss, mirror_policy
from lab.agent.records import Choice, Features
from lab.maths.returns import explained_variance

DIAGNOSTICS = ("entropy", "policy_loss", "value_loss", "approx_kl", "clip_fraction")
ENTROPY, POLICY_LOSS, VALUE_LOSS, APPROX_KL, CLIP_FRACTION = range(len(DIAGNOSTICS))


class Learner(Struct):
    networks: list[Network]  # the actor, then the critic if it is separate; the very last output is the value
    descents: list[Descent]
    policy: Policy
    value_fit: ValueFit
    has_value: bool
    standardise: bool
    clip_ratio: bool  # PPO's objective, in place of log-probability times advantage
    clip_value: bool
    value_limit: float  # on scaled values and targets
    policy_coef: float
    value_coef: float


class Round(Struct):
    """A rollout's samples, the schedules' values now, and the diagnostics summed over minibatches."""

    observation: Matrix
    mask: FlagMatrix
    action: Matrix
    outputs: Matrix
    value: Floats
    advantage: Floats
    target: Floats
    log_prob: Doubles  # at the time of acting
    clip: float
    entropy_coef: float
    value_scale: float
    totals: Doubles


class PolicyGradientEngine(Engine):
    def __init__(self, algorithm: PolicyGradient) -> None:
        super().__init__(algorithm)
        options, critic = dict(self.config), getattr(algorithm, "critic", None)
        self.learner = Learner(
            networks=[self.mirror(network) for network in (algorithm.actor, critic) if network is not None],
            descents=list(self.descents.values()),
            policy=mirror_policy(algorithm.distribution),
            value_fit=mirror_loss(self.setup.critic_net.loss_spec, options.get("symlog", False)),
            has_value=not isinstance(algorithm, Reinforce),
            # Reinforce's samples come standardised.
            standardise=options["normalize_advantages"] in (True, "standardize")
            and not isinstance(algorithm, Reinforce),
            clip_ratio=isinstance(algorithm, PPO),
            clip_value=options.get("clip_vloss", False),
            value_limit=SCALED_VALUE_LIMIT if options.get("normalize_v_targets") else math.inf,
            policy_coef=options.get("policy_loss_coef", 1.0),
            value_coef=options.get("val_loss_coef", 0.0),
        )
        self._act, self._evaluate, self._learn = compiled(act), compiled(evaluate), compiled(learn)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        rows, policy, actor = self.rows_of(observation), self.learner.policy, self.learner.networks[0]
        outputs = np.empty((len(rows), len(actor.outputs)), np.float32)
        if len(policy.edges):
            noise = self.rng.gumbel(size=(len(rows), len(policy.log_prob_slope))).astype(np.float32)
        else:
            noise = self.rng.standard_normal((len(rows), policy.size), dtype=np.float32)
        self._act(actor, policy, rows, mask_of(mask), noise, outputs)
        return Choice(noise[:, : policy.size].astype(np.int64) if len(policy.edges) else noise, outputs)

    def update(self) -> dict[str, Any]:
        samples, learner = self._take_samples(), self.learner
        count, current = len(samples.advantage), self._round(samples)
        if learner.clip_ratio:
            orders = np.array([self.rng.permutation(count) for _ in range(self.config.training_epoch)], np.int64)
            size = self.config.minibatch_size
        else:
            orders, size = np.arange(count, dtype=np.int64)[np.newaxis], count
        self.read_learning_rates()
        self._learn(learner, current, orders, size)
        steps = len(orders) * math.ceil(count / size)
        self.algorithm.opt_step += steps

        means = dict(zip(DIAGNOSTICS, (current.totals / steps).tolist(), strict=True))
        means["loss"] = learner.policy_coef * means["policy_loss"] + learner.value_coef * means["value_loss"]
        means["loss"] -= current.entropy_coef * means["entropy"]
        if learner.has_value:
            means["explained_variance"] = explained_variance(samples.value, samples.target)
        return {name: means[name] for name in self.algorithm.logged}

    def _take_samples(self) -> Samples:
        algorithm = self.algorithm
        if isinstance(algorithm, Reinforce):
            return algorithm.take_samples()
        if isinstance(algorithm, PPO):
            return algorithm.take_samples(self._values)
        return algorithm.estimate(algorithm.rollout.take(), algorithm.lam, self._values)

    def _values(self, observation: Features) -> Floats:
        rows = self.rows_of(observation)
        values = np.empty(len(rows), np.float32)
        self._evaluate(self.learner.networks[-1], rows, values)
        return values

    def _round(self, samples: Samples) -> Round:
        def floats(array: Any, *if_absent: int) -> Any:
            return np.zeros(if_absent, np.float32) if array is None else np.ascontiguousarray(array, np.float32)

        frame, scaled = self.algorithm.frame, self.learner.value_limit < math.inf
        return Round(
            observation=self.rows_of(samples.observation),
            mask=mask_of(samples.mask),
            action=floats(samples.action),
            outputs=floats(samples.outputs, 0, 0),
            value=floats(samples.value, 0),
            advantage=floats(samples.advantage),
            target=floats(samples.target, 0),
            log_prob=np.zeros(len(samples.advantage)),
            clip=self.config.clip_eps_spec.at(frame) if self.learner.clip_ratio else 0.0,
            entropy_coef=self.config.entropy_coef(frame),
            value_scale=self.algorithm.value_scale if scaled else 1.0,
            totals=np.zeros(len(DIAGNOSTICS)),
        )


def act(actor: Network, policy: Policy, rows: Matrix, mask: FlagMatrix, noise: Matrix, outputs: Matrix) -> None:
    """Fill in `outputs`, and turn the start of each row of `noise` into that copy's action."""
    mode = flush_denormals()
    for start in range(0, len(rows), BLOCK):
        for i in range(forward_rows(actor, rows, start)):
            row, scores = start + i, actor.outputs
            for output in range(len(scores)):
                outputs[row, output] = scores[output, i]
            for part in range(policy.size):
                if len(policy.edges):
                    low, high = policy.edges[part], policy.edges[part + 1]
                    for choice in range(low, high):
                        scores[choice, i] += noise[row, choice]
                    noise[row, part] = best_choice(scores, i, low, high, mask, row) - low
                else:
                    noise[row, part] = (
                        scores[part, i] + math.exp(log_std_of(policy, scores, i, part)) * noise[row, part]
                    )
    restore_denormals(mode)


def evaluate(critic: Network, rows: Matrix, values: Floats) -> None:
    mode = flush_denormals()
    for start in range(0, len(rows), BLOCK):
        for i in range(forward_rows(critic, rows, start)):
            values[start + i] = critic.outputs[-1, i]
    restore_denormals(mode)


def learn(learner: Learner, current: Round, orders: IntegerMatrix, size: int) -> None:
    """Take a step on each minibatch of each epoch's order of the samples."""
    mode = flush_denormals()
    if learner.clip_ratio:
        for row in range(len(current.log_prob)):
            current.log_prob[row] = judge(learner.policy, current.outputs.T, row, current.action, current.mask, row)[0]
    for epoch in range(len(orders)):
        for start in range(0, orders.shape[1], size):
            for descent in learner.descents:
                clear(descent.gradients)
            _add_gradients(learner, current, orders[epoch, start : start + size])
            for descent in learner.descents:
                descend(descent)
    restore_denormals(mode)


@inlined
def _add_gradients(learner: Learner, current: Round, rows: Integers) -> None:
    actor, critic, share = learner.networks[0], learner.networks[-1], 1 / len(rows)
    centre, scale = _standardiser(current.advantage, rows) if learner.standardise and len(rows) > 1 else (0.0, 1.0)
    for start in range(0, len(rows), BLOCK):
        count = min(BLOCK, len(rows) - start)
        for i in range(count):
            for feature in range(len(actor.inputs)):
                actor.inputs[feature, i] = current.observation[rows[start + i], feature]
        for network in learner.networks:
            forward(network, count)
        for i in range(count):
            row = rows[start + i]
            _policy_loss(learner, current, i, row, (current.advantage[row] - centre) * scale, share)
            if learner.has_value:
                loss, slope = _value_loss(learner, current, row, critic.outputs[-1, i])
                critic.output_gradient[-1, i] = share * learner.value_coef * slope
                current.totals[VALUE_LOSS] += share * loss
        for network in learner.networks:
            backward(network, count, False)


@kernel
def _standardiser(advantage: Floats, rows: Integers) -> tuple[float, float]:
    mean = squares = 0.0
    for row in rows:
        mean += advantage[row] / len(rows)
    for row in rows:
        squares += (advantage[row] - mean) * (advantage[row] - mean)
    return mean, 1 / (math.sqrt(squares / (len(rows) - 1)) + 1e-8)


@kernel
def _policy_loss(learner: Learner, current: Round, column: int, row: int, advantage: float, share: float) -> None:
    """Set one sample's gradient of the policy loss and the entropy bonus, and add to the diagnostics."""
    actor, totals = learner.networks[0], current.totals
    log_prob, entropy = judge(learner.policy, actor.outputs, column, current.action, current.mask, row)
    objective, slope = log_prob * advantage, advantage
    if learner.clip_ratio:
        log_ratio = log_prob - current.log_prob[row]
        ratio = math.exp(log_ratio)
        objective = slope = ratio * advantage
        clipped = limit(ratio, 1 - current.clip, 1 + current.clip) * advantage
        if clipped < objective:
            objective, slope = clipped, 0.0
        totals[APPROX_KL] += share * (ratio - 1 - log_ratio)
        totals[CLIP_FRACTION] += share * (abs(ratio - 1) > current.clip)
    totals[POLICY_LOSS] -= share * objective
    totals[ENTROPY] += share * entropy
    on_log_prob, on_entropy = -share * learner.policy_coef * slope, -share * current.entropy_coef
    pull_policy(learner.policy, actor.outputs, actor.output_gradient, column, on_log_prob, on_entropy)


@inlined
def _value_loss(learner: Learner, current: Round, row: int, value: float) -> tuple[float, float]:
    loss, slope = _scaled_fit(learner, value, current.target[row], current.value_scale)
    if not learner.clip_value:
        return loss, slope
    reach, change = current.clip * current.value_scale, value - current.value[row]
    if abs(change) > reach:
        clipped = current.value[row] + limit(change, -reach, reach)
        clipped_loss, _ = _scaled_fit(learner, clipped, current.target[row], current.value_scale)
        if clipped_loss > loss:
            return clipped_loss / 2, 0.0
    return loss / 2, slope / 2


@inlined
def _scaled_fit(learner: Learner, value: float, target: float, scale: float) -> tuple[float, float]:
    bound = learner.value_limit
    loss, slope = fit(learner.value_fit, limit(value / scale, -bound, bound), limit(target / scale, -bound, bound))
    return loss, 0.0 if abs(value / scale) > bound else slope / scale
