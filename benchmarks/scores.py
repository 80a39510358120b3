"""Train the shipped specs over seeds, and score them on fresh episodes. docs/scores.md gives the method.

python benchmarks/scores.py                              # every spec in scores.yaml
python benchmarks/scores.py ppo_cartpole dqn_acrobot
python benchmarks/scores.py --report --picture docs/scores.png

Runs are kept under --out, so a command that was cut short goes on where it stopped, and only an edited spec is trained
anew. The exit status is 1 if a target was missed.
"""

import argparse
import hashlib
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import lab  # noqa: E402
from lab.analysis.curves import Curve, centre_with_interval  # noqa: E402
from lab.analysis.statistics import bootstrap_interval, interquartile_mean  # noqa: E402
from lab.experiment.schema import Spec  # noqa: E402
from lab.util import files  # noqa: E402

SEED = 2000  # no spec was tuned on this one
JUDGED_AT_THEIR_BEST = ("DQN", "DoubleDQN", "SARSA")  # these collapse and recover
MISSED = "MISSED"


class Row(NamedTuple):
    env: str
    spec: Spec
    episodes: int
    target: float | None
    decimals: int

    def folder(self, out: Path) -> Path:
        """Named after all that the scores depend on, but for the code."""
        essentials = json.dumps([self.spec.to_dict(), self.episodes], sort_keys=True)
        return out / f"{self.spec.name}_{hashlib.sha256(essentials.encode()).hexdigest()[:8]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="specs in scores.yaml; default: all")
    parser.add_argument("--out", type=Path, default=Path("data/scores"), help="where the runs are kept")
    parser.add_argument("--seed", type=int, default=SEED, help="from which the sessions' seeds derive")
    parser.add_argument("--workers", type=int, help="default: every core; the scores do not depend on it")
    parser.add_argument("--report", action="store_true", help="train nothing; show what has been scored")
    parser.add_argument("--picture", type=Path, help="also draw the learning curves, into this PNG")
    options = parser.parse_args()
    rows = {row.spec.name: row for row in read_rows(options.seed)}
    if unknown := set(options.names) - set(rows):
        parser.error(f"there is no spec {unknown.pop()}; choose from {', '.join(rows)}")
    scored = []
    print("| Environment | Spec | Frames | Seeds | IQM [95%] | At least | Minutes |\n|---|---|---|---|---|---|---|")
    for row in map(rows.__getitem__, options.names or rows):
        folder = row.folder(options.out)
        if not (folder / "scores.json").exists():
            if options.report:
                print(f"{row.spec.name} has not been scored", file=sys.stderr)
                continue
            files.write(folder / "scores.json", measure(row, folder, options.workers))
        scores = files.read(folder / "scores.json")
        scored.append((row, scores))
        print(line(row, scores), flush=True)
    if options.picture and scored:
        draw(scored, options.out, options.picture)
    return int(not scored or not all(meets_target(*each) for each in scored))


def read_rows(seed: int) -> Iterator[Row]:
    for env, group in files.read(Path(__file__).with_suffix(".yaml")).items():
        settings = {"meta.seed": seed, "meta.max_session": group.get("seeds", 5), "meta.final_eval_episodes": 0}
        for name, target in group["targets"].items():
            spec = lab.load_spec(ROOT / "specs" / group["file"], name, settings=settings)
            spec = spec.model_copy(update={"search": None})
            yield Row(env, spec, group.get("episodes", 100), target, group.get("decimals", 0))


def measure(row: Row, folder: Path, workers: int | None) -> dict[str, Any]:
    started = any(folder.glob("*/*_t0_spec.json"))
    result = lab.train(row.spec, resume="latest" if started else None, data_dir=folder, workers=workers)
    if result.failed:
        sys.exit(f"{result.folder} failed: {result.failed[0].error}")
    scores: dict[str, Any] = {"minutes": sum(session.wall_t for session in result.sessions) / 60}
    for checkpoint in ("best", "latest") if row.spec.agent.algorithm.name in JUDGED_AT_THEIR_BEST else ("latest",):
        evaluation = lab.evaluate(result, episodes=row.episodes, checkpoint=checkpoint, trust=True)  # our own run
        scores[checkpoint] = [session["mean"] for session in evaluation.sessions]
    return scores


def counted(scores: dict[str, Any]) -> list[float]:
    return scores.get("best", scores["latest"])


def meets_target(row: Row, scores: dict[str, Any]) -> bool:
    return row.target is None or interquartile_mean(counted(scores)) >= row.target


def line(row: Row, scores: dict[str, Any]) -> str:
    def listed(values: list[float]) -> str:
        return ", ".join(f"{value:.{row.decimals}f}" for value in values)

    seeds, centre = listed(counted(scores)), f"**{interquartile_mean(counted(scores)):.{row.decimals or 1}f}**"
    if interval := bootstrap_interval(counted(scores)):
        centre += f" [{listed(interval)}]"
    if "best" in scores:
        seeds += f" (final: {listed(scores['latest'])})"
    target = "" if row.target is None else f"{row.target}{'' if meets_target(row, scores) else f' {MISSED}'}"
    cells = row.env, f"`{row.spec.name}`", f"{row.spec.budget:,}", seeds, centre, target, f"{scores['minutes']:.1f}"
    return f"| {' | '.join(cells)} |"


def draw(scored: list[tuple[Row, Any]], out: Path, path: Path) -> None:
    """Draw a panel for each environment: the training returns' interquartile mean over seeds, with its interval."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    envs = list(dict.fromkeys(row.env for row, _ in scored))
    columns = min(len(envs), 3)
    lines = math.ceil(len(envs) / columns)
    figure = Figure(figsize=(4.4 * columns, 3 * lines), layout="constrained")
    panels = {env: figure.add_subplot(lines, columns, index + 1, title=env) for index, env in enumerate(envs)}
    for row, _ in scored:
        sessions = lab.load_results(row.folder(out), curves="train").groupby("session")
        curves = [Curve.through(np.array(each.frame), np.array(each.total_reward)) for _, each in sessions]
        curve, panel = centre_with_interval(curves, points=40), panels[row.env]
        panel.plot(curve.x, curve.y, label=row.spec.name)
        panel.fill_between(curve.x, curve.low, curve.high, alpha=0.15)
    for panel in panels.values():
        panel.set(xlabel="frames", ylabel="training return")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.3)
        panel.legend(fontsize=7, edgecolor="none", loc="lower right")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    sys.exit(main())
