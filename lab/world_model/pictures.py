"""The report's pictures of what the vision and the memory have learnt."""

import numpy as np
import torch
from torch import Tensor

from lab.util.images import save_picture
from lab.world_model.acting import action_features
from lab.world_model.shards import Track, read_rollouts
from lab.world_model.workshop import Workshop

COLUMNS = 10
WIDTH = 1200  # pixels that a picture is enlarged to, at most
WAKING_STEPS = 5  # real frames that the memory sees before it dreams
DREAMED_STEPS = 18


@torch.no_grad()
def draw_reconstructions(workshop: Workshop) -> None:
    """Frames from across the newest rollouts, above what the vision makes of them."""
    vision = workshop.vision()
    pool = np.concatenate([track.observations for track in _newest_rollouts(workshop)])
    frames = vision.from_pixels(pool[_spread(len(pool))])
    _save(workshop, "frames_above_their_reconstructions", frames, vision.decode(vision.encode(frames)[0]))


@torch.no_grad()
def draw_dream(workshop: Workshop) -> None:
    """A real episode, above what the memory imagines from its first frames and its actions alone."""
    vision, memory, rng = workshop.vision().cpu(), workshop.memory().cpu(), workshop.rng("dream")
    track = max(_newest_rollouts(workshop), key=lambda each: len(each.actions))
    steps = min(len(track.actions), WAKING_STEPS + DREAMED_STEPS)
    start, waking = (len(track.actions) - steps) // 2, min(WAKING_STEPS, steps)
    frames = vision.from_pixels(track.observations[start : start + steps + 1])
    actions = torch.tensor(action_features(workshop.actions, track.actions[start : start + steps]))
    latents, state = vision.encode(frames[:waking])[0], None
    for step in range(steps):
        mixture, state = memory(latents[None, [step]], actions[None, [step]], state)
        if step + 1 >= waking:
            latents = torch.cat([latents, mixture.sample(workshop.config.memory.temperature, rng)[0]])
    shown = waking - 1 + _spread(steps + 2 - waking)
    _save(workshop, "real_rollout_above_the_dreamed_one", frames[shown], vision.decode(latents[shown]))


def _newest_rollouts(workshop: Workshop) -> list[Track]:
    return [track for name in workshop.rollout_files[-2:] for track in read_rollouts(workshop.rollout_folder / name)]


def _spread(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, COLUMNS)).round().astype(int)


def _save(workshop: Workshop, title: str, *rows: Tensor) -> None:
    tiles = torch.nn.functional.pad(torch.stack(rows), (1, 1, 1, 1), value=0.5).numpy(force=True)
    sheet = np.vstack([np.hstack(row.transpose(0, 2, 3, 1)) for row in tiles])
    zoom = max(WIDTH // sheet.shape[1], 1)
    path = workshop.prepath.file(f"_picture_{title}.png", "graph")
    save_picture(path, sheet.repeat(zoom, 0).repeat(zoom, 1))
