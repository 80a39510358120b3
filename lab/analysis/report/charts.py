"""Charts as inline SVG. Their colours come from the page's style sheet, so they follow its light or dark theme."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lab.analysis.axes import COLOURS, Axis, parameter_axis, value_label
from lab.analysis.curves import Curve
from lab.analysis.report.markup import Html, number, tag

WIDE, SMALL = (1040, 360), (340, 210)
LEFT, RIGHT, TOP, BOTTOM = 52, 16, 10, 42


class Series(NamedTuple):
    name: str
    curve: Curve
    faint: bool = False  # one session, behind the others and not in the legend


class Dot(NamedTuple):
    name: str
    value: Any
    score: float
    kind: str  # "best", "done" or "stopped"


class _Frame(NamedTuple):
    size: tuple[int, int]
    x: Axis
    y: Axis

    def across(self, values: Any) -> np.ndarray:
        return np.round(LEFT + (self.size[0] - LEFT - RIGHT) * self.x.share(values), 1)

    def up(self, values: Any) -> np.ndarray:
        return np.round(self.size[1] - BOTTOM - (self.size[1] - TOP - BOTTOM) * self.y.share(values), 1)

    def svg(self, title: str, x_label: str, marks: list[Html]) -> Html:
        width, height = self.size
        floor = height - BOTTOM
        grid = "".join(f"M{LEFT} {self.up(tick)}H{width - RIGHT}" for tick in self.y.ticks)
        grid += "".join(f"M{self.across(tick)} {floor}v4" for tick in self.x.ticks) + f"M{LEFT} {floor}H{width - RIGHT}"
        labels = [tag("text", text, x=LEFT - 8, y=self.up(at), class_="y") for at, text in self.y.ticks.items()]
        labels += [tag("text", text, x=self.across(at), y=floor + 18) for at, text in self.x.ticks.items()]
        labels.append(tag("text", x_label, x=(LEFT + width - RIGHT) / 2, y=height - 5))
        parts = [tag("path", d=grid, class_="grid"), labels, marks]
        return tag("svg", parts, viewBox=f"0 0 {width} {height}", role="img", aria_label=title)


def line_chart(
    title: str, x_label: str, series: Sequence[Series], size: tuple[int, int] = SMALL, baseline: float = math.nan
) -> Html | None:
    """Chart curves and their bands, with a dashed line at a random policy's return. None if all are empty."""
    drawn = [each for each in series if len(each.curve)]
    if not drawn:
        return None
    ticks = 8 if size == WIDE else 5
    edges = [edge for _, curve, _ in drawn for edge in (curve.y, curve.low, curve.high) if edge is not None]
    x = Axis.linear(np.concatenate([[0], *(each.curve.x for each in drawn)]), 0.005, ticks)
    frame = _Frame(size, x, Axis.linear(np.concatenate([[baseline], *edges]), ticks=ticks))
    named = [each for each in drawn if not each.faint]
    marks = [_line(frame, each, "faint") for each in drawn if each.faint]
    marks += [_line(frame, each, _colour(index)) for index, each in reversed(list(enumerate(named)))]
    keys = [tag("li", each.name, class_=_colour(index), data_series=each.name) for index, each in enumerate(named)]
    if not math.isnan(baseline):
        marks.insert(0, tag("path", d=f"M{LEFT} {frame.up(baseline)}H{size[0] - RIGHT}", class_="baseline"))
        keys.append(tag("li", "random policy", class_="dashed"))
    legend = tag("ul", keys, class_="legend") if len(keys) > 1 else None
    chart = tag("div", frame.svg(title, x_label, marks), class_="wide" if size == WIDE else None)
    return tag("figure", tag("figcaption", title), chart, legend)


def scatter_chart(parameter: str, dots: Sequence[Dot]) -> Html:
    x, positions = parameter_axis([dot.value for dot in dots])
    frame = _Frame(SMALL, x, Axis.linear(np.array([dot.score for dot in dots]), 0.08, ticks=5))
    radius = 4 if len(dots) < 100 else 2.6
    marks = [
        tag(
            "circle",
            tag("title", f"{dot.name}: {value_label(dot.value)}, score {number(dot.score)}"),
            cx=frame.across(position),
            cy=frame.up(dot.score),
            r=5.5 if dot.kind == "best" else radius,
            class_=dot.kind,
        )
        for dot, position in zip(dots, positions, strict=True)
    ]
    return tag("figure", tag("figcaption", parameter), frame.svg(f"score against {parameter}", "", marks[::-1]))


def sparkline(curve: Curve, x: Axis, y: Axis) -> Html | None:
    """Draw a curve the size of a word, on axes that it shares with the other rows of its table."""
    if len(curve) < 2:
        return None
    points = _points(np.round(2 + 96 * x.share(curve.x), 1), np.round(22 - 20 * y.share(curve.y), 1))
    return tag("svg", tag("polyline", points=points), viewBox="0 0 100 24", class_="spark", aria_hidden="true")


def _line(frame: _Frame, series: Series, style: str) -> Html:
    curve = series.curve
    x, y = frame.across(curve.x), frame.up(curve.y)
    parts = [tag("title", f"{series.name}: {number(float(curve.y[-1]))} at the end")]
    if curve.low is not None and curve.high is not None and (banded := np.isfinite(curve.low)).any():
        heights = frame.up(np.r_[curve.low[banded], curve.high[banded][::-1]])
        parts.append(tag("polygon", points=_points(np.r_[x[banded], x[banded][::-1]], heights)))
    parts.append(tag("polyline", points=_points(x, y)) if len(curve) > 1 else tag("circle", cx=x[0], cy=y[0], r=3.5))
    return tag("g", parts, class_=style, data_series=series.name)


def _colour(index: int) -> str:
    return f"c{index % len(COLOURS)}"


def _points(x: np.ndarray, y: np.ndarray) -> str:
    return " ".join(f"{across:g},{up:g}" for across, up in zip(x.tolist(), y.tolist(), strict=True))
