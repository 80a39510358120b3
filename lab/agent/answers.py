"""What an algorithm tells a trained policy, so that it can be questioned."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from lab.agent.distributions import Distribution, Gaussian
from lab.agent.records import Features


class Question(NamedTuple):
    """N observations, as the algorithm's networks take them."""

    features: Features  # with the state of each recurrent network
    outputs: Tensor  # (N, outputs) of the policy
    mask: Tensor | None  # bool (N, choices)
    action: Tensor | None  # (N, dimensions) to value, if actions are not discrete
    rng: np.random.Generator


# `sample` gives actions as `Choice` holds them, `probabilities` (N, choices), `value` (N,), and `q_values` (N, choices)
# or, for the question's action, (N, 1). Values are in the units that were learnt.
Answers = dict[Literal["sample", "probabilities", "value", "q_values"], Callable[[Question], Any]]


def distribution_answers(distribution: Distribution, squashed: bool = False) -> Answers:
    """Return the answers of a policy whose outputs describe `distribution`, or its tanh if that is a Gaussian."""

    def sample(asked: Question) -> np.ndarray:
        actor = getattr(distribution, "actor", None)  # gSDE's, since a saved policy gives only its means
        outputs = asked.outputs if actor is None else actor(asked.features)
        return distribution.sample(outputs.numpy(), None if asked.mask is None else asked.mask.numpy(), asked.rng)

    if isinstance(distribution, Gaussian):
        return {"sample": (lambda asked: np.tanh(sample(asked))) if squashed else sample}
    return {"sample": sample, "probabilities": lambda asked: distribution.probabilities(asked.outputs, asked.mask)}


def critics_answers(critics: Callable[[Features, Tensor | None], Tensor]) -> Answers:
    """Return the lowest of several critics' action values, which is what they bootstrap from."""
    return {"q_values": lambda asked: critics(asked.features, asked.action).amin(0)}
