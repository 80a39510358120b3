"""How `list runs` and `report` grow from 20 experiments to 200.

python benchmarks/reports.py

The experiments are copies of one real run of three sessions, each with another learning rate in its specs and one of
four environments' names. So the methods grow with the experiments, which is the costly case. Times are CPU times.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import lab
from lab.spec.overrides import with_values
from lab.util import files

SIZES, ENVIRONMENTS, REPEATS = (20, 200), 4, 3
SPEC = {"agent": {"algorithm": {"name": "PPO"}}, "env": {"name": "CartPole-v1", "max_frame": 20_000}}
COMMANDS: dict[str, Callable[[Path], object]] = {
    "list runs": lambda data: lab.listing(data_dir=data),
    "report, as HTML": lambda data: lab.write_report(data),
    "report, as CSV": lambda data: lab.write_report(data, data / "scores.csv"),
}


def fill(data: Path, run: Path, size: int) -> None:
    for index in range(size):
        copy = shutil.copytree(run, data / f"run{index}", ignore=shutil.ignore_patterns("model", "graph"))
        method, env = divmod(index, ENVIRONMENTS)
        changes = {"agent.net.optim_spec.lr": (1 + method) / 1e4, "env.name": f"Task{env}-v0"}
        for spec in copy.glob("*_spec.json"):
            files.write(spec, with_values(files.read(spec), changes))


def seconds(command: Callable[[Path], object], data: Path) -> float:
    start = time.process_time()
    command(data)
    return time.process_time() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = lab.train(SPEC, settings={"meta.max_session": 3, "meta.seed": 0}, data_dir=folder, workers=1).folder
        folders = [Path(folder, str(size)) for size in SIZES]
        for data, size in zip(folders, SIZES, strict=True):
            fill(data, run, size)
        for name, command in COMMANDS.items():
            few, many = (min(seconds(command, data) for _ in range(REPEATS)) for data in folders)
            print(f"{name}: {few:.2f} s, then {many:.2f} s: {many / few:.1f} times")
        print("The page:", ", then ".join(f"{(data / 'comparison.html').stat().st_size:,} bytes" for data in folders))


if __name__ == "__main__":
    main()
