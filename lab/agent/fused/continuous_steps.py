"""The compiled half of SAC and TD3.

All the networks read one block of inputs: the observation, which the actors see, and below it the action.
"""

import math

from lab.agent.distributions import HALF_LOG_TWO_PI
from lab.agent.fused.core.compiling import inlined, kernel
from lab.agent.fused.core.losses import ValueFit, fit, limit
from lab.agent.fused.core.network import BLOCK, Network, backward, forward, forward_rows
from lab.agent.fused.core.optimiser import Descent, Follower, clear, descend, follow, follow_if_due
from lab.agent.fused.core.policies import Policy, log_std_of, pull_log_std
from lab.agent.fused.core.replay import Sampler, admit, draw, read_observations, reprioritise
from lab.agent.fused.core.structs import DoubleMatrix, Doubles, Matrix, Struct
from lab.agent.fused.core.vectors import flush_denormals, restore_denormals

DIAGNOSTICS = ("loss", "q_value", "policy_loss", "entropy", "alpha")
LOSS, Q_VALUE, POLICY_LOSS, ENTROPY, ALPHA = range(len(DIAGNOSTICS))


class Temperature(Struct):
    descent: Descent  # its one weight is log alpha
    learned: bool
    target_entropy: float
    lowest: float
    highest: float


class Learner(Struct):
    soft: bool  # SAC, not TD3
    actor: Network
    target_actor: Network  # SAC's is the actor itself
    critics: list[Network]
    target_critics: list[Network]
    actor_descent: Descent
    critic_descent: Descent
    followers: list[Follower]
    policy: Policy
    temperatures: list[Temperature]  # one for SAC, none for TD3
    value_fit: ValueFit
    policy_delay: int
    target_noise: float
    target_noise_clip: float
    sampler: Sampler
    action: Matrix  # the replay's
    # The round's random numbers. The noise has a row for each sample of each batch.
    fractions: DoubleMatrix
    critic_noise: Matrix
    actor_noise: Matrix
    # The block's actions, as `_propose` left them.
    action_inputs: Matrix  # the critics' last inputs
    offset: Matrix  # from the mean, before the tanh
    log_prob: Doubles  # always 0 for TD3
    diagnostics: Doubles  # of the last steps


def act(learner: Learner, rows: Matrix, noise: Matrix, spread: float) -> None:
    """Turn each copy's unit normal `noise` into its action. `spread` is that of TD3's exploration."""
    mode, outputs = flush_denormals(), learner.actor.outputs
    for start in range(0, len(rows), BLOCK):
        for i in range(forward_rows(learner.actor, rows, start)):
            for dimension in range(learner.policy.size):
                mean, unit = outputs[dimension, i], noise[start + i, dimension]
                if learner.soft:
                    action = math.tanh(mean + math.exp(log_std_of(learner.policy, outputs, i, dimension)) * unit)
                else:
                    action = limit(math.tanh(mean) + spread * unit, -1.0, 1.0)
                noise[start + i, dimension] = action
    restore_denormals(mode)


def learn(learner: Learner, steps_done: int) -> None:
    mode, sampler, size = flush_denormals(), learner.sampler, len(learner.sampler.places)
    admit(sampler)
    for batch in range(len(learner.fractions)):
        draw(sampler, learner.fractions[batch])
        _critic_step(learner, learner.critic_noise[batch * size :])
        if (steps_done + batch + 1) % learner.policy_delay == 0:
            _actor_step(learner, learner.actor_noise[batch * size :])
            for follower in learner.followers:
                if not follower.periodic:
                    follow(follower.target, follower.online, follower.rate)
        reprioritise(sampler)
    follow_if_due(learner.followers)
    restore_denormals(mode)


@inlined
def _critic_step(learner: Learner, noise: Matrix) -> None:
    sampler, alpha = learner.sampler, _alpha(learner)
    clear(learner.critic_descent.gradients)
    learner.diagnostics[LOSS] = learner.diagnostics[Q_VALUE] = 0
    for start in range(0, len(sampler.places), BLOCK):
        count = min(BLOCK, len(sampler.places) - start)
        read_observations(sampler, True, start, count, learner.actor.inputs)
        forward(learner.target_actor, count)
        _propose(learner, learner.target_actor.outputs, noise[start:], count, learner.target_noise)
        for critic in learner.target_critics:
            forward(critic, count)
        for i in range(count):
            value = min(learner.target_critics[0].outputs[0, i], learner.target_critics[-1].outputs[0, i])
            value -= alpha * learner.log_prob[i]
            sampler.target[start + i] = sampler.earned[start + i] + sampler.discount[start + i] * value
        _add_critic_gradients(learner, start, count)
    descend(learner.critic_descent)


