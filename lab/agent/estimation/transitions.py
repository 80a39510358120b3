"""Logged steps as fitted Q evaluation reads them, with what a policy would do at each."""

from typing import NamedTuple

import numpy as np
import torch

from lab.agent.memory.recorded import Recorded, Steps
from lab.agent.policy.trained import Policy
from lab.agent.records import VECTOR, Features, select

FEW_VALUES = 32  # a feature with no more than these, such as the hour, is also read as a category
ROWS_AT_ONCE = 512
_SHARED_BY = 3  # episodes of the greatest length, from which on that is taken for a time limit


class Transitions(NamedTuple):
    """One entry for each step. Actions are in the algorithm's units."""

    episode: np.ndarray  # counted from 0
    is_first: np.ndarray
    is_known: np.ndarray  # whether the episode ends here, or the next observation was logged
    state: np.ndarray
    action: np.ndarray
    own_action: np.ndarray  # the policy's
    reward: np.ndarray
    discount: np.ndarray
    next_state: np.ndarray
    next_action: np.ndarray  # the policy's


def transitions_of(policy: Policy, recorded: Recorded, steps: Steps, gamma: float) -> Transitions:
    """`steps` are whole episodes. A time limit ends them too, so that values compare with the logged returns."""
    episode, time = np.unique(steps.episode, return_inverse=True)[1], steps.row - steps.first_row
    (state, own_action), (next_state, next_action) = (
        _consult(policy, recorded, steps, after) for after in (False, True)
    )
    state, next_state = _readable(state, next_state)
    ends = steps.terminal
    if limit := time_limit(episode, steps.terminal):
        ends = ends | (time == limit - 1)
        state, next_state = (
            np.column_stack([each, 4 * left / limit - 2, gamma**left]).astype(np.float32)
            for each, left in ((state, limit - time), (next_state, limit - time - 1))
        )
    is_known, discount = ends | (steps.next_row != steps.row), ~ends * np.float32(gamma)
    return Transitions(
        episode, time == 0, is_known, state, steps.action, own_action, steps.reward, discount, next_state, next_action
    )


def time_limit(episode: np.ndarray, terminal: np.ndarray) -> int | None:
    """Return the greatest length, if it was cut short or several have it. A table's last rows terminate regardless."""
    lengths, terminated = np.bincount(episode), np.bincount(episode, terminal) > 0
    longest = lengths == lengths.max()
    return int(lengths.max()) if longest.sum() >= _SHARED_BY or not terminated[longest].all() else None


@torch.no_grad()
def _consult(policy: Policy, recorded: Recorded, steps: Steps, after: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a vector for each observation, and the policy's action there."""
    states, actions = [], []
    for start in range(0, len(steps.row), ROWS_AT_ONCE):
        raw = recorded.seen(select(steps, slice(start, start + ROWS_AT_ONCE)), after)
        features = {key: torch.from_numpy(part) for key, part in policy.observations.normalise(raw).items()}
        count = len(next(iter(raw.values())))
        action = policy.step(features, {}, torch.zeros(count, dtype=torch.bool), None)[0].numpy()
        actions.append(policy.actions.from_env(policy.actions.to_env(action)))  # within its bounds, as when it acts
        states.append(_encoded(policy, features) if policy.observations.images else raw[VECTOR])
    return np.concatenate(states), np.concatenate(actions)


def _encoded(policy: Policy, features: Features) -> np.ndarray:
    assert policy.network is not None
    return policy.network.encoder(features).numpy()


def _readable(state: np.ndarray, next_state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standardise the features, and add a flag for each value of those that take few.

    Values often jump between such settings, and the errors of a smooth fit would add up along an episode.
    """
    both = np.concatenate([state, next_state])
    columns = [(both - both.mean(0, np.float64)) / np.where(np.ptp(both, axis=0) > 0, both.std(0, np.float64), 1)]
    for feature in both.T:
        if 2 < len(values := np.unique(feature)) <= FEW_VALUES:
            columns.append(feature[:, None] == values)
    joined = np.concatenate(columns, axis=1, dtype=np.float32)
    return joined[: len(state)], joined[len(state) :]
