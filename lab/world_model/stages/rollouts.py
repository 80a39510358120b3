"""The first stage: episodes are played, or taken from a dataset, and written as a dataset of the run's own."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice

import numpy as np
from gymnasium import spaces

from lab.env.wrappers.preprocessing import transform_picture
from lab.experience.dataset import Dataset
from lab.experience.episode import Episode
from lab.experience.formats import chunks
from lab.experience.schema import Schema
from lab.experience.spaces import space_fields
from lab.runtime.state import State
from lab.util import files
from lab.util.errors import InputError
from lab.world_model.context import PipelineContext
from lab.world_model.playing import in_order, roll_out, shortened
from lab.world_model.stages.base import IncrementalStage

FILE_BYTES = 16 * 2**20  # before compression; a file holds whole episodes
_BOUND_TOLERANCE = 1e-3  # of an action's range; some formats round what they store


class RolloutStage(IncrementalStage):
    """Writes the episodes that `episodes` yields."""

    unit, activity = "episodes", "collecting"

    def __init__(self, context: PipelineContext, name: str, round_number: int, budget: int) -> None:
        super().__init__(context, name, round_number, budget)
        self._source: Iterator[Episode] | None = None
        self._unwritten: list[Episode] = []
        self._files: list[str] = []
        self._frames, self._reward = 0, 0.0

    @abstractmethod
    def episodes(self, first: int) -> Iterator[Episode]:
        """Yield the stage's episodes, from the one with this number."""

    def work(self) -> None:
        self._source = self._source or self.episodes(self.done)
        episode = next(self._source)
        self._unwritten.append(episode)
        self.done += 1
        self._frames += len(episode)
        self._reward += episode.total_reward or 0.0
        if self.done == self.budget or sum(each.nbytes for each in self._unwritten) >= FILE_BYTES:
            self._write()

    def finish(self) -> None:
        self.context.rollout_files += self._files

    def metrics(self) -> dict[str, float]:
        count = max(self.done, 1)
        return {"frames_kept": self._frames, "mean_length": self._frames / count, "mean_return": self._reward / count}

    def state_dict(self) -> State:
        totals = {"done": self.done, "frames": self._frames, "reward": self._reward}
        return {**totals, "files": self._files, "unwritten": chunks.pack(self._unwritten)}

    def load_state_dict(self, state: State) -> None:
        self.done, self._frames, self._reward = state["done"], state["frames"], state["reward"]
        schema = Schema(space_fields(self.context.frames), space_fields(self.context.actions.space))
        self._files, self._unwritten = state["files"], chunks.unpack(state["unwritten"], schema)
        if self.done == self.budget:
            self.finish()

    def _write(self) -> None:
        context = self.context
        name = f"recording{self.round}-rollouts-{self.done - len(self._unwritten):08d}.npz"
        context.rollout_folder.mkdir(parents=True, exist_ok=True)
        with files.atomic_path(context.rollout_folder / name) as path:
            path.write_bytes(chunks.encode_chunk(self._unwritten, context.frames, context.actions.space, True))
        self._files, self._unwritten = [*self._files, name], []


class CollectStage(RolloutStage):
    """Plays on the executor: at random until the model has a controller."""

    def __init__(self, context: PipelineContext, name: str, round_number: int) -> None:
        super().__init__(context, name, round_number, context.config.rollouts.episodes)

    def episodes(self, first: int) -> Iterator[Episode]:
        context, config = self.context, self.context.config.rollouts
        common = {
            "env": shortened(context.env, config.max_t),
            "replays": context.replays,
            "actions": context.actions,
            "rollouts": config,
            "model": context.acting_model() if "controller" in context.model else None,
        }
        seeds = (context.seed("rollout", self.round, each) for each in range(first, self.budget))
        return in_order(context.executor, roll_out, (common | {"seed": seed} for seed in seeds))


class ImportStage(RolloutStage):
    """Copies a dataset of any format, with its frames made like the environment's."""

    def __init__(self, context: PipelineContext, name: str, dataset: Dataset) -> None:
        self.context, self._dataset = context, dataset
        if next(self.episodes(0), None) is None:
            raise InputError("dataset.path: no episode has two frames, so there is nothing to predict")
        super().__init__(context, name, 1, sum(1 for _ in self._usable()))

    def episodes(self, first: int) -> Iterator[Episode]:
        return map(self._convert, islice(self._usable(), first, None))

    def _usable(self) -> Iterator[Episode]:
        return (episode for episode in self._dataset if len(episode) > 1 or episode.has_final_observation)

    def _convert(self, episode: Episode) -> Episode:
        """An action whose outcome was not recorded is dropped, and an unknown reward is NaN."""
        whole = episode.has_final_observation
        steps = len(episode) if whole else len(episode) - 1
        rewards = np.full(steps, np.nan) if episode.rewards is None else episode.rewards[:steps].astype(np.float64)
        ending = (whole and bool(episode.terminated), whole and bool(episode.truncated))
        return Episode(self._frames_of(episode), self._actions_of(episode)[:steps], rewards, *ending)

    def _frames_of(self, episode: Episode) -> np.ndarray:
        frames, shape = episode.observations, self.context.frames.shape
        if isinstance(frames, np.ndarray) and frames.ndim in (3, 4):
            if frames.dtype.kind == "f" and 0 <= frames.min() <= frames.max() <= 1:
                frames = np.rint(frames * 255).astype(np.uint8)
            if frames.dtype == np.uint8 and frames.shape[1:] != shape:
                frames = np.stack([self._preprocess(frame) for frame in frames])
            if frames.dtype == np.uint8 and frames.shape[1:] == shape:
                return frames
        raise InputError(
            f"dataset.path: its observations are {self._dataset.schema.observation}, which cannot be made into the "
            f"environment's frames of shape {shape}; they should be uint8 images, or floats from 0 to 1"
        )

    def _preprocess(self, frame: np.ndarray) -> np.ndarray:
        env, size = self.context.env, self.context.frames.shape[:2]
        is_cropped = size in (frame.shape[:2], frame.shape[1:])
        return transform_picture(frame, None if is_cropped else env.image_crop, env.grayscale, env.image_downsize)

    def _actions_of(self, episode: Episode) -> np.ndarray:
        space, taken = self.context.actions.space, episode.actions
        if isinstance(taken, np.ndarray) and taken[0].size == self.context.actions.size:
            cast = taken.reshape(-1, *space.shape or ()).astype(space.dtype)
            if isinstance(space, spaces.Box):
                slack = _BOUND_TOLERANCE * (space.high - space.low)
                if ((space.low - slack <= cast) & (cast <= space.high + slack)).all():
                    return cast
            elif (cast.ravel() == taken.ravel()).all() and all(map(space.contains, np.unique(cast, axis=0))):
                return cast
        raise InputError(f"dataset.path: its actions, {self._dataset.schema.action}, do not lie in {space}")
