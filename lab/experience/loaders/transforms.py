"""Changes to values on their way out of a loader."""

import numpy as np

from lab.experience.schema import Field
from lab.util import images
from lab.util.trees import Tree, map_tree


def clip_actions(actions: Tree, low: float, high: float) -> Tree:
    """Clamp every continuous leaf; choices are left alone."""
    return map_tree(lambda leaf: leaf.clip(low, high) if leaf.dtype.kind == "f" else leaf, actions)


def resize_pictures(observations: Tree, size: tuple[int, int]) -> Tree:
    def resize(column: np.ndarray) -> np.ndarray:
        if not (field := Field.of(column)).is_picture:
            return column
        pictures = np.moveaxis(column, 1, -1) if field.channel_axis == 0 else column
        resized = np.stack([images.resize(np.ascontiguousarray(picture), size) for picture in pictures])
        return np.moveaxis(resized, -1, 1) if field.channel_axis == 0 else resized

    return map_tree(resize, observations)


def shift_pictures(observations: Tree, offsets: np.ndarray, leading_axes: int = 1) -> Tree:
    """Mirror-pad each picture, edge pixel included, and crop it back: `img_pad`.

    `offsets` has a (down, right) for each entry of the first axis. Further leading axes, such as time, share it.
    """

    def shift(column: np.ndarray) -> np.ndarray:
        field = Field(column.shape[leading_axes:], column.dtype.name)
        if not field.is_picture:
            return column
        height_axis = leading_axes - 1 + (field.channel_axis == 0)
        shifted = np.empty_like(column)
        for target, sample, offset in zip(shifted, column, offsets.tolist(), strict=True):
            for axis, distance in enumerate(offset, height_axis):
                sample = sample.take(_mirrored(sample.shape[axis], distance), axis)
            target[...] = sample
        return shifted

    return map_tree(shift, observations)


def _mirrored(size: int, distance: int) -> np.ndarray:
    positions = (np.arange(size) + distance) % (2 * size)
    return np.minimum(positions, 2 * size - 1 - positions)
