"""What a chart shows, and where its parts go."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from lab.analysis.charts.axes import Axis, parameter_axis
from lab.analysis.curves import Curve

COLOURS = ("#2f6fde", "#e8710a", "#12996b", "#c2409b", "#7c5ce0", "#b08900", "#0f9bb5", "#d64545")
WIDE, MEDIUM, SMALL = (1040, 360), (720, 380), (340, 210)  # pixels
LEFT, RIGHT, TOP, BOTTOM = 64, 16, 10, 42  # margins


class Series(NamedTuple):
    name: str
    curve: Curve
    faint: bool = False  # one session, behind the others and not in the legend


class Dot(NamedTuple):
    value: Any
    score: float
    style: str = "done"  # or "best", or "stopped"
    tooltip: str = ""


class Mark(NamedTuple):
    """A shape in the axes' units. Each output gives `style` its look; "c0", "c1" and so on are the `COLOURS`."""

    shape: Literal["line", "band", "dots"]
    x: Any
    y: Any
    style: str
    series: str | None = None
    tooltips: Sequence[str] = ()  # one for each dot


class Label(NamedTuple):
    x: float
    y: float  # of its middle
    text: str
    anchor: Literal["start", "middle", "end"] = "middle"


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x: Axis
    y: Axis
    marks: list[Mark]  # from back to front
    size: tuple[int, int]
    legend: list[tuple[str, str]] = field(default_factory=list)  # names and styles

    def pixels(self, x: Any, y: Any) -> np.ndarray:
        """Return where points lie, as (n, 2) pixels from the top left."""
        width, height = self.size
        across = LEFT + (width - LEFT - RIGHT) * self.x.fraction(x)
        return np.column_stack([across, height - BOTTOM - (height - TOP - BOTTOM) * self.y.fraction(y)])

    def grid(self) -> list[Mark]:
        rows = [Mark("line", [self.x.low, self.x.high], [tick, tick], "grid") for tick in self.y.ticks]
        return rows + [Mark("line", [tick, tick], [self.y.low, self.y.high], "grid") for tick in self.x.ticks]

    def labels(self) -> list[Label]:
        width, height = self.size
        return [
            *(Label(LEFT - 8, self.pixels(0, at)[0, 1], text, "end") for at, text in self.y.ticks.items()),
            *(Label(self.pixels(at, 0)[0, 0], height - BOTTOM + 13, text) for at, text in self.x.ticks.items()),
            Label((LEFT + width - RIGHT) / 2, height - 10, self.x_label),
        ]


def line_chart(
    title: str, x_label: str, series: Sequence[Series], size: tuple[int, int] = SMALL, baseline: float = math.nan
) -> Chart | None:
    """Chart curves and their bands, with a dashed line at a random policy's return. None if all are empty."""
    drawn = [each for each in series if len(each.curve)]
    if not drawn:
        return None
    ticks = 5 if size == SMALL else 8
    edges = [edge for _, curve, _ in drawn for edge in (curve.y, curve.low, curve.high) if edge is not None]
    x = Axis.linear(np.concatenate([[0], *(each.curve.x for each in drawn)]), 0.005, ticks)
    y = Axis.linear(np.concatenate([[baseline], *edges]), ticks=ticks)
    named = [(each, f"c{index % len(COLOURS)}") for index, each in enumerate(each for each in drawn if not each.faint)]
    layers = [(each, "faint") for each in drawn if each.faint] + named[::-1]  # the first is on top
    marks = [mark for each, style in layers for mark in _curve_marks(each, style)]
    legend = [(each.name, style) for each, style in named]
    if not math.isnan(baseline):
        marks.insert(0, Mark("line", [x.low, x.high], [baseline, baseline], "baseline", "random policy"))
        legend.append(("random policy", "baseline"))
    return Chart(title, x_label, x, y, marks, size, legend if len(legend) > 1 else [])


def scatter_chart(title: str, x_label: str, dots: Sequence[Dot]) -> Chart:
    """Chart scores against a searched parameter's values."""
    x, positions = parameter_axis([dot.value for dot in dots])
    scores = np.array([dot.score for dot in dots], dtype=float)
    marks = []
    for style in ("stopped", "done", "best"):
        if shown := [index for index, dot in enumerate(dots) if dot.style == style and math.isfinite(scores[index])]:
            marks.append(Mark("dots", positions[shown], scores[shown], style, None, [dots[i].tooltip for i in shown]))
    return Chart(title, x_label, x, Axis.linear(scores, 0.08, ticks=5), marks, SMALL)


def _curve_marks(series: Series, style: str) -> list[Mark]:
    name, curve, _ = series
    line = Mark("line" if len(curve) > 1 else "dots", curve.x, curve.y, style, name)
    if curve.low is None or curve.high is None or not (banded := np.isfinite(curve.low)).any():
        return [line]
    x, low, high = curve.x[banded], curve.low[banded], curve.high[banded]
    return [Mark("band", np.r_[x, x[::-1]], np.r_[low, high[::-1]], style, name), line]
