"""Charts as PNG files: Matplotlib's renderer draws the marks, and Pillow the text."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.path import Path as Outline
from matplotlib.transforms import Affine2D
from PIL import Image, ImageDraw, ImageFont

from lab.analysis.charts.axes import shortened
from lab.analysis.charts.chart import COLOURS, LEFT, Chart, Label
from lab.util.files import atomic_path

HEADER = 40  # pixels above a chart, for its title and legend
INK, MUTED = "#1d2433", "#5f6b7e"
STYLES = {"grid": "#e3e7ee", "faint": MUTED, "baseline": MUTED, "stopped": MUTED, "done": COLOURS[0]}
STYLES |= {"best": COLOURS[1], **{f"c{index}": colour for index, colour in enumerate(COLOURS)}}
ANCHORS = {"start": "lm", "middle": "mm", "end": "rm"}


def save_png(path: Path, rows: Sequence[Sequence[Chart]]) -> None:
    """Save a grid of charts of one size."""
    width, height = np.add(rows[0][0].size, (0, HEADER)).tolist()
    image = Image.new("RGB", (width * len(rows[0]), height * len(rows)), "white")
    for row, charts in enumerate(rows):
        for column, chart in enumerate(charts):
            panel = _draw_marks(chart, width, height)
            _draw_text(chart, ImageDraw.Draw(panel))
            image.paste(panel, (column * width, row * height))
    with atomic_path(path) as temporary:
        image.save(temporary, "PNG", compress_level=1)


def _draw_marks(chart: Chart, width: int, height: int) -> Image.Image:
    renderer = RendererAgg(width, height, 72)  # at 72 dpi, a point is a pixel
    np.asarray(renderer.buffer_rgba()).fill(255)
    upwards = Affine2D().scale(1, -1).translate(0, chart.size[1])
    for mark in [*chart.grid(), *chart.marks]:
        outline, colour, pen = Outline(chart.pixels(mark.x, mark.y)), STYLES[mark.style], renderer.new_gc()
        pen.set_foreground(colour)
        pen.set_linewidth(0 if mark.shape != "line" else 1 if mark.style in ("grid", "faint") else 2.2)
        if mark.shape == "dots":
            dot = Outline.unit_circle(), Affine2D().scale(3.5)
            renderer.draw_markers(pen, *dot, outline, upwards, to_rgba(colour, 0.7))
        else:
            renderer.draw_path(pen, outline, upwards, to_rgba(colour, 0.16) if mark.shape == "band" else None)
    return Image.fromarray(np.asarray(renderer.buffer_rgba())).convert("RGB")


def _draw_text(chart: Chart, pen: ImageDraw.ImageDraw) -> None:
    def write(label: Label, colour: str = MUTED, size: int = 12) -> None:
        line = shortened(" ".join(label.text.split()), chart.size[0] // 8)
        pen.text((label.x, HEADER + label.y), line, colour, _font(size), ANCHORS[label.anchor])

    write(Label(LEFT, -22 if chart.legend else -10, chart.title, "start"), INK, size=14)
    for index, (name, style) in enumerate(chart.legend):
        write(Label(LEFT + 82 * index, -2, f"— {name}", "start"), STYLES[style])
    for label in chart.labels():
        write(label)


@cache
def _font(pixels: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), pixels)
