"""TD3+BC (Fujimoto and Gu, 2021): TD3, with the actor also pulled towards the recorded actions."""

from torch import Tensor

from lab.agent.algorithms.offline import VALUE_LEARNING, Offline, OfflineConfig
from lab.agent.algorithms.td3 import TD3, TD3Config
from lab.agent.memory.replay import Batch
from lab.maths.losses import td3_bc_loss
from lab.spec.config import NonNegative


class TD3BCConfig(OfflineConfig, TD3Config):  # type: ignore[misc]
    alpha: NonNegative = 2.5
    """The weight of the value, relative to its mean size, against imitation. Poor data needs more."""


class TD3BC(Offline, TD3):
    Config = TD3BCConfig
    config: TD3BCConfig
    defaults = VALUE_LEARNING

    def policy_loss(self, batch: Batch, action: Tensor, value: Tensor) -> Tensor:
        return td3_bc_loss(action, batch.action, value, self.config.alpha)
