"""CrossQ (Bhatt et al., 2024): SAC with batch renormalisation in place of target networks."""

from torch import Tensor

from lab.agent.algorithms.off_policy import join_with_next
from lab.agent.algorithms.sac import SoftActorCritic, SoftActorCriticConfig
from lab.agent.memory.replay import Batch
from lab.spec.config import PositiveCount


class CrossQConfig(SoftActorCriticConfig):
    policy_delay: PositiveCount = 3
    """Critic steps for each step of the actor and the temperature."""


class CrossQ(SoftActorCritic):
    Config = CrossQConfig
    defaults = {
        "net": {"hid_layers": [128, 128], "optim_spec": {"lr": 1e-3, "betas": [0.5, 0.999]}},
        "critic_net": {"batch_renorm": True},
        "memory": SoftActorCritic.defaults["memory"],
    }

    def make_target(self) -> None:
        return None

    def both_values(self, batch: Batch, action: Tensor | None, next_action: Tensor | None) -> tuple[Tensor, Tensor]:
        values, next_values = self.critics(*join_with_next(batch, action, next_action)).chunk(2, dim=1)
        return values, next_values
