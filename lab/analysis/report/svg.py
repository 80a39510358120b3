"""Charts as inline SVG. Their styles are classes of the page's style sheet, so they follow its light or dark theme."""

import numpy as np

from lab.analysis.charts.axes import Axis
from lab.analysis.charts.chart import WIDE, Chart, Mark
from lab.analysis.curves import Curve
from lab.analysis.report.markup import Html, join, number, tag


def figure(chart: Chart | None, explanation: str = "") -> Html | None:
    if chart is None:
        return None
    marks = [_element(chart, mark) for mark in [*chart.grid(), *chart.marks]]
    labels = [tag("text", text, x=round(x), y=round(y), text_anchor=anchor) for x, y, text, anchor in chart.labels()]
    svg = tag("svg", marks, labels, viewBox="0 0 {} {}".format(*chart.size), role="img", aria_label=chart.title)
    keys = [tag("li", name, class_=style, data_series=name) for name, style in chart.legend]
    legend = tag("ul", keys, class_="legend") if keys else None
    scrolling = tag("div", svg, class_="wide" if chart.size == WIDE else None)
    return tag(
        "figure", tag("figcaption", chart.title), scrolling, legend, tag("small", explanation) if explanation else None
    )


def sparkline(curve: Curve, x: Axis, y: Axis) -> Html | None:
    """Draw a curve the size of a word, on axes that it shares with the other rows of its table."""
    if len(curve) < 2:
        return None
    points = _points(np.column_stack([2 + 96 * x.fraction(curve.x), 22 - 20 * y.fraction(curve.y)]))
    return tag("svg", tag("polyline", points=points), viewBox="0 0 100 24", class_="spark", aria_hidden="true")


def _element(chart: Chart, mark: Mark) -> Html:
    pixels = chart.pixels(mark.x, mark.y)
    tooltip = f"{mark.series}: {number(float(mark.y[-1]))} at the end" if mark.series else ""
    common = {"class_": mark.style, "data_series": mark.series}
    if mark.shape == "band":
        return tag("polygon", points=_points(pixels), **common)
    if mark.shape == "line":
        return tag("polyline", tag("title", tooltip) if tooltip else None, points=_points(pixels), **common)
    radius = 5.5 if mark.style == "best" else 4 if len(pixels) < 100 else 2.6
    dots = zip(pixels.round(1).tolist(), mark.tooltips or [tooltip], strict=True)
    return join([tag("circle", tag("title", text), cx=x, cy=y, r=radius, **common) for (x, y), text in dots])


def _points(pixels: np.ndarray) -> str:
    return " ".join(f"{x:g},{y:g}" for x, y in pixels.round(1).tolist())
