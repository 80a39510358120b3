"""A comparison as a Matplotlib figure that spans a two-column paper's page."""

import math
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from lab.analysis.comparison.scores import Improvement, Plot, Score, Scores
from lab.analysis.comparison.text import one_line

WIDTH, ROW_HEIGHT, LINE_HEIGHT = 6.75, 1.6, 0.17  # inches
# Okabe and Ito's colours suit colour-blind readers, and the dashes a grey print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31")
DASHES = ("-", "--", "-.", ":")
RANDOM: dict[str, Any] = {"color": "0.55", "linestyle": (0, (1, 2)), "linewidth": 0.8}
STYLE: Any = {
    **{"font.size": 8, "axes.titlesize": 8, "xtick.labelsize": 7, "ytick.labelsize": 7, "lines.linewidth": 1.2},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.linewidth": 0.6, "axes.axisbelow": True},
    **{"axes.grid": True, "grid.color": "0.92", "grid.linewidth": 0.5, "legend.frameon": False},
    **{"text.usetex": False, "text.parse_math": True, "savefig.dpi": 300, "svg.hashsalt": "lab"},
    **{"pdf.fonttype": 42, "svg.fonttype": "none"},  # text stays text, and publishers refuse Type 3 fonts
}

Panel = Callable[[Axes], None]
Block = tuple[float, int, list[Panel]]  # its height, its number of columns and its panels
Styles = dict[str, dict[str, Any]]


def draw(scores: Scores, curves: bool = True, aggregate: bool = True) -> Figure:
    styles: Styles = {
        method: {"color": COLOURS[index], "linestyle": DASHES[index % len(DASHES)]}
        for index, method in enumerate(scores.shown)
    }
    plots = [
        (env, plot)
        for env, pools in (scores.by_env.items() if curves else ())
        for plot in scores.learning_curves([each for each in pools if each.method in styles])
    ]
    blocks = [_curve_block(plots, styles)] if plots else []
    blocks += _aggregate_blocks(scores, styles) if aggregate and scores.scales else []
    keys = {_text(method, 60): Line2D([], [], **style) for method, style in styles.items()}
    if any(not math.isnan(plot.random) for _, plot in plots):
        keys["random policy"] = Line2D([], [], **RANDOM)
    across = max(1, min(len(keys), 110 // (9 + max(len(line) for key in keys for line in key.split("\n")))))
    legend_height = 0.1 + LINE_HEIGHT * math.ceil(sum(key.count("\n") + 1 for key in keys) / across)
    heights = [legend_height, *(height for height, _, _ in blocks)]
    figure = Figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    top, *parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    legend = top.legend(list(keys.values()), ["."] * len(keys), loc="center", ncols=across, handlelength=2.6)
    for text, key in zip(legend.get_texts(), keys, strict=True):
        text.set_text(key)  # only now, as a legend drops a label that starts with an underscore
    for part, (_, columns, panels) in zip(parts, blocks, strict=True):
        grid = part.add_gridspec(math.ceil(len(panels) / columns), columns, wspace=0.06)
        for index, panel in enumerate(panels):
            panel(part.add_subplot(grid[divmod(index, columns)]))
    return figure


def _curve_block(plots: Sequence[tuple[str, Plot]], styles: Styles) -> Block:
    panels: list[Panel] = [partial(_lines, env, plot, styles) for env, plot in plots]
    columns = 4 if len(panels) > 6 or len(panels) == 4 else min(len(panels), 3)
    return ROW_HEIGHT * math.ceil(len(panels) / columns), columns, panels


def _aggregate_blocks(scores: Scores, styles: Styles) -> list[Block]:
    over_time = partial(_lines, "Aggregate", scores.aggregate_curves(), styles)
    profiles = partial(_lines, "Performance profile", scores.profiles(), styles)
    totals = [row for row in scores.aggregates if row.method in styles and not math.isnan(row.score)]
    pairs = [pair for pair in scores.improvements if pair.over in styles]
    intervals: list[Panel] = [partial(_aggregates, totals, styles)]
    intervals += [partial(_improvements, pairs, styles)] if pairs else []
    lines = max(sum(label.count("\n") + 1 for label in each) for each in (_names(totals), _pairs(pairs)))
    return [(ROW_HEIGHT, 2, [over_time, profiles]), (0.65 + LINE_HEIGHT * lines, 2, intervals)]


def _lines(title: str, plot: Plot, styles: Styles, axes: Axes) -> None:
    for method, curve in plot.curves.items():
        axes.plot(curve.x, curve.y, marker="o" if len(curve) == 1 else None, markersize=3, **styles[method])
        if curve.low is not None and curve.high is not None:
            axes.fill_between(curve.x, curve.low, curve.high, color=styles[method]["color"], alpha=0.16, linewidth=0)
    if not math.isnan(plot.random):
        axes.axhline(plot.random, **RANDOM)
    axes.set(title=_text(title, 28), xlabel=plot.x_label, ylabel=_text(plot.y_label, 18), xmargin=0.01)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if axes.get_xlim()[1] >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _aggregates(rows: Sequence[Score], styles: Styles, axes: Axes) -> None:
    _intervals(axes, _names(rows), [(row.score, row.low, row.high, styles[row.method]["color"]) for row in rows])
    axes.set(title="Interquartile mean", xlabel="normalised score")


def _improvements(pairs: Sequence[Improvement], styles: Styles, axes: Axes) -> None:
    _intervals(axes, _pairs(pairs), [(p.probability, p.low, p.high, styles[p.method]["color"]) for p in pairs])
    axes.axvline(0.5, color="0.3", linewidth=0.6)
    axes.set(title="Probability of improvement", xlabel="probability", xlim=(-0.03, 1.03))


def _intervals(axes: Axes, labels: list[str], estimates: list[tuple[float, float, float, str]]) -> None:
    for index, (centre, low, high, colour) in enumerate(estimates):
        axes.plot([low, high], [index, index], color=colour, alpha=0.45, linewidth=6, solid_capstyle="butt")
        axes.plot(centre, index, marker="|", color=colour, markersize=8, markeredgewidth=1.6)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0)


def _names(rows: Sequence[Score]) -> list[str]:
    return [_text(row.method, 30) for row in rows]


def _pairs(pairs: Sequence[Improvement]) -> list[str]:
    return [_text(f"{pair.method} > {pair.over}", 34) for pair in pairs]


def _text(label: str, width: int) -> str:
    """Wrap a user's label, and keep Matplotlib from reading it as mathematics."""
    return textwrap.fill(one_line(label), width).replace("$", r"\$")
