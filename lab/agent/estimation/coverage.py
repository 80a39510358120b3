"""Whether the logs show what follows a policy's actions."""

import math

import numpy as np
import torch

from lab.agent.actions import Actions
from lab.agent.estimation.transitions import Transitions

ASKED, SEARCHED, NEIGHBOURS = 1000, 20_000, 100  # steps
NEAR = 0.35  # between two Box actions: the root mean square of their difference, in half-ranges
MOST_RARE, MOST_UNSEEN = 0.3, 0.1  # of the steps


def are_alike(one: np.ndarray, other: np.ndarray, data: Transitions, actions: Actions) -> np.ndarray:
    """Flag the pairs of actions that make the same choices, and whose amounts are near each other."""
    differences, slots = one - other, len(actions.choices)
    alike = (differences[..., :slots] == 0).all(-1)
    if actions.dimensions:
        radius = np.where(actions.bounded, 1, np.ptp(data.action[:, slots:], axis=0) / 2 + 1e-9)
        alike &= np.square(differences[..., slots:] / radius).mean(-1) <= NEAR**2
    return alike


def unfamiliarity(data: Transitions, actions: Actions, rng: np.random.Generator) -> str | None:
    """Say how the policy acts unlike the data, if it does: by the actions that were logged in the nearest states."""
    searched = rng.permutation(len(data.state))[:SEARCHED]
    asked, count = searched[:ASKED], min(NEIGHBOURS, max(len(searched) // 20, 1))
    distances = torch.cdist(torch.from_numpy(data.state[asked]), torch.from_numpy(data.state[searched]))
    nearest = searched[distances.topk(count, largest=False).indices.numpy()]
    alike = are_alike(data.action[nearest], data.own_action[asked, None], data, actions)
    by_chance = NEAR**actions.dimensions / math.prod(actions.choices)
    rare, unseen = (alike.mean(1) < by_chance / 2).mean(), 1 - alike.any(1).mean()
    if rare <= MOST_RARE and unseen <= MOST_UNSEEN:
        return None
    return (
        f"the policy acts unlike the data: in {rare:.0%} of the steps, its action was rarely logged in similar states "
        f"(and in {unseen:.0%}, never). The estimate may be wrong by more than its interval"
    )
