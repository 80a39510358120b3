"""Distributions over actions, as in `lab.agent.distributions`, with their derivatives written out.

A sample's network outputs are a column of `outputs`; its action, mask and noise are a `row` of those arrays.
A mask with no rows allows everything.
"""

import math

from lab.agent.distributions import HALF_LOG_TWO_PI, LOG_STD_RANGE
from lab.agent.fused.core.compiling import inlined, kernel
from lab.agent.fused.core.losses import limit
from lab.agent.fused.core.structs import Doubles, FlagMatrix, Floats, Integers, Matrix, StridedMatrix, Struct

LOWEST_LOG_STD, HIGHEST_LOG_STD = LOG_STD_RANGE


class Policy(Struct):
    """A categorical distribution for each slot of the action, or else a Gaussian."""

    size: int  # slots or dimensions
    edges: Integers  # slot s has the logits from edges[s] up to edges[s + 1]; empty for a Gaussian
    log_std: Floats  # empty where the network predicts it
    log_std_gradient: Floats
    # What `judge` last found: the derivatives with respect to each logit, or to the means and then the log stds.
    log_prob_slope: Doubles
    entropy_slope: Doubles


@inlined
def best_choice(scores: Matrix, column: int, low: int, high: int, mask: FlagMatrix, row: int) -> int:
    """Return the allowed choice with the highest score, from `low` up to `high`."""
    best = -1
    for choice in range(low, high):
        if (len(mask) == 0 or mask[row, choice]) and (best < 0 or scores[choice, column] > scores[best, column]):
            best = choice
    return max(best, low)


@inlined
def log_std_of(policy: Policy, outputs: StridedMatrix, column: int, dimension: int) -> float:
    if len(policy.log_std):
        return policy.log_std[dimension]
    return limit(outputs[policy.size + dimension, column], LOWEST_LOG_STD, HIGHEST_LOG_STD)


@inlined
def pull_log_std(policy: Policy, outputs: Matrix, gradient: Matrix, column: int, dimension: int, slope: float) -> None:
    """Send the loss's slope with respect to a log std to where that came from."""
    if len(policy.log_std):
        policy.log_std_gradient[dimension] += slope
    else:
        output = policy.size + dimension
        gradient[output, column] = slope if LOWEST_LOG_STD <= outputs[output, column] <= HIGHEST_LOG_STD else 0.0


@kernel
def judge(
    policy: Policy, outputs: StridedMatrix, column: int, action: Matrix, mask: FlagMatrix, row: int
) -> tuple[float, float]:
    """Return an action's log-probability and the entropy, and leave their slopes in `policy`."""
    log_prob = entropy = 0.0
    for part in range(policy.size):
        if len(policy.edges):
            terms = _judge_choice(policy, outputs, column, part, int(action[row, part]), mask, row)
        else:
            terms = _judge_normal(policy, outputs, column, part, action[row, part])
        log_prob += terms[0]
        entropy += terms[1]
    return log_prob, entropy


@inlined
def pull_policy(
    policy: Policy, outputs: Matrix, gradient: Matrix, column: int, on_log_prob: float, on_entropy: float
) -> None:
    """Set the gradient of a loss that has these slopes with respect to the two things that `judge` last returned."""
    for output in range(len(policy.log_prob_slope)):
        slope = on_log_prob * policy.log_prob_slope[output] + on_entropy * policy.entropy_slope[output]
        if len(policy.edges) or output < policy.size:
            gradient[output, column] = slope
        else:
            pull_log_std(policy, outputs, gradient, column, output - policy.size, slope)


@inlined
def _judge_choice(
    policy: Policy, logits: StridedMatrix, column: int, slot: int, chosen: int, mask: FlagMatrix, row: int
) -> tuple[float, float]:
    low, high, top = policy.edges[slot], policy.edges[slot + 1], -math.inf
    for choice in range(low, high):
        if len(mask) == 0 or mask[row, choice]:
            top = max(top, logits[choice, column])
    odds, mass, moment = policy.log_prob_slope, 0.0, 0.0  # the odds wait where their slopes will go
    for choice in range(low, high):
        odds[choice] = math.exp(logits[choice, column] - top) if len(mask) == 0 or mask[row, choice] else 0.0
        mass += odds[choice]
        moment += odds[choice] * (logits[choice, column] - top)
    log_total = top + math.log(mass)
    entropy = log_total - top - moment / mass
    for choice in range(low, high):
        probability = odds[choice] / mass
        policy.log_prob_slope[choice] = (choice == low + chosen) - probability
        policy.entropy_slope[choice] = -probability * (logits[choice, column] - log_total + entropy)
    return logits[low + chosen, column] - log_total, entropy


@inlined
def _judge_normal(
    policy: Policy, outputs: StridedMatrix, column: int, dimension: int, action: float
) -> tuple[float, float]:
    log_std = log_std_of(policy, outputs, column, dimension)
    precision = math.exp(-log_std)
    distance = (action - outputs[dimension, column]) * precision
    policy.log_prob_slope[dimension], policy.entropy_slope[dimension] = distance * precision, 0.0
    spread = policy.size + dimension
    policy.log_prob_slope[spread], policy.entropy_slope[spread] = distance * distance - 1, 1.0
    return -0.5 * distance * distance - log_std - HALF_LOG_TWO_PI, log_std + HALF_LOG_TWO_PI + 0.5
