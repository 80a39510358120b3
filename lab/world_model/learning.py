"""The stages that learn by gradient descent: the vision and the memory, with the latents' statistics in between."""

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
from lab.runtime.checkpoint import write_state
from lab.runtime.state import State
from lab.util.errors import NotFiniteError
from lab.util.seeding import derive_seed
from lab.world_model import pictures
from lab.world_model.acting import Weights, action_features
from lab.world_model.config import LearningConfig
from lab.world_model.memory import Memory
from lab.world_model.shards import Stream, Track, latent_path, read_latents, read_rollouts
from lab.world_model.stage import Piecework
from lab.world_model.vision import Vision
from lab.world_model.workshop import Workshop

SMOOTHING = 0.05  # the newest batch's share in the logged losses
SAMPLES = 1000  # frames from which a mean or a covariance is taken
ENCODING_BATCH = 256


class LearningStage(Piecework):
    """Trains one part of the model. A batch follows from the seed and the step, so only the weights have state."""

    unit, activity = "steps", "updating"
    part: str

    def __init__(self, workshop: Workshop, name: str, round_number: int) -> None:
        self._config: LearningConfig = getattr(workshop.config, self.part)
        super().__init__(workshop, name, round_number, self._config.steps)
        self._losses: dict[str, float] = {}
        self._result: Weights | None = None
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
    def draw(self) -> None:
        """Leave a picture of what was learnt, for the report."""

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
        return derive_seed(self.workshop.context.seed, self.part, self.round)

    @cached_property
    def _engine(self) -> Engine:
        engine = Engine.for_stage(self.workshop.context, self._optimiser.weights.device)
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
        losses = self._captured.arrays(*self.batch(self.workshop.rng(self.part, self.round, self.done)))
        self.workshop.engine, self._operator_seconds = engine.name, engine.seconds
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
            features = nn.functional.pad(self.features(self.workshop.rng("features")), (0, 1), value=1.0)
            self.network.get_buffer("feature_moments").copy_(features.T @ features / len(features))
        self._result = self.workshop.model[self.part] = weights_of(self.network)
        self.workshop.save(self.part)
        self.draw()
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
            self._result = self.workshop.model[self.part] = state["weights"]
        elif self.done:
            load_weights(self.network, state["weights"])
            self._optimiser.load_state_dict(state["optimiser"])
            self._engine.load_state_dict(state)


class VisionStage(LearningStage):
    part = "vision"

    @cached_property
    def network(self) -> Vision:
        vision = self.workshop.vision()
        if self.done == 0 and "vision" not in self.workshop.model:
            frames = self._frames(SAMPLES, self.workshop.rng("mean frame"))
            vision.mean_frame.copy_(vision.from_pixels(frames).mean(0))
        return vision

    @cached_property
    def _stream(self) -> Stream:
        workshop = self.workshop
        files = [workshop.rollout_folder / name for name in workshop.rollout_files]
        return Stream(files, read_rollouts, workshop.config.algorithm.buffer_megabytes, self.seed)

    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        config = self.network.config
        frames = self._frames(config.batch_size, rng)
        return frames, rng.standard_normal((len(frames), config.latent_size)).astype(np.float32)

    def losses(self, *batch: Tensor) -> dict[str, Tensor]:
        frames, noise = batch
        return self.network.losses(self.network.from_pixels(frames), noise)

    def features(self, rng: np.random.Generator) -> Tensor:
        return self.network.encode(self.network.from_pixels(self._frames(SAMPLES, rng)))[0]

    def draw(self) -> None:
        pictures.draw_reconstructions(self.workshop)

    def _frames(self, count: int, rng: np.random.Generator) -> np.ndarray:
        tracks = self._stream.choose(self.done, count, rng)
        moments = rng.integers([len(track.observations) for track in tracks])
        return np.stack([track.observations[moment] for track, moment in zip(tracks, moments, strict=True)])


