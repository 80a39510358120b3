"""Kill runs at random moments, resume them, and compare each result with an undisturbed run's.

python scripts/kill_and_resume.py                  # 100 kills, shared among all the scenarios
python scripts/kill_and_resume.py search --kills 5 --seed 1

A moment is drawn evenly from the time between a command's first write and an undisturbed command's end. A resumed run
may be killed again. The exit status is 1 if a result differs; its folder is then kept.
"""

import argparse
import csv
import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import numpy as np  # noqa: E402

from lab import compare, experience  # noqa: E402
from lab.engine.kernels import library  # noqa: E402
from lab.results.finding import find_experiments  # noqa: E402
from lab.util.paths import experiment_name  # noqa: E402

CLOCKS = ("fps", "wall_t")
META = {"seed": 0, "max_session": 2, "checkpoint_seconds": 0.05, "final_eval_episodes": 2}
PPO = {"algorithm": {"name": "PPO", "time_horizon": 128}}
SCENARIOS: dict[str, tuple[str, dict[str, Any]]] = {
    "training": (
        "train",
        {
            "agent": {"algorithm": {"name": "DQN", "num_step_returns": 3}, "memory": {"name": "PrioritizedReplay"}},
            "env": {"name": "CartPole-v1", "num_envs": 2, "max_frame": 12_000, "normalize_obs": True},
            "meta": META | {"rigorous_eval": 1},
        },
    ),
    "search": (
        "search",
        {
            "agent": PPO,
            "env": {"name": "CartPole-v1", "max_frame": 4000},
            "meta": META
            | {"max_session": 1, "max_trial": 8, "search_confirmation": {"trials": 1}}
            | {"search_scheduler": {"grace_period": 1000, "reduction_factor": 2}},
            "search": {"agent.net.optim_spec.lr__loguniform": [1e-4, 1e-2]},
        },
    ),
    "recording": (
        "train",
        {
            "agent": PPO,
            "env": {"name": "Pendulum-v1", "num_envs": 2, "max_frame": 20_000},
            "meta": META,
            "record": {},
        },
    ),
    "recurrent": (
        "train",
        {
            "agent": PPO | {"net": {"recurrent": {"cell": "LSTM", "size": 16}}},
            "env": {"name": "CartPoleNoVel-v1", "num_envs": 4, "max_frame": 8000, "normalize_obs": True},
            "meta": META,
        },
    ),
    "hindsight": (
        "train",
        {
            "agent": {
                "algorithm": {"name": "DQN", "num_step_returns": 2, "training_frequency": 8, "training_iter": 1},
                "memory": {"max_size": 1500, "her": {}},
                "net": {"hid_layers": [32]},
            },
            "env": {"name": "BitFlipping-v0", "kwargs": {"bits": 6}, "num_envs": 4, "max_frame": 12_000},
            "meta": META,
        },
    ),
    "batched": (
        "train",
        {
            "agent": {"algorithm": {"name": "PPO", "time_horizon": 32, "training_epoch": 2}},
            "env": {"name": "CartPole-v1", "vector": "native", "num_envs": 32, "max_frame": 120_000}
            # Under a wrapper it spends a step on each reset, so true steps are waiting when it is killed.
            | {"wrappers": [{"name": "gymnasium.wrappers.vector:ClipReward", "kwargs": {"max_reward": 1}}]}
            | {"normalize_obs": True, "normalize_reward": True},
            "meta": META,
        },
    ),
    "comparison": (
        "train",
        {
            "agent": PPO,
            "env": {"name": "${env}", "max_frame": 2000, "max_t": 200},
            "meta": META,
            "spec_params": {"env": ["CartPole-v1", "Acrobot-v1"]},
            "variants": {"plain": {}, "short-sighted": {"agent.algorithm.gamma": 0.9}},
        },
    ),
    "fork": (
        "fork",
        {
            "agent": {"algorithm": {"name": "DQN"}},
            "env": {"name": "CartPole-v1", "max_frame": 2000},
            "meta": META,
            "variants": {"uniform": {}, "prioritised": {"agent.memory.name": "PrioritizedReplay"}},
        },
    ),
}
FORK = ("--run-id=fork", "--set=env.max_frame=6000", "--set=agent.net.optim_spec.lr=1e-4")


