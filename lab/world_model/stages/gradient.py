"""The stages that learn by gradient descent: the vision's and the memory's."""

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from lab.agent.nets.config import NetConfig, OptimiserConfig
from lab.agent.nets.network import load_weights, weights_of
from lab.agent.nets.optimiser import Optimiser
from lab.agent.schedules import LearningRateSchedule
from lab.engine import Engine
from lab.runtime.state import State
from lab.util.errors import NotFiniteError
from lab.world_model import pictures
from lab.world_model.config import LearningConfig
from lab.world_model.context import PipelineContext
from lab.world_model.memory import MemoryRNN
from lab.world_model.shards import Stream, latent_path, read_latents, read_rollouts, sequences
from lab.world_model.stages.base import IncrementalStage
from lab.world_model.vision import Vision

SMOOTHING = 0.05  # the newest batch's share in the logged losses
SAMPLES = 1000  # frames from which a mean or a covariance is taken


class GradientStage(IncrementalStage):
    """Trains one part of the model. A batch follows from the seed and the step, so only the weights have state."""

    unit, activity = "steps", "updating"
    part: str

    def __init__(self, context: PipelineContext, name: str, round_number: int) -> None:
        self._config: LearningConfig = getattr(context.config, self.part)
        super().__init__(context, name, round_number, self._config.steps)
        self._losses: dict[str, float] = {}
        self._result: State | None = None
        self._operator_seconds: dict[str, float] = {}

    @property
    @abstractmethod
    def network(self) -> nn.Module: ...

    @abstractmethod
    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return a fresh batch, with its noise."""

    @abstractmethod
    def losses(self, *batch: Tensor) -> dict[str, Tensor]:
        """Return the batch's `loss`, and whatever else is worth logging."""

    @abstractmethod
    def features(self, rng: np.random.Generator) -> Tensor:
        """Return samples of what a controller gets from the model so far. Their second moments whiten its search."""

    @abstractmethod
    def save_picture(self) -> None:
        """Save a picture of what was learnt, for the report."""

    @cached_property
    def _optimiser(self) -> Optimiser:
        config = self._config
        settings = NetConfig(
            type=self.part,
            optim_spec=OptimiserConfig(lr=config.lr),
            clip_grad_val=config.clip_grad_val,
            lr_scheduler_spec=LearningRateSchedule(
                name="LinearToMin", frame=config.steps, min_factor=config.final_lr_factor
            ),
        )
        return Optimiser(self.network.parameters(), settings)

    @property
    def seed(self) -> int:
        return self.context.seed(self.part, self.round)

    @cached_property
    def _engine(self) -> Engine:
        engine = Engine.for_stage(self.context.session, self._optimiser.weights.device)
        self._captured = engine.capture(self._step)
        engine.start(f"the {self.part}")
        return engine

    def _step(self, *batch: Tensor) -> dict[str, Tensor]:
        losses = self.losses(*batch)
        self._optimiser.descend(losses["loss"])
        return {name: loss.detach() for name, loss in losses.items()}

    def work(self) -> None:
        engine = self._engine
        self._optimiser.schedule(self.done)
        losses = self._captured.arrays(*self.batch(self.context.rng(self.part, self.round, self.done)))
        self.context.engine, self._operator_seconds = engine.name, engine.seconds
        for name, loss in losses.items():
            value = loss.item()
            if not math.isfinite(value):
                raise NotFiniteError(
                    f"the {self.part}'s {name} is {value} at step {self.done}; a lower agent.{self.part}.lr may help"
                )
            self._losses[name] = value + (1 - SMOOTHING) * (self._losses.get(name, value) - value)
        self.done += 1

    def finish(self) -> None:
        with torch.no_grad():
            features = nn.functional.pad(self.features(self.context.rng("features")), (0, 1), value=1.0)
            self.network.get_buffer("feature_moments").copy_(features.T @ features / len(features))
        self._result = self.context.model[self.part] = weights_of(self.network)
        self.context.save(self.part)
        self.save_picture()
        for large in ("_stream", "_optimiser", "network", "_engine", "_captured"):
            vars(self).pop(large)

    def operator_seconds(self) -> dict[str, float]:
        return self._operator_seconds

    def metrics(self) -> dict[str, float]:
        left = 1 - (1 - self._config.final_lr_factor) * self.done / self.budget
        return {**self._losses, "opt_step": self.done, "lr": self._config.lr * left}

    def state_dict(self) -> State:
        state: State = {"done": self.done, "losses": dict(self._losses), "weights": self._result}
        if 0 < self.done < self.budget:
            state |= {"weights": weights_of(self.network), "optimiser": self._optimiser.state_dict()}
            state |= self._engine.state_dict()
        return state

    def load_state_dict(self, state: State) -> None:
        self.done, self._losses = state["done"], state["losses"]
        if self.done == self.budget:
            self._result = self.context.model[self.part] = state["weights"]
        elif self.done:
            load_weights(self.network, state["weights"])
            self._optimiser.load_state_dict(state["optimiser"])
            self._engine.load_state_dict(state)


