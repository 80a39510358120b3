"""Whether an environment is the one that a model was trained in, as far as its spaces tell."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lab.agent.observations import BRIGHTEST, Observations
from lab.agent.sb3.archive import Archive
from lab.env.spaces import space_leaves
from lab.util.errors import InputError

_NUMBER = re.compile(r"-?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?)")
_ADVICE = "Give the wrappers and arguments that it was trained with, as --set env.KEY=VALUE"


def saved_shape(archive: Archive, key: str) -> tuple[int, ...]:
    block = archive.block(key)
    return tuple(int(size) for size in _numbers(block.get("_shape", block.get("shape"))))


def stacked_frames(archive: Archive, single: Observations) -> int:
    """Return how many observations `VecFrameStack` joined, or 1 if the saved space is no stack of this one."""
    saved, space = saved_shape(archive, "observation_space"), single.space
    if not (saved and isinstance(space, spaces.Box)):
        return 1
    (size, *rest), is_image = next(iter(single.shapes.values())), bool(single.images)
    if saved[1:] != tuple(rest) or saved[0] % size or not (is_image or _has_bounds_of(archive, space)):
        return 1
    return max(saved[0] // size, 1)


def require_observations(archive: Archive, observations: Observations, has_encoder: bool) -> None:
    saved, space = archive.block("observation_space"), observations.space
    shape = saved_shape(archive, "observation_space")
    is_picture = saved.get("dtype") == "uint8" and len(shape) == 3 and BRIGHTEST in _numbers(saved.get("high"))
    if not has_encoder and (observations.images or is_picture):
        raise InputError("it has a dense network for pictures; only CnnPolicy's can be imported")
    if isinstance(space, spaces.Box) and (observations.images or observations.history > 1):
        fits = shape == next(iter(observations.shapes.values())) and (has_encoder or len(space.shape) == 1)
    elif isinstance(space, spaces.Dict):
        fits = sorted(_keys(archive)) == sorted(observations.vectors) and observations.history == 1
    else:
        fits = _is_like(archive, "observation_space", space)
    if not fits:
        raise InputError(
            f"it observes {_text(archive, 'observation_space')}, and the environment gives {space}. {_ADVICE}"
        )
    _refuse_offsets(space)


def require_actions(archive: Archive, space: Space) -> None:
    saved = archive.block("action_space")
    fits = _is_like(archive, "action_space", space)
    if fits and isinstance(space, spaces.Box):
        fits = all(_are_close(saved.get(side), getattr(space, side).ravel()) for side in ("low", "high"))
    if not fits:
        raise InputError(f"it acts in {_text(archive, 'action_space')}, and the environment in {space}. {_ADVICE}")
    _refuse_offsets(space)


def feature_order(archive: Archive, observations: Observations) -> list[int]:
    """Return where each of the lab's features is among the model's, which joins a Dict's parts in another order."""
    theirs = [(key, index) for key in _keys(archive) for index in range(observations.vectors[key].size)]
    return sorted(range(len(theirs)), key=lambda at: list(observations.vectors).index(theirs[at][0]))


def _refuse_offsets(space: Space) -> None:
    if any(np.any(getattr(leaf, "start", 0)) for leaf in space_leaves(space).values()):
        raise InputError(f"Stable-Baselines3 counts choices from 0, and ignored the `start` of {space}")


def _keys(archive: Archive) -> list[str]:
    return re.findall(r"'([^']+)'[:,] [A-Z]", str(archive.block("observation_space").get("spaces")))


def _is_like(archive: Archive, key: str, space: Space) -> bool:
    saved = archive.block(key)
    counts = {name: np.ravel(getattr(space, name)) for name in ("n", "nvec") if hasattr(space, name)}
    return (
        archive.type_of(key) in (kind.__name__ for kind in type(space).__mro__)
        and saved_shape(archive, key) == space.shape
        and all(_are_close(saved.get(name), values) for name, values in counts.items())
    )


def _has_bounds_of(archive: Archive, space: spaces.Box) -> bool:
    """A stack repeats each bound."""
    saved = archive.block("observation_space")
    return all(
        _are_close(np.unique(_numbers(saved.get(side))), np.unique(getattr(space, side))) for side in ("low", "high")
    )


def _are_close(saved: Any, values: Iterable[float]) -> bool:
    """An array was saved as its text, which is rounded and, if long, leaves out the middle."""
    numbers, values = saved if isinstance(saved, np.ndarray) else _numbers(saved), np.asarray(values, float)
    return "..." in str(saved) or (numbers.shape == values.shape and np.allclose(numbers, values, 1e-4, 1e-6))


def _numbers(value: Any) -> np.ndarray:
    return np.array(_NUMBER.findall(str(value)), float)


def _text(archive: Archive, key: str) -> str:
    saved, kind = archive.block(key), archive.type_of(key)
    shown = [" ".join(str(saved[name]).split()) for name in ("low", "high", "n", "nvec", "spaces") if name in saved]
    shown = [text for text in shown if len(text) < 200] + [str(saved_shape(archive, key))] * (kind == "Box")
    return f"{kind}({', '.join(shown)})"
