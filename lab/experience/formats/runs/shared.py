"""What run folders and their HDF5 files share: one `done` code for each step, and pictures."""

from typing import Any

import numpy as np

from lab.experience.episode import ENDINGS, Episode, StepState
from lab.experience.formats.writing import WriteJob
from lab.experience.schema import Field
from lab.util.trees import Tree


def ending(code: float) -> dict[str, Any]:
    """An episode's fields for its last code. Done may be a time limit or a true end, so it sets none."""
    return ENDINGS.get(int(code), {}) if int(code) <= StepState.FAILURE else {}


def done_codes(episode: Episode, job: WriteJob) -> np.ndarray:
    codes = np.zeros(len(episode), np.int64)
    if episode.outcome:
        codes[-1] = StepState.SUCCESS if episode.outcome == "success" else StepState.FAILURE
        if episode.truncated or not episode.terminated:
            job.lose("kind of ending: a success or failure will be read as terminated")
    elif not episode.unfinished:
        codes[-1] = StepState.DONE
        if episode.terminated or episode.truncated:
            job.lose("kind of ending: terminated and truncated both become Done")
    return codes


def as_pictures(observations: Tree) -> np.ndarray | None:
    """The observations as (T, height, width, channels), if they are grey or RGB pictures."""
    if not isinstance(observations, np.ndarray) or not (field := Field.of(observations)).is_picture:
        return None
    if field.channel_axis is None:
        return observations[..., np.newaxis]
    pictures = np.moveaxis(observations, 1, -1) if field.channel_axis == 0 else observations
    return pictures if pictures.shape[-1] in (1, 3) else None
