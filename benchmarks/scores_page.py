"""The results file of benchmarks/scores.py, and the table and the picture of docs/scores.md that are made from it.

python benchmarks/scores_page.py
"""

import csv
import math
import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from lab.analysis.statistics import bootstrap_interval, interquartile_mean  # noqa: E402
from lab.util.dicts import grouped  # noqa: E402

RESULTS, PAGE, PICTURE = ROOT / "benchmarks/results/scores.csv", ROOT / "docs/scores.md", ROOT / "docs/scores.png"
HEADER = "| Environment | Spec | Frames | Seeds | IQM [95%] |\n|---|---|---|---|---|"
_COLUMNS = 4


class Score(NamedTuple):
    env: str
    spec: str
    frames: int
    decimals: int
    final: list[float]  # of each seed
    best: list[float]  # the same for the `best` checkpoints, where those count

    @property
    def counted(self) -> list[float]:
        return self.best or self.final

    def listed(self, values: list[float], separator: str = ", ") -> str:
        return separator.join(f"{value:.{self.decimals}f}" for value in values)

    def line(self) -> str:
        seeds = self.listed(self.counted) + (f" (final: {self.listed(self.final)})" if self.best else "")
        centre = f"**{self.listed([interquartile_mean(self.counted)])}**"
        if interval := bootstrap_interval(self.counted):
            centre += f" [{self.listed(list(interval))}]"
        return f"| {self.env} | `{self.spec}` | {self.frames:,} | {seeds} | {centre} |"


def read_scores() -> list[Score]:
    with RESULTS.open(newline="") as file:
        _, *rows = csv.reader(file)
    return [
        Score(env, spec, int(frames), int(decimals), *([*map(float, each.split())] for each in seeds))
        for env, spec, frames, decimals, *seeds in rows
    ]


def record(score: Score, order: list[str]) -> None:
    """Put it into the results file and the page, in place of its spec's earlier one."""
    scores = {each.spec: each for each in (*read_scores(), score)}
    with RESULTS.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Score._fields)
        for each in (scores[name] for name in order if name in scores):
            writer.writerow([*each[:4], *(" ".join(f"{value:.5g}" for value in seeds) for seeds in each[4:])])
    PAGE.write_text(page(), encoding="utf-8")


def page() -> str:
    envs = grouped(read_scores(), lambda score: score.env)
    table = "\n".join([HEADER, *(score.line() for scores in envs.values() for score in scores), ""])
    return re.sub(r"(?m)^\| Environment .*\n(\|.*\n)+", lambda _: table, PAGE.read_text(encoding="utf-8"), count=1)


def draw() -> None:
    """Draw a panel for each environment, with a dot for each seed and a bar at their interquartile mean."""
    from matplotlib.figure import Figure

    envs = sorted(grouped(read_scores(), lambda score: score.env).items(), key=lambda item: -len(item[1]))
    heights = [len(scores) + 0.5 for _, scores in envs[::_COLUMNS]]
    figure = Figure(figsize=(3.7 * _COLUMNS, 0.22 * sum(heights) + 0.6 * len(heights)), layout="constrained")
    grid = figure.add_gridspec(math.ceil(len(envs) / _COLUMNS), _COLUMNS, height_ratios=heights)
    for index, (env, scores) in enumerate(envs):
        panel = figure.add_subplot(grid[index])
        for row, score in enumerate(scores):
            panel.plot(score.counted, [row] * len(score.counted), "o", color="tab:blue", alpha=0.45, markersize=5)
            panel.plot(interquartile_mean(score.counted), row, "|", color="black", markersize=12)
        panel.set_yticks(range(len(scores)), [score.spec for score in scores])
        panel.set_ylim(len(scores) - 0.5, -0.5)
        panel.set_title(env, fontsize=10, loc="right")
        panel.tick_params(labelsize=8, left=False)
        panel.locator_params("x", nbins=4)
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.grid(axis="x", alpha=0.3)
    figure.savefig(PICTURE, dpi=90)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    draw()
