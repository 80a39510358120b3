"""Exploring with action values."""

from typing import Literal

import numpy as np

from lab.agent.actions import DiscreteActions
from lab.agent.schedules import Schedule
from lab.spec.config import Config

LOWEST_TEMPERATURE = 1e-8


class ExplorationConfig(Config):
    action_policy: Literal["epsilon_greedy", "boltzmann", "random"] = "epsilon_greedy"
    """Random with probability epsilon, sampled from the softmax of values over a temperature, or always random."""
    explore_var_spec: Schedule = Schedule(start_val=1.0, end_val=0.04, end_step=10_000)
    """Epsilon, or the temperature."""


def explore(
    values: np.ndarray,
    mask: np.ndarray | None,
    actions: DiscreteActions,
    config: ExplorationConfig,
    frame: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return an action for each row of (N, choices) `values`. Each environment explores independently."""
    amount = 1.0 if config.action_policy == "random" else config.explore_var_spec.at(frame)
    if config.action_policy == "boltzmann":
        return actions.best(values / max(amount, LOWEST_TEMPERATURE) + rng.gumbel(size=values.shape), mask)
    noise = rng.random((len(values), 1 + values.shape[1]))
    if len(values) == 1:
        return actions.best(noise[:, 1:] if noise[0, 0] < amount else values, mask)
    return actions.best(np.where(noise[:, :1] < amount, noise[:, 1:], values), mask)
