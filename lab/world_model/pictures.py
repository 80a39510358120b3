"""The report's pictures of what the vision and the memory have learnt."""

import numpy as np
import torch
from torch import Tensor

from lab.experience.episode import Episode
from lab.util.images import save_picture
from lab.world_model.context import PipelineContext
from lab.world_model.policy import action_features
from lab.world_model.shards import read_rollouts

COLUMNS = 10
WIDTH = 1200  # pixels that a picture is enlarged to, at most
WARMUP_STEPS = 5  # real frames that the memory sees before it dreams
DREAMED_STEPS = 18


@torch.no_grad()
def draw_reconstructions(context: PipelineContext) -> None:
    """Frames from across the newest rollouts, above what the vision makes of them."""
    vision = context.vision()
    seen = np.concatenate([episode.observations for episode in _newest_rollouts(context)])
    frames = vision.from_pixels(seen[_evenly_spaced(len(seen))])
    _save(context, "frames_above_their_reconstructions", frames, vision.decode(vision.encode(frames)[0]))


@torch.no_grad()
def draw_dream(context: PipelineContext) -> None:
    """A real episode, above what the memory imagines from its first frames and its actions alone."""
    vision, memory, rng = context.vision().cpu(), context.memory().cpu(), context.rng("dream")
    episode = max(_newest_rollouts(context), key=lambda each: len(each.actions))
    steps = min(len(episode.actions), WARMUP_STEPS + DREAMED_STEPS)
    start, warmup = (len(episode.actions) - steps) // 2, min(WARMUP_STEPS, steps)
    frames = vision.from_pixels(episode.observations[start : start + steps + 1])
    actions = action_features(context.actions, torch.tensor(episode.actions[start : start + steps]))
    latents, state = vision.encode(frames[:warmup])[0], None
    for step in range(steps):
        mixture, state = memory(latents[None, [step]], actions[None, [step]], state)
        if step + 1 >= warmup:
            latents = torch.cat([latents, mixture.sample(context.config.memory.temperature, rng)[0]])
    shown = warmup - 1 + _evenly_spaced(steps + 2 - warmup)
    _save(context, "real_rollout_above_the_dreamed_one", frames[shown], vision.decode(latents[shown]))


def _newest_rollouts(context: PipelineContext) -> list[Episode]:
    return [episode for name in context.rollout_files[-2:] for episode in read_rollouts(context.rollout_folder / name)]


def _evenly_spaced(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, COLUMNS)).round().astype(int)


def _save(context: PipelineContext, title: str, *rows: Tensor) -> None:
    tiles = torch.nn.functional.pad(torch.stack(rows), (1, 1, 1, 1), value=0.5).numpy(force=True)
    grid = np.vstack([np.hstack(row.transpose(0, 2, 3, 1)) for row in tiles])
    zoom = max(WIDTH // grid.shape[1], 1)
    path = context.prepath.file(f"_picture_{title}.png", "graph")
    save_picture(path, grid.repeat(zoom, 0).repeat(zoom, 1))
