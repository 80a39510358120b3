"""Grey and smaller images, wherever they lie in an observation."""

import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from lab.env.config import EnvConfig
from lab.env.spaces import space_leaves
from lab.env.wrappers.layers import layers_of
from lab.util import images
from lab.util.errors import InputError

Transform = Callable[[Any], Any]
_CHANNEL_COUNTS = (1, 3, 4)
_LONGEST_TEXT = 1024


class Preprocessing(gym.ObservationWrapper):
    """Applies a transform that has no state."""

    def __init__(self, env: gym.Env, space: gym.Space, transform: Transform) -> None:
        super().__init__(env)
        self.observation_space = space
        self._transform = transform

    def observation(self, observation: Any) -> Any:
        return self._transform(observation)


def preprocess(env: gym.Env, config: EnvConfig) -> gym.Env:
    """Wrap the environment, unless the config leaves its observations as they are."""
    space, transform = _plan(env.observation_space, config)
    return env if transform is None else Preprocessing(env, space, transform)


def raw_shapes(env: gym.Env) -> dict[str, tuple[int, ...]]:
    """Return the shape of each leaf before preprocessing, by path; nothing if there is no preprocessing."""
    raw = [layer.env.observation_space for layer in layers_of(env) if type(layer) is Preprocessing]
    return {path: leaf.shape or () for space in raw for path, leaf in space_leaves(space).items()}


def crop(image: np.ndarray, margins: Sequence[int]) -> np.ndarray:
    """Cut so many pixels off the top, the bottom, the left and the right."""
    (top, bottom, left, right), (height, width) = margins, image.shape[:2]
    if top + bottom >= height or left + right >= width:
        raise InputError(f"env.image_crop: {list(margins)} leaves nothing of an image of {height} by {width}")
    return image[top : height - bottom, left : width - right]


def fit_picture(image: np.ndarray, shape: tuple[int, ...], margins: Sequence[int] | None) -> np.ndarray:
    """Do to a raw picture what preprocessing did, knowing the shape that came of it."""
    return transform_picture(image, margins, image.ndim > len(shape), (shape[0], shape[1]))


def is_picture(shape: tuple[int, ...]) -> bool:
    """Grey, or with its channels last."""
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in _CHANNEL_COUNTS)


def transform_picture(
    image: np.ndarray, margins: Sequence[int] | None, grey: bool, size: tuple[int, int] | None
) -> np.ndarray:
    if not is_picture(image.shape):  # its channels come first
        image = np.ascontiguousarray(np.moveaxis(image, 0, -1))
    if margins:
        image = crop(image, margins)
    if grey:
        image = images.to_grey(image)
    return image if size is None else images.resize(image, size)


def _plan(space: gym.Space, config: EnvConfig) -> tuple[gym.Space, Transform | None]:
    """Return the space after preprocessing, and the transform if one is needed."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _plan_nested(space, config)
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return _plan_image(space, config)
    if space.dtype == np.dtype(str) and not isinstance(space, spaces.Text):  # MiniGrid's, say, cannot be stored
        return spaces.Text(_LONGEST_TEXT, min_length=0, charset=string.printable), str
    return space, None


def _plan_nested(space: spaces.Dict | spaces.Tuple, config: EnvConfig) -> tuple[gym.Space, Transform | None]:
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    plans: dict[Any, tuple[gym.Space, Transform | None]] = {key: _plan(part, config) for key, part in parts}
    if not any(transform for _, transform in plans.values()):
        return space, None

    def transform_parts(value: Any) -> dict[Any, Any]:
        return {key: transform(value[key]) if transform else value[key] for key, (_, transform) in plans.items()}

    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: part for key, (part, _) in plans.items()}), transform_parts
    return spaces.Tuple(part for part, _ in plans.values()), lambda value: tuple(transform_parts(value).values())


def _plan_image(space: spaces.Box, config: EnvConfig) -> tuple[gym.Space, Transform | None]:
    grey = config.grayscale and len(space.shape) == 3
    is_image = is_picture(space.shape) or is_picture(space.shape[::-1])  # however small, unlike a network's
    if not (is_image and (grey or config.image_crop or config.image_downsize)):
        return space, None
    transform = partial(transform_picture, margins=config.image_crop, grey=grey, size=config.image_downsize)
    return spaces.Box(0, 255, transform(np.zeros(space.shape, np.uint8)).shape, np.uint8), transform
