"""PNG graphs of curves, and of measures against searched values.

A search draws thousands, so graphs have a fixed layout and place their own ticks: Matplotlib's automatic axes cost
several times more than everything else in a graph.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lab.analysis.axes import COLOURS, Axis, parameter_axis, shortened
from lab.analysis.curves import Curve
from lab.analysis.sheet import Sheet

INK, GRID = "#1d2433", "#e3e7ee"


class _Panel:
    """A rectangle of a sheet (left, bottom, width, height, as shares of it), with an axis on two sides."""

    def __init__(self, sheet: Sheet, box: tuple[float, float, float, float], x: Axis, y: Axis) -> None:
        self.sheet, self.box, self.x, self.y = sheet, box, x, y

    def place(self, x: Any, y: Any) -> np.ndarray:
        left, bottom, width, height = self.box
        return np.column_stack([left + width * self.x.share(x), bottom + height * self.y.share(y)])

    def grid(self, x_labels: bool = True, y_labels: bool = True) -> None:
        x, y = self.x, self.y
        rules = [self.place([x.low, x.high], [tick, tick]) for tick in y.ticks]
        rules += [self.place([tick, tick], [y.low, y.high]) for tick in x.ticks]
        for rule in rules:
            self.sheet.line(rule, GRID, width=0.8)
        gap_x, gap_y = (6, 3) / self.sheet.pixels  # pixels
        for tick, label in x.ticks.items() if x_labels else ():
            self.sheet.write(self.place(tick, y.low)[0, 0], self.box[1] - gap_y, label, anchor="ma")
        for tick, label in y.ticks.items() if y_labels else ():
            self.sheet.write(self.box[0] - gap_x, self.place(x.low, tick)[0, 1], label, anchor="rm")

    def line(self, curve: Curve, colour: str) -> None:
        if curve.low is not None and curve.high is not None:
            banded = np.isfinite(curve.low)
            x = curve.x[banded]
            outline = self.place(np.r_[x, x[::-1]], np.r_[curve.low[banded], curve.high[banded][::-1]])
            self.sheet.fill(outline, colour, opacity=0.16)
        self.sheet.line(self.place(curve.x, curve.y), colour, width=1.6)
        if len(curve) < 3:
            self.sheet.dots(self.place(curve.x, curve.y), colour)


def draw_curves(path: Path, title: str, x_label: str, curves: Mapping[str, Curve]) -> None:
    """Draw curves with their bands, named in a legend if there are several. With none, write no file."""
    curves = {name: curve for name, curve in curves.items() if len(curve)}
    if not curves:
        return
    edges = [edge for curve in curves.values() for edge in (curve.y, curve.low, curve.high) if edge is not None]
    x = Axis.linear(np.concatenate([[0], *(curve.x for curve in curves.values())]), margin=0.01, ticks=7)
    legend = len(curves) > 1
    sheet = Sheet(7.2, 4.2)
    width = 0.75 if legend else 0.87
    panel = _Panel(sheet, (0.095, 0.13, width, 0.76), x, Axis.linear(np.concatenate(edges), ticks=7))
    panel.grid()
    sheet.write(0.095, 0.93, shortened(title, 80), colour=INK, size=10.5)
    sheet.write(0.095 + width / 2, 0.025, x_label, anchor="ms")
    for index, (name, curve) in reversed(list(enumerate(curves.items()))):  # the first is drawn on top
        colour = COLOURS[index % len(COLOURS)]
        panel.line(curve, colour)
        if legend:
            sheet.write(0.86, 0.86 - 0.055 * index, f"— {name}", colour=colour)
    sheet.save(path)


def draw_scatter_grid(path: Path, parameters: Mapping[str, Sequence[Any]], measures: Mapping[str, np.ndarray]) -> None:
    """Draw each measure (a row) against each searched parameter (a column), with a dot for each trial."""
    width, height = 1.0 + 3.2 * len(parameters), 0.75 + 1.7 * len(measures)  # inches
    sheet = Sheet(width, height)
    for column, (parameter, values) in enumerate(parameters.items()):
        x, positions = parameter_axis(values)
        left = (1.0 + 3.2 * column) / width
        sheet.write(left + 1.45 / width, 0.12 / height, shortened(parameter, 42), anchor="ms", colour=INK)
        for row, (measure, scores) in enumerate(reversed(list(measures.items()))):
            bottom = (0.65 + 1.7 * row) / height
            panel = _Panel(sheet, (left, bottom, 2.9 / width, 1.5 / height), x, Axis.linear(scores, 0.1, ticks=5))
            panel.grid(x_labels=row == 0, y_labels=column == 0)
            sheet.dots(panel.place(positions, scores), COLOURS[0], opacity=0.7)
            if column == 0:
                sheet.write(0.12 / width, bottom + 0.75 / height, measure, anchor="ma", upright=True, colour=INK)
    sheet.save(path)
