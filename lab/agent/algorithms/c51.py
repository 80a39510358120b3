"""C51 (Bellemare et al., 2017): each action's return as probabilities of fixed, evenly spaced values."""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.common.clip_warning import ClipWarning
from lab.agent.algorithms.common.distributional import DistributionalDQN
from lab.agent.algorithms.dqn import DQNConfig
from lab.agent.memory.replay import Batch
from lab.agent.records import Transition
from lab.maths.losses import categorical_projection, td_target
from lab.spec.config import Number, PositiveCount


class C51Config(DQNConfig):
    num_atoms: PositiveCount = 51
    """How many values the support has."""
    v_min: Number = -100.0
    """The lowest discounted return that can be learnt. The defaults suit rewards within ±1 at a `gamma` of 0.99."""
    v_max: Number = 100.0
    """The highest."""

    @model_validator(mode="after")
    def _check_support(self) -> Self:
        if self.num_atoms < 2:
            raise ValueError("num_atoms is 1; it must be at least 2, for v_min and v_max")
        if self.v_min >= self.v_max:
            raise ValueError(f"v_min ({self.v_min:g}) must be below v_max ({self.v_max:g})")
        return self


class C51(DistributionalDQN):
    """DQN that learns the probabilities of fixed returns for each action (Bellemare et al., 2017)."""

    Config = C51Config
    config: C51Config
    defaults = {"net": {"hid_layers": [128, 128], "clip_grad_val": 10.0, "update_type": "replace"}}
    logged = ("loss", "q_value", "clip_fraction")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        self.support = torch.linspace(config.v_min, config.v_max, config.num_atoms, device=setup.device)
        self.clip_warning = ClipWarning(
            limit=0.25,
            advice=f"beyond agent.algorithm.v_min and v_max ({config.v_min:g} and {config.v_max:g}) and are clipped, "
            "so the values are wrong. Widen those, scale the rewards, or use QRDQN",
        )

    @property
    def atoms(self) -> int:
        return self.config.num_atoms

    def expected(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(-1) * self.support).sum(-1)

    def fit(self, batch: Batch, outputs: Tensor, next_outputs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        probabilities = next_outputs.softmax(-1)
        returns = td_target(batch.reward[:, None], batch.discount[:, None], self.support)
        target = categorical_projection(probabilities, returns, self.support)
        divergence = (torch.xlogy(target, target) - target * outputs.log_softmax(-1)).sum(-1)
        rounding = 1e-6 * (self.config.v_max - self.config.v_min)
        beyond = (returns < self.config.v_min - rounding) | (returns > self.config.v_max + rounding)
        return {"loss": batch.mean(divergence), "clip_fraction": (probabilities * beyond).sum(-1).mean()}, divergence

    def observe(self, transition: Transition) -> bool:
        self.clip_warning.check(self)
        return super().observe(transition)