class LatentStage(Piecework):
    """Stores each frame's mean and log-variance, from which every batch of the memory draws fresh latents."""

    unit, activity = "episodes", "encoding"

    def __init__(self, workshop: Workshop, name: str, round_number: int, episodes: int) -> None:
        super().__init__(workshop, name, round_number, episodes)
        self._files_done = 0
        self._spreads: dict[str, float] = {}

    @cached_property
    def _vision(self) -> Vision:
        return self.workshop.vision()

    def work(self) -> None:
        workshop = self.workshop
        name = workshop.rollout_files[self._files_done]
        tracks = read_rollouts(workshop.rollout_folder / name)
        statistics = self._encode(np.concatenate([track.observations for track in tracks]))
        actions = action_features(workshop.actions, np.concatenate([track.actions for track in tracks]))
        lengths = np.array([len(track.actions) for track in tracks])
        workshop.latent_folder.mkdir(exist_ok=True)
        state = {"statistics": statistics, "actions": actions, "lengths": lengths}
        write_state(latent_path(workshop.latent_folder, name), state)
        signal, noise = statistics[:, 0].std(0), np.exp(statistics[:, 1] / 2).mean(0)
        self._spreads = {
            "latent_std": float(signal.mean()),
            "posterior_std": float(noise.mean()),
            "dimensions_used": int((signal > noise).sum()),
        }
        self._files_done += 1
        self.done += len(tracks)

    def finish(self) -> None:
        del self._vision

    def metrics(self) -> dict[str, float]:
        return dict(self._spreads)

    def state_dict(self) -> State:
        return {"done": self.done, "files_done": self._files_done, "spreads": self._spreads}

    def load_state_dict(self, state: State) -> None:
        self.done, self._files_done, self._spreads = state["done"], state["files_done"], state["spreads"]

    @torch.no_grad()
    def _encode(self, frames: np.ndarray) -> np.ndarray:
        batches = np.split(frames, range(ENCODING_BATCH, len(frames), ENCODING_BATCH))
        encoded = [torch.stack(self._vision.encode(self._vision.from_pixels(batch)), 1) for batch in batches]
        return torch.cat(encoded).numpy(force=True)


class MemoryStage(LearningStage):
    part = "memory"

    @cached_property
    def network(self) -> Memory:
        return self.workshop.memory()

    @cached_property
    def _stream(self) -> Stream:
        workshop = self.workshop
        files = [latent_path(workshop.latent_folder, name) for name in workshop.rollout_files]
        return Stream(files, read_latents, workshop.config.algorithm.buffer_megabytes, self.seed)

    def batch(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        config = self.workshop.config.memory
        tracks = self._stream.choose(self.done, config.batch_size, rng)
        statistics, actions, real = sequences(tracks, config.seq_len, rng)
        return statistics, actions, real, rng.standard_normal(statistics[:, :, 0].shape, np.float32)

    def losses(self, *batch: Tensor) -> dict[str, Tensor]:
        statistics, actions, real, noise = batch
        mean, log_variance = statistics.unbind(2)
        return {"loss": self.network.loss(mean + (log_variance / 2).exp() * noise, actions, real.float())}

    def features(self, rng: np.random.Generator) -> Tensor:
        length = self.workshop.config.memory.seq_len
        tracks = self._stream.choose(self.done, max(10 * SAMPLES // length, 1), rng)
        statistics, actions, real = map(self.network.head.weight.new_tensor, sequences(tracks, length, rng))
        latents = statistics[:, :, 0]
        hidden, _ = self.network.lstm(torch.cat([latents[:, :-1], actions], -1))
        return torch.cat([latents[:, 1:], hidden], -1)[real > 0]

    def draw(self) -> None:
        pictures.draw_dream(self.workshop)


def sequences(tracks: list[Track], most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut up to `most` steps from each episode. Return the statistics, the actions, and which are not padding."""
    lengths = np.array([len(track.actions) for track in tracks])
    kept = np.minimum(lengths, most)
    starts, steps = rng.integers(lengths - kept + 1), kept.max()
    statistics = np.zeros((len(tracks), steps + 1, *tracks[0].observations.shape[1:]), np.float32)
    actions = np.zeros((len(tracks), steps, tracks[0].actions.shape[1]), np.float32)
    for row, (track, start, length) in enumerate(zip(tracks, starts, kept, strict=True)):
        statistics[row, : length + 1] = track.observations[start : start + length + 1]
        actions[row, :length] = track.actions[start : start + length]
    return statistics, actions, np.arange(steps) < kept[:, None]
