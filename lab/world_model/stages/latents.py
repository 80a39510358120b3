"""The stage between the vision and the memory, which encodes every rollout once."""

from functools import cached_property

import numpy as np
import torch

from lab.runtime.checkpoint import write_state
from lab.runtime.state import State
from lab.world_model.context import PipelineContext
from lab.world_model.policy import action_features
from lab.world_model.shards import latent_path, read_rollouts
from lab.world_model.stages.base import IncrementalStage
from lab.world_model.vision import Vision

ENCODING_BATCH = 256


class LatentStage(IncrementalStage):
    """Stores each frame's mean and log-variance, from which every batch of the memory draws fresh latents."""

    unit, activity = "episodes", "encoding"

    def __init__(self, context: PipelineContext, name: str, round_number: int, episodes: int) -> None:
        super().__init__(context, name, round_number, episodes)
        self._files_done = 0
        self._summary: dict[str, float] = {}

    @cached_property
    def _vision(self) -> Vision:
        return self.context.vision()

    def work(self) -> None:
        context = self.context
        name = context.rollout_files[self._files_done]
        episodes = read_rollouts(context.rollout_folder / name)
        statistics = self._encode(np.concatenate([episode.observations for episode in episodes]))
        taken = torch.tensor(np.concatenate([episode.actions for episode in episodes]))
        actions = action_features(context.actions, taken).numpy()
        lengths = np.array([len(episode.actions) for episode in episodes])
        context.latent_folder.mkdir(exist_ok=True)
        state = {"statistics": statistics, "actions": actions, "lengths": lengths}
        write_state(latent_path(context.latent_folder, name), state)
        signal, noise = statistics[:, 0].std(0), np.exp(statistics[:, 1] / 2).mean(0)
        self._summary = {
            "latent_std": float(signal.mean()),
            "posterior_std": float(noise.mean()),
            "dimensions_used": int((signal > noise).sum()),
        }
        self._files_done += 1
        self.done += len(episodes)

    def finish(self) -> None:
        del self._vision

    def metrics(self) -> dict[str, float]:
        return dict(self._summary)

    def state_dict(self) -> State:
        return {"done": self.done, "files_done": self._files_done, "spreads": self._summary}

    def load_state_dict(self, state: State) -> None:
        self.done, self._files_done, self._summary = state["done"], state["files_done"], state["spreads"]

    @torch.no_grad()
    def _encode(self, frames: np.ndarray) -> np.ndarray:
        batches = np.split(frames, range(ENCODING_BATCH, len(frames), ENCODING_BATCH))
        encoded = [torch.stack(self._vision.encode(self._vision.from_pixels(batch)), 1) for batch in batches]
        return torch.cat(encoded).numpy(force=True)