class VisionStage(GradientStage):
    part = "vision"

    @cached_property
    def network(self) -> Vision:
        vision = self.context.vision()
        if self.done == 0 and "vision" not in self.context.model:
            frames = self._frames(SAMPLES, self.context.rng("mean frame"))
            vision.mean_frame.copy_(vision.from_pixels(frames).mean(0))
        return vision

    @cached_property
    def _stream(self) -> Stream:
        context = self.context
        files = [context.rollout_folder / name for name in context.rollout_files]
        return Stream(files, read_rollouts, context.config.algorithm.buffer_megabytes, self.seed)

    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        config = self.network.config
        frames = self._frames(config.batch_size, rng)
        return frames, rng.standard_normal((len(frames), config.latent_size)).astype(np.float32)

    def losses(self, *batch: Tensor) -> dict[str, Tensor]:
        frames, noise = batch
        return self.network.losses(self.network.from_pixels(frames), noise)

    def features(self, rng: np.random.Generator) -> Tensor:
        return self.network.encode(self.network.from_pixels(self._frames(SAMPLES, rng)))[0]

    def save_picture(self) -> None:
        pictures.draw_reconstructions(self.context)

    def _frames(self, count: int, rng: np.random.Generator) -> np.ndarray:
        episodes = self._stream.choose(self.done, count, rng)
        times = rng.integers([len(episode.observations) for episode in episodes])
        return np.stack([episode.observations[t] for episode, t in zip(episodes, times, strict=True)])


class MemoryStage(GradientStage):
    part = "memory"

    @cached_property
    def network(self) -> MemoryRNN:
        return self.context.memory()

    @cached_property
    def _stream(self) -> Stream:
        context = self.context
        files = [latent_path(context.latent_folder, name) for name in context.rollout_files]
        return Stream(files, read_latents, context.config.algorithm.buffer_megabytes, self.seed)

    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        config = self.context.config.memory
        episodes = self._stream.choose(self.done, config.batch_size, rng)
        statistics, actions, mask = sequences(episodes, config.seq_len, rng)
        return statistics, actions, mask, rng.standard_normal(statistics[:, :, 0].shape, np.float32)

    def losses(self, *batch: Tensor) -> dict[str, Tensor]:
        statistics, actions, mask, noise = batch
        mean, log_variance = statistics.unbind(2)
        return {"loss": self.network.loss(mean + (log_variance / 2).exp() * noise, actions, mask.float())}

    def features(self, rng: np.random.Generator) -> Tensor:
        length = self.context.config.memory.seq_len
        episodes = self._stream.choose(self.done, max(10 * SAMPLES // length, 1), rng)
        statistics, actions, mask = map(self.network.head.weight.new_tensor, sequences(episodes, length, rng))
        latents = statistics[:, :, 0]
        hidden, _ = self.network.lstm(torch.cat([latents[:, :-1], actions], -1))
        return torch.cat([latents[:, 1:], hidden], -1)[mask > 0]

    def save_picture(self) -> None:
        pictures.draw_dream(self.context)