@inlined
def _add_critic_gradients(learner: Learner, start: int, count: int) -> None:
    sampler, actions = learner.sampler, learner.action_inputs
    share = 1 / (len(sampler.places) * len(learner.critics))
    read_observations(sampler, False, start, count, learner.actor.inputs)
    for i in range(count):
        sampler.error[start + i] = 0
        for dimension in range(len(actions)):
            actions[dimension, i] = learner.action[sampler.places[start + i], dimension]
    for critic in learner.critics:
        forward(critic, count)
        for i in range(count):
            value, target, weight = critic.outputs[0, i], sampler.target[start + i], share * sampler.weight[start + i]
            loss, slope = fit(learner.value_fit, value, target)
            critic.output_gradient[0, i] = weight * slope
            sampler.error[start + i] += abs(target - value) / len(learner.critics)
            learner.diagnostics[LOSS] += weight * loss
            learner.diagnostics[Q_VALUE] += share * value
        backward(critic, count, False)


@inlined
def _actor_step(learner: Learner, noise: Matrix) -> None:
    """Raise the value of the actor's own actions: SAC's lower critic's, with the entropy bonus, or TD3's first's."""
    sampler, alpha, share = learner.sampler, _alpha(learner), 1 / len(learner.sampler.places)
    critics = learner.critics[: 2 if learner.soft else 1]
    clear(learner.actor_descent.gradients)
    loss = entropy = 0.0
    for start in range(0, len(sampler.places), BLOCK):
        count = min(BLOCK, len(sampler.places) - start)
        read_observations(sampler, False, start, count, learner.actor.inputs)
        forward(learner.actor, count)
        _propose(learner, learner.actor.outputs, noise[start:], count, 0.0)
        for critic in critics:
            forward(critic, count)
        for i in range(count):
            first, second = critics[0].outputs[0, i], critics[-1].outputs[0, i]
            first_part = 1.0 if first < second or not learner.soft else 0.5 if first == second else 0.0
            critics[-1].output_gradient[0, i] = -share * (1 - first_part)
            critics[0].output_gradient[0, i] = -share * first_part
            loss += share * (alpha * learner.log_prob[i] - min(first, second))
            entropy -= share * learner.log_prob[i]
        for critic in critics:
            backward(critic, count, True)
        _back_through_actions(learner, critics, count, share * alpha)
        backward(learner.actor, count, False)
    descend(learner.actor_descent)
    for temperature in learner.temperatures:
        _steer(temperature, entropy)
    learner.diagnostics[POLICY_LOSS], learner.diagnostics[ENTROPY] = loss, entropy
    learner.diagnostics[ALPHA] = _alpha(learner)


@kernel
def _propose(learner: Learner, outputs: Matrix, noise: Matrix, count: int, smoothing: float) -> None:
    """Put the actions that an actor's `outputs` stand for among the critics' inputs."""
    actions, reach = learner.action_inputs, learner.target_noise_clip
    for i in range(count):
        log_prob = 0.0
        for dimension in range(len(actions)):
            mean = outputs[dimension, i]
            if learner.soft:
                unit, log_std = noise[i, dimension], log_std_of(learner.policy, outputs, i, dimension)
                offset = learner.offset[dimension, i] = math.exp(log_std) * unit
                actions[dimension, i], log_slope = _squash(mean + offset)
                log_prob -= 0.5 * unit * unit + HALF_LOG_TWO_PI + log_std + log_slope
            else:
                shift = limit(smoothing * noise[i, dimension], -reach, reach) if smoothing else 0.0
                actions[dimension, i] = limit(math.tanh(mean) + shift, -1.0, 1.0)
        learner.log_prob[i] = log_prob


@inlined
def _squash(x: float) -> tuple[float, float]:
    """Return tanh(x) and the log of its slope, which stays finite where tanh has rounded to ±1."""
    tail = math.exp(-2 * abs(x))
    return math.copysign((1 - tail) / (1 + tail), x), 2 * (math.log(2 / (1 + tail)) - abs(x))


@inlined
def _back_through_actions(learner: Learner, critics: list[Network], count: int, on_log_prob: float) -> None:
    """Set the actor's output gradient from the critics' input gradients and the slope in the log-probability."""
    actor, actions = learner.actor, learner.action_inputs
    for dimension in range(len(actions)):
        for i in range(count):
            action, on_action = actions[dimension, i], 0.0
            for critic in critics:
                on_action += critic.input_gradient[len(actor.inputs) + dimension, i]
            on_mean = on_action * (1 - action * action) + on_log_prob * 2 * action
            actor.output_gradient[dimension, i] = on_mean
            if learner.soft:
                on_log_std = on_mean * learner.offset[dimension, i] - on_log_prob
                pull_log_std(learner.policy, actor.outputs, actor.output_gradient, i, dimension, on_log_std)


@inlined
def _steer(temperature: Temperature, entropy: float) -> None:
    if temperature.learned:
        log_alpha = temperature.descent.weights
        temperature.descent.gradients[0] = entropy - temperature.target_entropy
        descend(temperature.descent)
        log_alpha[0] = limit(log_alpha[0], temperature.lowest, temperature.highest)


@inlined
def _alpha(learner: Learner) -> float:
    return math.exp(learner.temperatures[0].descent.weights[0]) if learner.soft else 0.0
