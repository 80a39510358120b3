"""The `memory` block of a spec."""

from typing import Literal

from lab.agent.schedules import Schedule, constant
from lab.spec.config import Config, Fraction, NonNegative, Positive, PositiveCount


class MemoryConfig(Config):
    """The memory of an algorithm that keeps none."""


class RolloutConfig(MemoryConfig):
    """Experience that is used once and dropped."""

    name: Literal["OnPolicyBatchReplay", "OnPolicyReplay", "OnPolicyCrossEntropy"] = "OnPolicyBatchReplay"
    """`OnPolicyBatchReplay` holds a fixed number of steps; the other two hold whole episodes."""
    cross_entropy: Fraction = 1.0
    """Learn only from episodes whose return reaches this quantile; 1 turns the filter off."""

    @property
    def episodic(self) -> bool:
        return self.name != "OnPolicyBatchReplay"


class ReplaySettings(MemoryConfig):
    batch_size: PositiveCount = 64
    """Transitions in each sample."""
    max_size: PositiveCount = 100_000
    """Frames kept; the oldest go first."""
    use_cer: bool = False
    """Put the newest transitions into every sample (combined experience replay)."""
    alpha: NonNegative = 0.6
    """Prioritised replay: a priority is (|error| + epsilon) to this power."""
    epsilon: Positive = 1e-6
    """Prioritised replay: keeps every priority above zero."""
    beta_spec: Schedule = constant(0.4)
    """Prioritised replay: the power of the importance weights; 1 removes all bias."""


class ReplayConfig(ReplaySettings):
    """Experience that is kept and sampled many times."""

    name: Literal["Replay", "PrioritizedReplay"] = "Replay"
    """Sample uniformly, or by the size of the last error."""


class SelfImitationMemoryConfig(ReplaySettings, RolloutConfig):
    """A rollout, and a replay of past episodes with their returns."""

    sil_replay_name: Literal["Replay", "PrioritizedReplay"] = "PrioritizedReplay"
    """Sample past steps uniformly, or by how far their return beat the critic's value."""
