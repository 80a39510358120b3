"""QR-DQN (Dabney et al., 2018): each action's return as evenly spread quantiles, which need no bounds."""

from torch import Tensor

from lab.agent.algorithms.common.distributional import DistributionalDQN
from lab.agent.algorithms.dqn import DQNConfig
from lab.agent.memory.replay import Batch
from lab.maths.losses import quantile_huber_loss, td_target
from lab.spec.config import Positive, PositiveCount


class QRDQNConfig(DQNConfig):
    num_quantiles: PositiveCount = 32
    """Quantiles of each action's return. The loss compares all pairs of them."""
    kappa: Positive = 1.0
    """Errors up to this size are squared, which draws the quantiles together where returns differ by less."""


class QRDQN(DistributionalDQN):
    """DQN that learns quantiles of each action's return (Dabney et al., 2018)."""

    Config = QRDQNConfig
    config: QRDQNConfig
    defaults = {"net": {"hid_layers": [128, 128], "update_type": "replace"}}

    @property
    def atoms(self) -> int:
        return self.config.num_quantiles

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def fit(self, batch: Batch, outputs: Tensor, next_outputs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        targets = td_target(batch.reward[:, None], batch.discount[:, None], next_outputs)
        losses = self.atoms * quantile_huber_loss(outputs, targets, self.config.kappa)  # summed over the quantiles
        return {"loss": batch.mean(losses)}, losses
