"""Image preprocessing. An image is (height, width) or (height, width, channels), in RGB, unless said otherwise."""

from pathlib import Path

import numpy as np

from lab.util.files import write


def to_grey(image: np.ndarray) -> np.ndarray:
    """A (height, width) image from a grey, RGB or RGBA one."""
    import cv2

    if image.ndim == 2 or image.shape[2] == 1:
        return image.reshape(image.shape[:2])
    return cv2.cvtColor(_for_opencv(image), cv2.COLOR_RGB2GRAY).astype(image.dtype, copy=False)


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (height, width) by averaging areas, keeping the channels and the dtype."""
    import cv2

    height, width = size
    resized = cv2.resize(_for_opencv(image), (width, height), interpolation=cv2.INTER_AREA)
    return resized.reshape(height, width, *image.shape[2:]).astype(image.dtype, copy=False)


def normalise(image: np.ndarray) -> np.ndarray:
    """From [0, 255] to float32 in [0, 1]."""
    return image.astype(np.float32) / 255


def channels_first(image: np.ndarray) -> np.ndarray:
    """To (channels, height, width), as torch wants it. A grey image gains a channel; batch axes are kept."""
    return image[np.newaxis] if image.ndim == 2 else np.moveaxis(image, -1, -3)


def channels_last(image: np.ndarray) -> np.ndarray:
    """From (channels, height, width). A grey image gains a channel; batch axes are kept."""
    return image[..., np.newaxis] if image.ndim == 2 else np.moveaxis(image, -3, -1)


def save_picture(path: str | Path, image: np.ndarray) -> None:
    """Save what a network sees. Floats are taken to span [0, 1]; stacked grey frames are laid side by side.

    Of the first and last axes, the shorter one is taken for the channels. Three channels are taken for RGB.
    """
    import cv2

    if image.ndim == 3 and image.shape[0] < image.shape[2]:
        image = channels_last(image)
    if np.issubdtype(image.dtype, np.floating):
        image = np.rint(np.clip(image, 0, 1) * 255)
    if image.ndim == 3:
        image = image[..., ::-1] if image.shape[2] == 3 else np.hstack(list(channels_first(image)))
    _, encoded = cv2.imencode(Path(path).suffix, image.astype(np.uint8))
    write(path, encoded.tobytes())


def _for_opencv(image: np.ndarray) -> np.ndarray:
    return image if image.dtype in (np.uint8, np.uint16, np.float32) else image.astype(np.float32)
