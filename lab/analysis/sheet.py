"""A picture that Matplotlib's renderer draws and Pillow letters, at a small part of the cost of a Matplotlib figure."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.path import Path as Outline
from matplotlib.transforms import Affine2D
from PIL import Image, ImageDraw, ImageFont

from lab.util.files import atomic_path

DPI, POINTS_PER_INCH = 100, 72
DOT_RADIUS = 3.5  # pixels
MUTED = "#5f6b7e"


class _Label(NamedTuple):
    position: tuple[float, float]  # pixels from the top left, once the picture is turned so that it reads level
    text: str
    anchor: str
    colour: str
    size: float


class Sheet:
    """Its size is in inches, and places on it are shares of that from the bottom left."""

    def __init__(self, width: float, height: float) -> None:
        self.pixels = np.round(np.array([width, height]) * DPI)
        self._renderer = RendererAgg(*self.pixels.astype(int).tolist(), DPI)  # type: ignore[call-arg]
        self._to_pixels = Affine2D().scale(*self.pixels)
        self._level: list[_Label] = []
        self._upright: list[_Label] = []
        self.fill(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]), "white")

    def line(self, places: np.ndarray, colour: str, width: float) -> None:
        self._renderer.draw_path(self._pen(colour, width), Outline(places), self._to_pixels)

    def fill(self, places: np.ndarray, colour: str, opacity: float = 1) -> None:
        self._renderer.draw_path(self._pen(colour, 0), Outline(places), self._to_pixels, to_rgba(colour, opacity))

    def dots(self, places: np.ndarray, colour: str, opacity: float = 1) -> None:
        dot = Outline.unit_circle(), Affine2D().scale(DOT_RADIUS)
        pen, ink = self._pen(colour, 0), to_rgba(colour, opacity)
        self._renderer.draw_markers(pen, *dot, Outline(places), self._to_pixels, ink)

    def write(
        self,
        x: float,
        y: float,
        text: str,
        anchor: str = "ls",
        colour: str = MUTED,
        size: float = 9,
        upright: bool = False,
    ) -> None:
        """Write one line, which reads upwards if `upright`. `anchor` is Pillow's: "rm" is right and middle."""
        across, up = self.pixels * (x, y)
        labels, position = (self._upright, (up, across)) if upright else (self._level, (across, self.pixels[1] - up))
        labels.append(_Label(position, " ".join(text.split()), anchor, colour, size))

    def save(self, path: Path) -> None:
        picture = _lettered(Image.fromarray(np.asarray(self._renderer.buffer_rgba())).convert("RGB"), self._level)
        if self._upright:
            picture = _lettered(picture.rotate(-90, expand=True), self._upright).rotate(90, expand=True)
        with atomic_path(path) as temporary:
            picture.save(temporary, "PNG", compress_level=1)

    def _pen(self, colour: str, width: float) -> GraphicsContextBase:
        pen = self._renderer.new_gc()
        pen.set_foreground(colour)
        pen.set_linewidth(width)
        return pen


def _lettered(picture: Image.Image, labels: list[_Label]) -> Image.Image:
    pen = ImageDraw.Draw(picture)
    for label in labels:
        pen.text(label.position, label.text, label.colour, _font(label.size), label.anchor)
    return picture


@cache
def _font(points: float) -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, points * DPI / POINTS_PER_INCH)
