"""Writing an environment's pictures as a video."""

from pathlib import Path
from typing import Any

import numpy as np

from lab.env.config import EnvConfig
from lab.env.rendering.display import open_camera
from lab.util.errors import LabError

_CODECS = ("vp09", "mp4v")  # browsers play the first; the second is in every build of OpenCV
_USUAL_RATE = 30
_ATARI_RATE = 60


def frame_rate(config: EnvConfig) -> float:
    """Return the pictures in a second of play, or raise InputError if the environment cannot be drawn."""
    with open_camera(config) as env:
        rate = env.metadata.get("render_fps") or _USUAL_RATE
    return (rate if config.atari is None else _ATARI_RATE / config.atari.frameskip) / config.action_repeat


class VideoFile:
    """Takes its size from the first picture."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path, self._rate = path, rate
        self._writer: Any = None
        self._size = (0, 0)
        self._pictures = 0

    def add(self, picture: np.ndarray) -> None:
        import cv2

        if picture.dtype.kind == "f" and picture.max() <= 1:
            picture = picture * 255
        picture = np.atleast_3d(picture).astype(np.uint8)
        picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR if picture.shape[2] == 1 else cv2.COLOR_RGB2BGR)
        height, width = picture.shape[:2]
        if self._writer is None:
            self._open((width + width % 2, height + height % 2))  # the codecs take even sizes only
        if (width, height) != self._size:
            picture = cv2.resize(picture, self._size, interpolation=cv2.INTER_NEAREST)
        self._writer.write(picture)
        self._pictures += 1

    def finish(self) -> None:
        """Close the file and read it back, since OpenCV says nothing when a write fails."""
        import cv2

        self.close()
        reader = cv2.VideoCapture(str(self._path))
        stored = int(reader.get(cv2.CAP_PROP_FRAME_COUNT))
        reader.release()
        if stored != self._pictures:
            raise LabError(f"The video in {self._path.parent} could not be written whole. Is the disk full?")

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()

    def _open(self, size: tuple[int, int]) -> None:
        import cv2

        self._size = size
        for codec in _CODECS:
            self._writer = cv2.VideoWriter(str(self._path), cv2.VideoWriter.fourcc(*codec), self._rate, size)
            if self._writer.isOpened():
                return
        raise LabError(f"OpenCV could not start a video in {self._path.parent} with any of {', '.join(_CODECS)}")