class Scenario:
    """One spec, with what it gives when it is left alone."""

    def __init__(self, name: str, scratch: Path) -> None:
        self._mode, spec = SCENARIOS[name]
        self._spec, self._scratch, self._numbers = scratch / f"{name}.json", scratch, itertools.count()
        self._spec.write_text(json.dumps(spec))
        library.load()  # compiling would stretch the time
        self._parent = scratch / f"{name}_parent"
        if self._mode == "fork":
            parent = self._command("train", "--run-id", self._parent.name, "--data-dir", scratch)
            subprocess.run(parent, check=True, capture_output=True)
        folder = self._new_folder()
        self._seconds = self._run(folder, kill_after=None)
        self._expected = outcome(folder)
        self.kills_in_training = 0  # the others fell before a session had saved any progress, or after its end

    def disturb(self, rng: random.Random, most_kills: int) -> tuple[int, list[str]]:
        """Take one run to its end. Return the number of kills that it met, and the files that came out differently."""
        folder, kills = self._new_folder(), 0
        while self._run(folder, rng.uniform(0, self._seconds) if kills < most_kills else None) is None:
            kills += 1
            results = map(scores, folder.rglob("*_result.json"))
            self.kills_in_training += any(each["status"] == "running" and each["frames"] for each in results)
        found = outcome(folder)
        differing = [name for name in self._expected | found if found.get(name) != self._expected.get(name)]
        if not differing:
            shutil.rmtree(folder)
        return kills, [f"{folder}: {name}" for name in differing]

    def _new_folder(self) -> Path:
        return self._scratch / f"{self._spec.stem}_{next(self._numbers)}"

    def _command(self, *words: str | Path) -> list[str | Path]:
        return [sys.executable, ROOT / "run_lab.py", self._spec, *words]

    def _run(self, data_dir: Path, kill_after: float | None) -> Any:
        """Start or resume the run. Return the seconds from its first write to its end, or None if it was killed."""
        mode = f"{self._mode}@latest" if any(data_dir.glob("*/*_spec.json")) else self._mode
        words = (f"fork@{self._parent}", *FORK) if self._mode == "fork" else (mode,)
        command = self._command(*words, "--data-dir", data_dir)
        before = writes(data_dir)
        with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
            while process.poll() is None and writes(data_dir) == before:
                time.sleep(0.01)
            start = time.monotonic()
            try:
                status = process.wait(kill_after)
            except subprocess.TimeoutExpired:
                process.kill()
                return None
            if status:
                log.seek(0)
                raise RuntimeError(f"{mode} in {data_dir} ended with status {status}:\n{log.read()}")
        return time.monotonic() - start


def writes(data_dir: Path) -> dict[Path, int]:
    """A folder's time moves whenever a file in it is replaced."""
    return {folder: folder.stat().st_mtime_ns for pattern in ("*/", "**/info/") for folder in data_dir.glob(pattern)}


def outcome(data_dir: Path) -> dict[str, Any]:
    """Return all that must come out the same: policies, tables, scores, the winner and the recorded episodes."""
    folders = find_experiments(data_dir)
    readers = {
        "**/*_best.safetensors": Path.read_bytes,
        "**/*_latest.safetensors": Path.read_bytes,
        "**/*.csv": rows_without_clocks,
        "**/*_result.json": scores,
        "best_spec.json": lambda path: json.loads(path.read_text())["agent"],
        "episodes/*/": episodes,
        "report.html": Path.exists,
    }
    found: dict[str, Any] = {
        f"{experiment_name(folder)}/{path.relative_to(folder)}": read(path)
        for folder in folders
        for pattern, read in readers.items()
        for path in folder.glob(pattern)
    }
    if len(folders) > 1:
        found["the comparison's table"] = compare(data_dir).table().to_csv()
        found["the comparison's reports"] = len(list(data_dir.rglob("*_comparison*.html")))
    return found | {"the number of experiments": len(folders)}


def rows_without_clocks(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return [{key: cell for key, cell in row.items() if key not in CLOCKS} for row in csv.DictReader(file)]


def scores(path: Path) -> dict[str, Any]:
    return {key: value for key, value in json.loads(path.read_text()).items() if key not in (*CLOCKS, "profile")}


def episodes(folder: Path) -> list[list[bytes]]:
    return [
        [np.asarray(field).tobytes() for field in (each.observations, each.actions, each.rewards, each.terminated)]
        for each in experience.load(folder)
    ]


def kill_and_resume(names: Sequence[str], kills: int, seed: int, scratch: Path) -> list[str]:
    """Share the kills evenly between the scenarios, and return what differed."""
    rng, differences = random.Random(seed), []
    scenarios = {name: Scenario(name, scratch) for name in names}
    made = Counter(dict.fromkeys(names, 0))
    while made.total() < kills:
        name = min(made, key=made.__getitem__)
        count, differing = scenarios[name].disturb(rng, kills - made.total())
        made[name] += count
        differences += differing
        print(f"{name}: killed {count} times; {'DIFFERENT' if differing else 'the same'}", flush=True)
    print(f"{made.total()} kills ({', '.join(f'{count} in {name}' for name, count in made.items())})")
    in_training = sum(scenario.kills_in_training for scenario in scenarios.values())
    print(f"{in_training} of them left a session to go on from a checkpoint")
    return differences


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"of {', '.join(SCENARIOS)}; default: all")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"there is no scenario {unknown.pop()!r}; choose from {', '.join(SCENARIOS)}")
    scratch = Path(tempfile.mkdtemp(prefix="kills-"))
    differences = kill_and_resume(options.scenarios or list(SCENARIOS), options.kills, options.seed, scratch)
    print("\n".join(differences) or "Every result equals the undisturbed run's.")
    if not differences:
        shutil.rmtree(scratch)
    return int(bool(differences))


if __name__ == "__main__":
    sys.exit(main())
