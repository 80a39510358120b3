"""The `memory` block of a spec."""

from typing import Any, Literal, Self, get_args, get_origin

from pydantic import Field, field_validator, model_validator

from lab.agent.schedules import Schedule, constant
from lab.spec.config import Config, Fraction, Importable, NonNegative, Positive, PositiveCount
from lab.spec.kwargs import Kwargs
from lab.spec.names import suggest


def is_own(name: Any) -> bool:
    return not isinstance(name, str) or ":" in name


class MemoryConfig(Config):
    """The memory of an algorithm that keeps none."""


class _NamedMemoryConfig(MemoryConfig):
    name: Any
    kwargs: Kwargs = Field(default_factory=dict)
    """Further arguments of your own class's constructor."""

    @field_validator("name", mode="before")
    @classmethod
    def _check_name(cls, name: Any) -> Any:
        """One fault, in place of one for each side of the union."""
        sides = get_args(cls.model_fields["name"].annotation)
        built_in = get_args(sides[0]) if sides and get_origin(sides[0]) is Literal else ()
        if built_in and not (name in built_in or callable(name) or ":" in str(name)):
            raise ValueError(f"unknown name; {suggest(str(name), [*built_in, 'module:Class'])}")
        return name

    @model_validator(mode="after")
    def _check_kwargs(self) -> Self:
        if self.kwargs and not is_own(self.name):
            raise ValueError(f"kwargs are for a class of your own, named as module:Class; {self.name} takes none")
        return self


class RolloutConfig(_NamedMemoryConfig):
    """Experience that is used once and dropped."""

    name: Literal["OnPolicyBatchReplay", "OnPolicyReplay", "OnPolicyCrossEntropy"] | Importable = "OnPolicyBatchReplay"
    """`OnPolicyBatchReplay` holds a fixed number of steps; the other two hold whole episodes.
    Or `module:Class` for your own `Rollout`."""
    cross_entropy: Fraction = 1.0
    """Learn only from episodes whose return reaches this quantile; 1 turns the filter off."""

    @property
    def episodic(self) -> bool:
        return self.name != "OnPolicyBatchReplay" and not is_own(self.name)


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


class HindsightConfig(Config):
    """Hindsight replay: sampled steps are given goals that their own episode reached."""

    strategy: Literal["future", "final", "episode"] = "future"
    """The new goal is what was achieved by that step or a later one, by the episode's last, or by any of its steps."""
    goals: PositiveCount = 4
    """Relabelled samples for each one that keeps its real goal."""


class ReplayConfig(ReplaySettings, _NamedMemoryConfig):
    """Experience that is kept and sampled many times."""

    name: Literal["Replay", "PrioritizedReplay"] | Importable = "Replay"
    """Sample uniformly, or by the size of the last error; or `module:Class` for your own `Sampler` or `Replay`."""
    her: HindsightConfig | None = None
    """Hindsight replay, for goal environments; `{}` takes the defaults."""


class SelfImitationMemoryConfig(ReplaySettings, RolloutConfig):
    """A rollout, and a replay of past episodes with their returns."""

    sil_replay_name: Literal["Replay", "PrioritizedReplay"] = "PrioritizedReplay"
    """Sample past steps uniformly, or by how far their return beat the critic's value."""
