"""From an environment's observations to what a network sees."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lab.agent.records import VECTOR, Features
from lab.env.normalisers import ObservationNormaliser
from lab.env.spaces import batch_leaves, space_leaves
from lab.util.errors import InputError

_SMALLEST_PICTURE = 8


@dataclass(frozen=True)
class ImageLeaf:
    """A part of the observation that keeps its shape and type."""

    key: str
    shape: tuple[int, ...]  # channels, height, width
    dtype: np.dtype
    channels_last: bool

    def encode(self, batch: Any) -> Any:
        """Works on arrays and on tensors."""
        return batch.swapaxes(1, 3).swapaxes(2, 3) if self.channels_last else batch.reshape(-1, *self.shape)


@dataclass(frozen=True)
class VectorLeaf:
    """A part of the observation that becomes features: as it is, or one-hot if it holds choices."""

    size: int
    # For each one-hot feature, the slot that it looks at and the value that switches it on.
    slots: np.ndarray | None = None
    values: np.ndarray | None = None

    def encode(self, batch: np.ndarray) -> np.ndarray:
        flat = batch.reshape(len(batch), -1)
        if self.slots is not None:
            flat = flat[:, self.slots] == self.values
        return flat.astype(np.float32, copy=False)


class Observations:
    """Encodes a space's observations, joins the last `history` of them, and normalises the vector part."""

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
        self.vector_size = sum(leaf.size for leaf in self.vectors.values())
        self.normaliser = ObservationNormaliser(self.vector_size, clip) if normalise and self.vectors else None
        self.clip = None if self.normaliser else clip
        self._lone_vector = self.vectors.get("")

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each of the network's inputs, for one sample."""
        single = {leaf.key: leaf.shape for leaf in self.images.values()}
        if self.vectors:
            single[VECTOR] = (self.vector_size,)
        return {key: (shape[0] * self.history, *shape[1:]) for key, shape in single.items()}

    def encode(self, batch: Any) -> Features:
        """Return the features of one observation of each copy."""
        if self._lone_vector:
            return {VECTOR: self._lone_vector.encode(batch)}
        arrays = batch_leaves(self.space, batch)
        features = {
            leaf.key: leaf.encode(arrays[path]).astype(leaf.dtype, copy=False) for path, leaf in self.images.items()
        }
        if self.vectors:
            features[VECTOR] = np.concatenate(
                [leaf.encode(arrays[path]) for path, leaf in self.vectors.items()], axis=1
            )
        return features

    def remember(self, past: Features | None, newest: Features, starts: np.ndarray | None = None) -> Features:
        """Return `past` moved on by one observation. An episode's first observation stands in for those before it."""
        if self.history == 1:
            return newest
        joined = {}
        for key, frame in newest.items():
            if past is None:
                joined[key] = np.concatenate([frame] * self.history, axis=1)
                continue
            joined[key] = np.concatenate([past[key][:, frame.shape[1] :], frame], axis=1)
            if starts is not None:
                joined[key][starts] = np.concatenate([frame[starts]] * self.history, axis=1)
        return joined

    def normalise(self, raw: Features) -> Features:
        """Works on arrays and on tensors."""
        if (normaliser := self.normaliser) is not None:
            single = raw[VECTOR].reshape(-1, self.vector_size)
            if isinstance(single, np.ndarray):
                scaled = normaliser(single)
            else:
                scaled = (single - single.new_tensor(normaliser.mean)) * single.new_tensor(normaliser.inverse_std)
                scaled = scaled.clip(-normaliser.clip, normaliser.clip)
            return raw | {VECTOR: scaled.reshape(raw[VECTOR].shape)}
        if self.clip is not None and self.vectors:
            return raw | {VECTOR: raw[VECTOR].clip(-self.clip, self.clip)}
        return raw


def _is_image(space: spaces.Box, convolutional: bool) -> bool:
    if len(space.shape) not in (2, 3):
        return False
    return convolutional or (space.dtype == np.uint8 and sorted(space.shape)[-2] >= _SMALLEST_PICTURE)


def _image_leaf(key: str, space: spaces.Box) -> ImageLeaf:
    dtype = np.dtype(np.uint8 if space.dtype == np.uint8 else np.float32)
    if len(space.shape) == 2:
        return ImageLeaf(key, (1, *space.shape), dtype, channels_last=False)
    first, middle, last = space.shape
    channels_last = last <= first if (first == middle) == (middle == last) else first == middle
    return ImageLeaf(key, (last, first, middle) if channels_last else space.shape, dtype, channels_last)


def _vector_leaf(path: str, space: Space) -> VectorLeaf:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return VectorLeaf(int(np.prod(space.shape)))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        choices = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        values = [start + np.arange(count) for start, count in zip(np.ravel(space.start), choices, strict=True)]
        return VectorLeaf(int(choices.sum()), np.repeat(np.arange(len(choices)), choices), np.concatenate(values))
    raise InputError(
        f"the observation {path!r} is {space}; it must be Box, Discrete, MultiDiscrete or MultiBinary, "
        "or a Dict or Tuple of these"
    )
