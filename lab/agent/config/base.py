"""What the rest of the lab asks of a spec's `agent` block, whichever kind of agent it describes."""

from typing import Any, ClassVar

from lab.agent.datasets.config import DatasetConfig
from lab.spec.config import Config


class BaseAgentConfig(Config):
    distributes_episodes: ClassVar[bool] = False  # its session stays with its data, and sends episodes to the executor

    @property
    def offline(self) -> bool:
        """Whether it learns from a dataset alone, with a budget in gradient steps."""
        return False

    @property
    def learns_online(self) -> bool:
        """Whether it learns from the observations and rewards of its own episodes, in one stage."""
        return False

    @property
    def convolutional(self) -> bool:
        """Whether its actor or its critic takes observations as images."""
        return False

    @property
    def prefills_replay(self) -> bool:
        """Whether a dataset only fills its replay at the start."""
        return False

    @property
    def bootstraps(self) -> bool:
        return False

    def check_dataset(self, dataset: DatasetConfig | None) -> None:
        """Raise ValueError if it cannot have this `dataset` block, or cannot do without one."""

    def learning_ends(self) -> dict[str, int]:
        """Return the frame at which a learning rate reaches 0, by the path of each schedule that takes it there."""
        return {}

    def without_defaults(self) -> dict[str, Any]:
        """Return the block as JSON values, less the defaults that another algorithm would replace with its own."""
        return self.model_dump(mode="json")
