import re

import numpy as np
import pytest
from PIL import Image

from lab.analysis.charts.axes import Axis
from lab.analysis.charts.chart import SMALL, Chart, Dot, Mark, Series, line_chart, scatter_chart
from lab.analysis.charts.png import HEADER, save_png
from lab.analysis.curves import Curve
from lab.analysis.report.svg import figure
from tests.analysis.folders import HOSTILE

X = np.array([0.0, 1, 2])


def test_png_and_svg_put_a_line_in_the_same_place(tmp_path):
    axis = Axis(0, 4, {})
    chart = Chart("", "", axis, axis, [Mark("line", [1, 2], [3, 3], "c0")], SMALL)
    assert 'points="129,49.5 194,49.5"' in figure(chart)
    save_png(tmp_path / "a.png", [[chart]])
    with Image.open(tmp_path / "a.png") as image:
        rows, columns = np.nonzero((np.asarray(image) != 255).any(axis=2))
    assert (columns.min(), columns.max(), rows.mean() - HEADER) == pytest.approx((129, 194, 49.5), abs=1)


def test_curves_are_layered_with_the_first_on_top_and_a_band_only_where_it_is_known():
    banded = Curve(X, X, np.array([np.nan, 0, 1]), np.array([np.nan, 2, 3]))
    series = [Series("a", banded), Series("empty", Curve(X[:0], X[:0])), Series("b", Curve(X[:1], X[:1]))]
    chart = line_chart("", "", [*series, Series("session", Curve(X, X), faint=True)], baseline=-1)
    drawn = [f"{mark.style} {mark.shape}" for mark in chart.marks]
    assert drawn == ["baseline line", "faint line", "c1 dots", "c0 band", "c0 line"]
    assert (chart.marks[3].x.tolist(), chart.marks[3].y.tolist()) == ([1, 2, 2, 1], [0, 1, 3, 2])
    assert chart.legend == [("a", "c0"), ("b", "c1"), ("random policy", "baseline")]
    assert line_chart("", "", series[1:2]) is None


def test_each_scored_trial_is_a_dot_with_its_own_tooltip():
    dots = [Dot("x", 3, "best", "first"), Dot("y", np.nan, "done", "unscored"), Dot("z", 1, "stopped", "last")]
    circles = re.findall(r'class="(\w+)"><title>(\w+)', figure(scatter_chart("", "", dots)))
    assert circles == [("stopped", "last"), ("best", "first")]


@pytest.mark.parametrize("name", [HOSTILE, "Привет\n世界"])
def test_names_stay_text(tmp_path, name):
    chart = line_chart(name, name, [Series(name, Curve(X, X))], baseline=0)
    assert set(re.findall(r"<(\w+)", figure(chart))) <= {
        *("figure", "figcaption", "div", "svg", "polyline", "title", "text", "ul", "li")
    }
    save_png(tmp_path / "a.png", [[chart]])
    with Image.open(tmp_path / "a.png") as image:
        assert np.asarray(image)[: HEADER - 14].min() < 100  # the title's ink
