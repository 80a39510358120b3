"""Learn from a rule's logs as a CSV file, and hold `estimate` against true returns. docs/scores.md gives the method.

    python benchmarks/tables.py [learning] [estimates] [--env module:Class --rule module:function]

The environment needs a Dict observation with an `hour`, and Discrete actions. The exit status is 1 if a policy does not
beat the logs, or if the estimates put two policies in the wrong order.
"""

import argparse
import logging
import pkgutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import lab

Rule = Callable[[Any], Any]

LOGGED_EPISODES, RANDOM_SHARE = 300, 0.3
JUDGED_EPISODES, FIRST_JUDGED_SEED = 100, 10_000
DELAYS = (0, 2, 4, 6, 10)  # in hours, by which the rule is made worse


def play(env: gym.Env, rule: Rule, episodes: int, random_share: float = 0.0, first_seed: int = 0) -> pd.DataFrame:
    rows, rng = [], np.random.default_rng(first_seed)
    env.action_space.seed(first_seed)
    for episode in range(episodes):
        observation, ended = env.reset(seed=first_seed + episode)[0], [False]
        while not any(ended):
            action = env.action_space.sample() if rng.random() < random_share else rule(observation)
            seen = {name: np.asarray(value).item() for name, value in observation.items()}
            observation, reward, *ended, _ = env.step(action)
            rows.append({"episode": episode, **seen, "action": int(action), "reward": reward})
    return pd.DataFrame(rows)


def mean_return(table: pd.DataFrame, gamma: float = 1.0) -> float:
    return float(table.reward @ gamma ** table.groupby("episode").cumcount()) / table.episode.nunique()


class Study:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder, self.logs = arguments, folder, folder / "logs.csv"
        self.env, self.rule = lab.make_env(arguments.env), pkgutil.resolve_name(arguments.rule)
        play(self.env, self.rule, LOGGED_EPISODES, RANDOM_SHARE).to_csv(self.logs)

    def train(self, algorithm: str, table: Path, steps: int, seed: int = 0) -> Path:
        columns = {"observation": list(self.env.observation_space), "action": "action", "reward": "reward"}
        spec = {
            "agent": {"algorithm": {"name": algorithm}},
            "dataset": {"path": table, "columns": columns | {"episode": "episode"}, "max_step": steps},
            "env": {"name": self.arguments.env},
            "meta": {"seed": seed, "final_eval_episodes": 0},
        }
        return lab.train(spec, data_dir=self.folder, workers=1).folder

    def judge(self, run: Path) -> pd.DataFrame:
        return play(self.env, lab.load_policy(run).act, JUDGED_EPISODES, first_seed=FIRST_JUDGED_SEED)

    def learning(self) -> bool:
        logged, scores = mean_return(pd.read_csv(self.logs)), []
        ruled = mean_return(play(self.env, self.rule, JUDGED_EPISODES, first_seed=FIRST_JUDGED_SEED))
        print(f"The logs return {logged:.0f}, and the rule alone {ruled:.0f}")
        for seed in range(1, self.arguments.seeds + 1):
            for algorithm in ("CQL", "IQL"):
                scores.append(mean_return(self.judge(self.train(algorithm, self.logs, self.arguments.steps, seed))))
                print(f"{algorithm}, seed {seed}: {scores[-1]:.0f}", flush=True)
        return min(scores) > logged

    def estimates(self) -> bool:
        """Each policy is a clone of the rule with its clock set back, and is judged by the logs of the true one."""
        truths, estimates = [], []
        for delay in DELAYS:

            def late(observation: Any, delay: int = delay) -> Any:
                return self.rule(observation | {"hour": (observation["hour"] - delay) % 24})

            play(self.env, late, 20).to_csv(shown := self.folder / f"late_{delay}.csv")
            run = self.train("BC", shown, 300)
            found = lab.estimate(run, settings={"dataset.path": self.logs})
            truths.append(mean_return(self.judge(run), found.gamma))
            estimates.append(found.estimate)
            bounds = f"({found.low:.0f} to {found.high:.0f})"
            print(
                f"{delay} hours late: true {truths[-1]:.0f}, estimate {found.estimate:.0f} {bounds}",
                *found.warnings,
                flush=True,
            )
        return np.array_equal(np.argsort(truths), np.argsort(estimates))


def main() -> int:
    parts = {"learning": Study.learning, "estimates": Study.estimates}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default both")
    parser.add_argument("--env", default="docs.examples.reservoir:Reservoir")
    parser.add_argument("--rule", default="docs.examples.reservoir:timetable")
    parser.add_argument("--steps", type=int, default=5000, help="of CQL and IQL")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        study = Study(arguments, Path(folder))
        met = [parts[name](study) for name in arguments.parts or parts]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
