"""Rainbow (Hessel et al., 2018): six extensions of DQN, each of which can be switched off.

Four are switches of the config. `num_step_returns: 1` and `memory: {name: Replay}` switch off the other two.
"""

import numpy as np
from torch import Tensor

from lab.agent.algorithms.base import Setup
from lab.agent.algorithms.c51 import C51, C51Config
from lab.agent.memory.replay import Batch
from lab.agent.nets.network import Network
from lab.agent.nets.noisy import make_noisy, redraw_noise
from lab.agent.records import Choice, Features
from lab.agent.schedules import Schedule
from lab.maths.losses import td_target
from lab.spec.config import NonNegative, PositiveCount


class RainbowConfig(C51Config):
    double: bool = True
    """The online network picks the next action, and the target network values it."""
    dueling: bool = True
    """Outputs are the state's value plus each action's advantage, on any kind of network."""
    categorical: bool = True
    """Learn a distribution, as C51 does; else one value for each action, by `net.loss_spec`."""
    noisy: bool = True
    """Explore by learnt noise on the dense layers' weights. A trained policy acts without it."""
    noisy_sigma: NonNegative = 0.5
    """The noise's standard deviation at the start, times the root of a layer's inputs."""
    num_step_returns: PositiveCount = 3
    """Rewards summed before bootstrapping."""
    explore_var_spec: Schedule = Schedule(start_val=1.0, end_val=0.01, end_step=10_000)
    """Epsilon, or the temperature. It applies beside `noisy`; the paper's is 0."""


class Rainbow(C51):
    """Double, dueling, prioritised, n-step, categorical and noisy DQN (Hessel et al., 2018)."""

    Config = RainbowConfig
    config: RainbowConfig
    defaults = {
        "net": C51.defaults["net"] | {"loss_spec": {"name": "SmoothL1Loss"}},
        "memory": {"name": "PrioritizedReplay"},
    }

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.config.noisy:
            self.weight_noise = self.actor.get_buffer("noise")  # an attribute, so that checkpoints hold it

    @property
    def atoms(self) -> int:
        return self.config.num_atoms if self.config.categorical else 1

    @property
    def dueling(self) -> bool:
        return self.config.dueling

    def make_q_network(self) -> Network:
        network = super().make_q_network()
        return make_noisy(network, self.config.noisy_sigma) if self.config.noisy else network

    def expected(self, outputs: Tensor) -> Tensor:
        return super().expected(outputs) if self.config.categorical else outputs.squeeze(-1)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        choice = super().act(observation, mask)
        self._redraw(self.actor)
        return choice

    def next_value(self, batch: Batch) -> Tensor:
        """The next action, its value and the step that follows each have noise of their own."""
        self._redraw(self.target.network)
        judged = outputs = self.target.network(batch.next_observation)
        if self.config.double:
            with self.evaluating():
                judged = self.actor(batch.next_observation)
        self._redraw(self.actor)
        return self.of_best(outputs, judged, batch.next_mask)

    def fit(self, batch: Batch, outputs: Tensor, next_outputs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        if self.config.categorical:
            return super().fit(batch, outputs, next_outputs)
        value, target = outputs[:, 0], td_target(batch.reward, batch.discount, next_outputs[:, 0])
        return {"loss": batch.mean(self.value_loss(value, target))}, target - value

    def _redraw(self, network: Network) -> None:
        if self.config.noisy:
            redraw_noise(network, self.draw)
