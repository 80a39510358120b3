"""PNG graphs, drawn by Matplotlib without pyplot.

A search draws thousands, so line graphs reuse one figure with a fixed layout, and place their own ticks:
Matplotlib's automatic axes cost several times more than everything else in a graph.
"""

import threading
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from PIL import Image

from lab.analysis.axes import COLOURS, Axis, parameter_axis, shortened
from lab.analysis.curves import Curve
from lab.util.files import atomic_path

INK, MUTED, GRID = "#1d2433", "#5f6b7e", "#e3e7ee"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' names may hold dollar signs
_drawing = threading.Lock()


class _Panel:
    """A rectangle of a figure (left, bottom, width, height, as shares of it), with an axis on two sides."""

    def __init__(self, figure: Figure, box: tuple[float, float, float, float], x: Axis, y: Axis) -> None:
        self.figure, self.box, self.x, self.y = figure, box, x, y

    def place(self, x: Any, y: Any) -> np.ndarray:
        left, bottom, width, height = self.box
        return np.column_stack([left + width * self.x.share(x), bottom + height * self.y.share(y)])

    def grid(self, x_labels: bool = True, y_labels: bool = True) -> None:
        x, y = self.x, self.y
        rules = [self.place([x.low, x.high], [tick, tick]) for tick in y.ticks]
        rules += [self.place([tick, tick], [y.low, y.high]) for tick in x.ticks]
        self.figure.add_artist(LineCollection(rules, colors=GRID, linewidths=0.8, zorder=0))
        gap_x, gap_y = 6 / np.array(self.figure.bbox.size)  # pixels
        for tick, label in x.ticks.items() if x_labels else ():
            _write(self.figure, self.place(tick, y.low)[0, 0], self.box[1] - gap_y, label, ha="center", va="top")
        for tick, label in y.ticks.items() if y_labels else ():
            _write(self.figure, self.box[0] - gap_x, self.place(x.low, tick)[0, 1], label, ha="right", va="center")

    def line(self, curve: Curve, colour: str) -> None:
        if curve.low is not None and curve.high is not None:
            banded = np.isfinite(curve.low)
            x = curve.x[banded]
            outline = self.place(np.r_[x, x[::-1]], np.r_[curve.low[banded], curve.high[banded][::-1]])
            self.figure.add_artist(PolyCollection([outline], facecolors=colour, alpha=0.16, linewidths=0))
        marker = "o" if len(curve) < 3 else ""
        self.figure.add_artist(Line2D(*self.place(curve.x, curve.y).T, color=colour, linewidth=1.6, marker=marker))

    def dots(self, x: np.ndarray, y: np.ndarray, colour: str) -> None:
        style: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 5, "markeredgewidth": 0, "alpha": 0.7}
        self.figure.add_artist(Line2D(*self.place(x, y).T, color=colour, **style))


def draw_curves(path: Path, title: str, x_label: str, curves: Mapping[str, Curve]) -> bool:
    """Draw curves with their bands, named in a legend if there are several. Return whether there was any to draw."""
    curves = {name: curve for name, curve in curves.items() if len(curve)}
    if not curves:
        return False
    edges = [edge for curve in curves.values() for edge in (curve.y, curve.low, curve.high) if edge is not None]
    x = Axis.linear(np.concatenate([[0], *(curve.x for curve in curves.values())]), margin=0.01, ticks=7)
    legend = len(curves) > 1
    with _drawing:
        figure = _line_figure()
        figure.artists.clear()
        width = 0.75 if legend else 0.87
        panel = _Panel(figure, (0.095, 0.13, width, 0.76), x, Axis.linear(np.concatenate(edges), ticks=7))
        panel.grid()
        _write(figure, 0.095, 0.93, shortened(title, 80), color=INK, size=10.5)
        _write(figure, 0.095 + width / 2, 0.025, x_label, ha="center")
        for index, (name, curve) in reversed(list(enumerate(curves.items()))):  # the first is drawn on top
            colour = COLOURS[index % len(COLOURS)]
            panel.line(curve, colour)
            if legend:
                _write(figure, 0.86, 0.86 - 0.055 * index, f"— {name}", color=colour)
        _save(figure, path)
    return True


def draw_scatter_grid(path: Path, parameters: Mapping[str, Sequence[Any]], measures: Mapping[str, np.ndarray]) -> None:
    """Draw each measure (a row) against each searched parameter (a column), with a dot for each trial."""
    width, height = 1.0 + 3.2 * len(parameters), 0.75 + 1.7 * len(measures)  # inches
    figure = _new_figure(width, height)
    for column, (parameter, values) in enumerate(parameters.items()):
        x, positions = parameter_axis(values)
        left = (1.0 + 3.2 * column) / width
        _write(figure, left + 1.45 / width, 0.12 / height, shortened(parameter, 42), ha="center", color=INK)
        for row, (measure, scores) in enumerate(reversed(list(measures.items()))):
            bottom = (0.65 + 1.7 * row) / height
            panel = _Panel(figure, (left, bottom, 2.9 / width, 1.5 / height), x, Axis.linear(scores, 0.1, ticks=5))
            panel.grid(x_labels=row == 0, y_labels=column == 0)
            panel.dots(positions, scores, COLOURS[0])
            if column == 0:
                _write(figure, 0.12 / width, bottom + 0.75 / height, measure, rotation=90, va="center", color=INK)
    with _drawing:
        _save(figure, path)


def _new_figure(width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), dpi=100, facecolor="white")
    figure.set_layout_engine("none")
    FigureCanvasAgg(figure)
    return figure


@cache
def _line_figure() -> Figure:
    return _new_figure(7.2, 4.2)


def _write(figure: Figure, x: float, y: float, text: str, **style: Any) -> None:
    figure.add_artist(Text(x, y, text, **{"color": MUTED, "size": 9, **PLAIN, **style}))


def _save(figure: Figure, path: Path) -> None:
    canvas: Any = figure.canvas
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        canvas.draw()
    with atomic_path(path) as temporary:
        Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(temporary, "PNG", compress_level=1)
