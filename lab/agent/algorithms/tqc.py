"""Truncated quantile critics (Kuznetsov et al., 2020): SAC that curbs overestimation by dropping the top quantiles."""

from typing import Any, ClassVar, Self

import torch
from gymnasium import spaces
from pydantic import model_validator
from torch import Tensor

from lab.agent.algorithms.off_policy import Critics
from lab.agent.algorithms.sac import Proposal, SoftActorCritic, SoftActorCriticConfig
from lab.agent.answers import Answers
from lab.agent.memory.replay import Batch
from lab.maths.losses import quantile_huber_loss, td_target
from lab.spec.config import Count, PositiveCount


class TQCConfig(SoftActorCriticConfig):
    num_critics: PositiveCount = 2
    """The critics whose quantiles are pooled."""
    num_quantiles: PositiveCount = 25
    """The quantiles of the return that each critic learns."""
    dropped_quantiles: Count = 2
    """For each critic, how many of the pool's highest quantiles are left out of the target."""
    symlog: ClassVar[bool] = False  # type: ignore[misc]

    @model_validator(mode="after")
    def _check_some_are_kept(self) -> Self:
        if self.dropped_quantiles >= self.num_quantiles:
            raise ValueError(
                f"dropped_quantiles ({self.dropped_quantiles}) must be below num_quantiles ({self.num_quantiles})"
            )
        return self


class TQC(SoftActorCritic):
    Config = TQCConfig
    config: TQCConfig
    action_spaces: ClassVar[Any] = (spaces.Box, spaces.Dict, spaces.Tuple)

    def make_critics(self) -> Critics:
        return Critics(self._critic(self.config.num_quantiles) for _ in range(self.config.num_critics))

    def make_answers(self) -> Answers:
        return super().make_answers() | {
            "q_values": lambda asked: self.critics(asked.features, asked.action).mean((0, 2))[:, None]
        }

    def soft_value(self, values: Tensor, proposal: Proposal) -> Tensor:
        """The actor climbs the mean of all (critics, B, quantiles) `values`, with none dropped."""
        return values.mean((0, 2)) - self.log_alpha.detach().exp() * proposal.log_prob[:, 0]

    def _critic_step(self, batch: Batch, noise: Any) -> tuple[dict[str, Tensor], Tensor]:
        config = self.config
        with torch.no_grad(), self.evaluating():
            proposal = self.propose(batch.next_observation, None, noise)
        quantiles, next_quantiles = self.both_values(batch, batch.action, proposal.action)
        with torch.no_grad():
            pooled = next_quantiles.transpose(0, 1).flatten(1).sort(1).values
            kept = pooled[:, : config.num_critics * (config.num_quantiles - config.dropped_quantiles)]
            soft_values = kept - self.log_alpha.exp() * proposal.log_prob
            targets = td_target(batch.reward[:, None], batch.discount[:, None], soft_values)

        loss = batch.mean(quantile_huber_loss(quantiles, targets))
        self.critic_optimiser.descend(loss)

        value = quantiles.detach().mean(2)
        return {"loss": loss.detach(), "q_value": value.mean()}, (targets.mean(1) - value).abs().mean(0)
