"""Train the shipped specs over seeds, and score them on fresh episodes. docs/scores.md gives the method.

python benchmarks/scores.py                              # every spec in scores.yaml
python benchmarks/scores.py ppo_cartpole dqn_acrobot

Runs are kept under --out, so a command that was cut short goes on where it stopped, and only an edited spec is trained
anew. Each score goes into results/scores.csv and the page's table, unless there is a --seed. The exit
status is 1 if a target was missed.
"""

import argparse
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import lab  # noqa: E402
from benchmarks.scores_page import HEADER, Score, record  # noqa: E402
from lab.analysis.statistics import interquartile_mean  # noqa: E402
from lab.experiment.schema import Spec  # noqa: E402
from lab.util import files  # noqa: E402

SEED = 2000  # no spec was tuned on this one
JUDGED_AT_THEIR_BEST = ("DQN", "DoubleDQN", "SARSA")  # these collapse and recover


class Row(NamedTuple):
    env: str
    spec: Spec
    episodes: int
    target: float | None
    decimals: int

    @property
    def checkpoints(self) -> tuple[str, ...]:
        """Auto's user should not have to pick a checkpoint, so its final policy counts whatever the algorithm."""
        at_best = self.spec.agent.algorithm.name in JUDGED_AT_THEIR_BEST and self.spec.keys_over_auto is None
        return ("best", "latest") if at_best else ("latest",)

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
    options = parser.parse_args()
    rows = {row.spec.name: row for row in read_rows(options.seed)}
    if unknown := set(options.names) - set(rows):
        parser.error(f"there is no spec {unknown.pop()}; choose from {', '.join(rows)}")
    missed = False
    print(HEADER)
    for row in map(rows.__getitem__, options.names or rows):
        folder = row.folder(options.out)
        if not (folder / "scores.json").exists():
            files.write(folder / "scores.json", measure(row, folder, options.workers))
        seeds = files.read(folder / "scores.json")
        score = Score(row.env, row.spec.name, row.spec.budget, row.decimals, seeds["latest"], seeds.get("best", []))
        if options.seed == SEED:
            record(score, list(rows))
        below = row.target is not None and interquartile_mean(score.counted) < row.target
        missed |= below
        print(score.line(), f"below {row.target}" if below else "", flush=True)
    return int(missed)


def read_rows(seed: int) -> Iterator[Row]:
    for title, group in files.read(Path(__file__).with_suffix(".yaml")).items():
        settings = {"meta.seed": seed, "meta.max_session": group.get("seeds", 5), "meta.final_eval_episodes": 0}
        for name, target in group["targets"].items():
            spec = lab.load_spec(ROOT / "specs" / group["file"], name, settings=settings)
            spec = spec.model_copy(update={"search": None})
            env = spec.env.label if title in ("Auto", "XQC") and spec.env else title
            yield Row(env, spec, group.get("episodes", 100), target, group.get("decimals", 0))


def measure(row: Row, folder: Path, workers: int | None) -> dict[str, Any]:
    started = any(folder.glob("*/*_t0_spec.json"))
    result = lab.train(row.spec, resume="latest" if started else None, data_dir=folder, workers=workers)
    if result.failed:
        sys.exit(f"{result.folder} failed: {result.failed[0].error}")
    scores: dict[str, Any] = {"minutes": sum(session.wall_t for session in result.sessions) / 60}
    for checkpoint in row.checkpoints:
        evaluation = lab.evaluate(result, episodes=row.episodes, checkpoint=checkpoint, trust=True)  # our own run
        scores[checkpoint] = [session["mean"] for session in evaluation.sessions]
    return scores


if __name__ == "__main__":
    sys.exit(main())
