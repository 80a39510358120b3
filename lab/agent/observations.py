"""From an environment's observations to what a network sees."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from lab.agent.records import VECTOR, Features
from lab.env.normalisers import ObservationNormaliser
from lab.env.spaces import batch_leaves, choice_counts, space_leaves
from lab.util.errors import InputError

_SMALLEST_PICTURE = 8
BRIGHTEST = 255


@dataclass(frozen=True)
class ImageLeaf:
    """A part of the observation that keeps its shape and type."""

    key: str
    shape: tuple[int, ...]  # channels, height, width
    dtype: np.dtype
    channels_last: bool
    pixels: bool  # whether its values run up to 255

    def encode(self, batch: Any) -> Any:
        """Works on arrays and on tensors."""
        return (batch.swapaxes(-3, -1).swapaxes(-2, -1) if self.channels_last else batch).reshape(-1, *self.shape)


@dataclass(frozen=True)
class VectorLeaf:
    """A part of the observation that becomes features: as it is, or one-hot if it holds choices."""

    size: int
    # For each one-hot feature, the slot that it looks at and the value that switches it on.
    slots: np.ndarray | None = None
    values: np.ndarray | None = None

    def encode(self, batch: np.ndarray) -> np.ndarray:
        flat = batch if batch.ndim == 2 else batch.reshape(len(batch), -1)
        if self.slots is not None:
            flat = flat.take(self.slots, axis=1) == self.values
        return np.ascontiguousarray(flat, np.float32)


class Observations:
    """Encodes a space's observations, joins the last `history` of them, and normalises the vector part.

    Text is left out. Features are always in C order, as a checkpoint gives them back: the order of a sum, and so its
    last bits, follows the order in memory.
    """

    def __init__(
        self,
        space: Space,
        history: int = 1,
        convolutional: bool = False,
        normalise: bool = False,
        clip: float | None = None,
    ) -> None:
        self.space, self.history = space, history
        self.settings = {"history": history, "convolutional": convolutional, "normalise": normalise, "clip": clip}
        self.images: dict[str, ImageLeaf] = {}
        self.vectors: dict[str, VectorLeaf] = {}
        for path, leaf in space_leaves(space).items():
            if isinstance(leaf, spaces.Box) and _is_image(leaf, convolutional):
                self.images[path] = _image_leaf(f"image{len(self.images)}", leaf)
            else:
                self.vectors[path] = _vector_leaf(path, leaf)
        if not (self.images or self.vectors):
            raise InputError(f"the observation is {space}, which holds no numbers for a network to see")
        self.vector_size = sum(leaf.size for leaf in self.vectors.values())
        self.normaliser = ObservationNormaliser(self.vector_size, clip) if normalise and self.vectors else None
        self.clip = None if self.normaliser else clip
        if normaliser := self.normaliser:  # views, which follow its changes even in a replayed step
            self._statistics = torch.from_numpy(normaliser.mean), torch.from_numpy(normaliser.inverse_std)
        self._lone_vector = self.vectors.get("")

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each of the network's inputs, for one sample."""
        single = {leaf.key: leaf.shape for leaf in self.images.values()}
        if self.vectors:
            single[VECTOR] = (self.vector_size,)
        return {key: (shape[0] * self.history, *shape[1:]) for key, shape in single.items()}

    @property
    def bytes_each(self) -> int:
        """The size of the network's inputs, for one sample."""
        images = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in self.images.values())
        return self.history * (images + self.vector_size * np.dtype(np.float32).itemsize)

    def encode(self, batch: Any) -> Features:
        """Return the features of one observation of each environment."""
        if self._lone_vector:
            return {VECTOR: self._lone_vector.encode(batch)}
        arrays = batch_leaves(self.space, batch)
        features = {
            leaf.key: leaf.encode(arrays[path]).astype(leaf.dtype, order="C", copy=False)
            for path, leaf in self.images.items()
        }
        if self.vectors:
            features[VECTOR] = np.concatenate(
                [leaf.encode(arrays[path]) for path, leaf in self.vectors.items()], axis=1
            )
        return features

    def remember(self, past: Features | None, newest: Features, starts: np.ndarray | None = None) -> Features:
        """Return `past` moved on by one observation, or begun anew where an episode `starts`."""
        if self.history == 1:
            return newest
        joined = {}
        for key, frame in newest.items():
            if past is None:
                joined[key] = self._padded(frame)
                continue
            joined[key] = np.concatenate([past[key][:, frame.shape[1] :], frame], axis=1)
            if starts is not None:
                joined[key][starts] = self._padded(frame[starts])
        return joined

    def _padded(self, first: np.ndarray) -> np.ndarray:
        """An episode's first observation stands in for those before it."""
        return np.concatenate([first] * self.history, axis=1)

    def newest_images(self, joined: Features) -> Features:
        """Return `joined` without its images' older frames."""
        if self.history == 1:
            return joined
        return joined | {leaf.key: joined[leaf.key][:, -leaf.shape[0] :].copy() for leaf in self.images.values()}

    def normalise(self, raw: Features) -> Features:
        """Works on arrays and on tensors."""
        if (normaliser := self.normaliser) is not None:
            single = raw[VECTOR].reshape(-1, self.vector_size)
            if isinstance(single, np.ndarray):
                scaled = normaliser(single)
            else:
                mean, inverse_std = (each.to(single.device) for each in self._statistics)
                scaled = ((single - mean) * inverse_std).clip(-normaliser.clip, normaliser.clip)
            return raw | {VECTOR: scaled.reshape(raw[VECTOR].shape)}
        if self.clip is not None and self.vectors:
            return raw | {VECTOR: raw[VECTOR].clip(-self.clip, self.clip)}
        return raw


def _is_image(space: spaces.Box, convolutional: bool) -> bool:
    """This decides a saved network's shape, so it cannot follow the looser tests of preprocessing and datasets."""
    if len(space.shape) not in (2, 3, 4):
        return False
    picture = space.dtype == np.uint8 and _holds_pixels(space) and sorted(space.shape)[-2] >= _SMALLEST_PICTURE
    return convolutional or picture


def _holds_pixels(space: spaces.Box) -> bool:
    """A board of small numbers does not, whatever its type: dividing it by 255 would all but erase it."""
    return bool(space.high.max(initial=0) == BRIGHTEST)


def _image_leaf(key: str, space: spaces.Box) -> ImageLeaf:
    """A fourth axis, in front, is a stack of frames; they become channels."""
    dtype, pixels = np.dtype(np.uint8 if space.dtype == np.uint8 else np.float32), _holds_pixels(space)
    if len(space.shape) == 2:
        return ImageLeaf(key, (1, *space.shape), dtype, False, pixels)
    *stack, first, middle, last = space.shape
    channels_last = last <= first if (first == middle) == (middle == last) else first == middle
    channels, height, width = (last, first, middle) if channels_last else (first, middle, last)
    return ImageLeaf(key, (math.prod(stack) * channels, height, width), dtype, channels_last, pixels)


def _vector_leaf(path: str, space: Space) -> VectorLeaf:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return VectorLeaf(int(np.prod(space.shape)))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        choices = np.array(choice_counts(space))
        values = [start + np.arange(count) for start, count in zip(np.ravel(space.start), choices, strict=True)]
        return VectorLeaf(int(choices.sum()), np.repeat(np.arange(len(choices)), choices), np.concatenate(values))
    raise InputError(
        f"the observation {path!r} is {space}; it must be Box, Discrete, MultiDiscrete or MultiBinary, "
        "or a Dict or Tuple of these"
    )
