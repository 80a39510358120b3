"""The `agent` block of a world model's spec. The networks' sizes default to the paper's."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from lab.agent.config.base import BaseAgentConfig
from lab.spec.config import Config, Fraction, NonNegative, Number, Positive, PositiveCount
from lab.spec.names import find_name

NAME = "WorldModel"
KIND = "world_model"  # of its policies' files


class PipelineConfig(Config):
    """What concerns all the stages."""

    name: Literal["WorldModel"]
    """Chooses this schema."""
    rounds: PositiveCount = 1
    """Times that all stages run. Later rounds add the controller's rollouts, and go on from the weights before."""
    buffer_megabytes: Positive = 512.0
    """Training data in memory at once; the rest is streamed from disk. Results depend on it if there is more."""
    gpu: bool | Literal["auto"] = "auto"
    """Whether the vision and the memory train on a GPU; `auto` takes one for large networks. Acting never does."""


class RolloutsConfig(Config):
    """The episodes that the vision and the memory learn from."""

    episodes: PositiveCount = 1000
    """Episodes collected in each round. A `dataset` block takes the place of the first round's."""
    max_t: PositiveCount | None = None
    """A time limit for these episodes, in place of `env.max_t`."""
    hold: PositiveCount = 1
    """Frames for which each random action is kept."""
    action_range: list[tuple[Number, Number]] | None = None
    """[min, max] for each dimension of a random Box action; the whole space unless set."""
    explore: Fraction = 0.1
    """In later rounds, the share of the controller's actions that are replaced by random ones."""


class LearningConfig(Config):
    steps: PositiveCount = 10_000
    """Gradient steps in each round."""
    batch_size: PositiveCount = 100
    """Frames, or sequences, in each step."""
    lr: Positive = 1e-3
    """Adam's learning rate at the start of a round."""
    final_lr_factor: Fraction = 0.1
    """The learning rate falls linearly to this share of `lr`."""
    clip_grad_val: Positive | None = None
    """Bound on the gradient's norm."""


class VisionConfig(LearningConfig):
    """The variational autoencoder."""

    latent_size: PositiveCount = 32
    """Numbers that a frame is compressed to."""
    channels: list[PositiveCount] = [32, 64, 128, 256]
    """Of the encoder's convolutions, each of kernel 4 and stride 2; none for a dense network."""
    hid_layers: list[PositiveCount] = []
    """Dense layers between the convolutions and the latent."""
    kl_weight: NonNegative = 1.0
    """Weight of the KL term, against squared error summed over a frame. Lower it to keep finer detail."""
    kl_tolerance: NonNegative = 0.5
    """Nats for each latent dimension below which a frame's KL costs nothing."""


class MemoryConfig(LearningConfig):
    """The LSTM that predicts the next latent as a mixture of Gaussians."""

    hidden_size: PositiveCount = 256
    """The LSTM's units."""
    mixtures: PositiveCount = 5
    """Gaussians for each latent dimension."""
    seq_len: PositiveCount = 32
    """The most steps in a training sequence."""
    predict_change: bool = True
    """Predict how the latent changes, so that the LSTM's units are spent on motion and not on copying."""
    temperature: Positive = 1.0
    """How uncertain the report's dream is."""


class ControllerConfig(Config):
    """The linear controller and its evolution by CMA-ES, which spends `env.max_frame` in each round."""

    use_memory: bool = True
    """Give the controller the memory's state beside the latent. Without it, no memory is trained."""
    population: Annotated[PositiveCount, Field(ge=4)] = 64
    """Candidates in a generation."""
    episodes: PositiveCount = 16
    """Episodes over which a candidate's return is averaged. All of a generation play the same ones."""
    whiten: bool = True
    """Search in coordinates in which the rollouts' features are uncorrelated and equally large."""
    sigma: Positive = 0.5
    """The first generation's standard deviation: of the controller's outputs with `whiten`, and else of its weights."""
    initial_action: list[Number] | None = None
    """The Box action that the untrained controller takes; the middle of the space unless set."""
    max_t: PositiveCount | None = None
    """A time limit for candidates' episodes, in place of `env.max_t`. Evaluation is not affected."""
    patience: PositiveCount | None = None
    """End a candidate's episode after this many frames without a positive reward."""


class WorldModelConfig(BaseAgentConfig):
    """A vision, a memory and a controller, trained one after another."""

    distributes_episodes: ClassVar[bool] = True

    algorithm: PipelineConfig
    """The name `WorldModel`, and what concerns all the stages."""
    rollouts: RolloutsConfig = RolloutsConfig()
    """The episodes to learn from."""
    vision: VisionConfig = VisionConfig()
    """Compresses a frame."""
    memory: MemoryConfig = MemoryConfig()
    """Predicts the next frame's latent."""
    controller: ControllerConfig = ControllerConfig()
    """Acts on what those two give."""
    warm_start: str | None = None
    """Another world model's run, or one of its model files, to take the parts in `reuse` from."""
    reuse: Literal["vision", "memory", "controller"] = "memory"
    """The last part taken from `warm_start`. The first round trains only what follows, and always the controller."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if any(low > high for low, high in self.rollouts.action_range or ()):
            raise ValueError("rollouts.action_range should hold [min, max] pairs, with min not above max")
        return self


def names_world_model(agent: Any) -> bool:
    """Tell whether an `agent` block, validated or not, is a world model's."""
    algorithm = agent.get("algorithm") if isinstance(agent, Mapping) else getattr(agent, "algorithm", None)
    name = algorithm.get("name") if isinstance(algorithm, Mapping) else getattr(algorithm, "name", None)
    return isinstance(name, str) and find_name(name, [NAME]) is not None
