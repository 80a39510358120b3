"""Speed and memory of datasets, each as a ratio measured in one run, on one core and in CPU time.

    python benchmarks/datasets.py [tfrecord] [recording] [memory] [tables] [--scale 0.02]

The exit status is 1 if a target is missed. `tfrecord` installs TF-Agents into an environment of its own on first use.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from lab.experience import Episode, load, loaders, save  # noqa: E402
from lab.experience.saving import FORMATS  # noqa: E402
from scripts.cross_check_tf_agents import peer_python, run_peer  # noqa: E402

# A child's own high-water mark: getrusage would report its parent's if that is higher.
PEAK_MEMORY = """
import re, sys
from lab.experience import load
from lab.experience import loaders
from lab.experience import save
source, destination, to = sys.argv[1:]
if to == "stream":
    for batch in loaders.transitions(source, batch_size=256, shuffle_buffer=10_000):
        pass
else:
    save(load(source), destination, to)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


class Result(NamedTuple):
    name: str
    ours: float
    reference: float
    unit: str
    at_least: float = 0.0
    at_most: float = float("inf")

    @property
    def met(self) -> bool:
        return self.at_least <= self.ours / self.reference <= self.at_most

    def __str__(self) -> str:
        target = f"at least {self.at_least}" if self.at_least else f"at most {self.at_most}"
        figures = f"{self.ours:,.6g} against {self.reference:,.6g} {self.unit}"
        verdict = f"{'ok' if self.met else 'MISSED'} ({target})"
        return f"{self.name:<48} {self.ours / self.reference:6.2f}x  {verdict}  {figures}"


def make_episodes(count: int, length: int) -> list[Episode]:
    random = np.random.default_rng(0)
    shapes = (length + 1, 17), (length, 6), (length,)
    return [
        Episode(*(random.standard_normal(shape, np.float32) for shape in shapes), False, True) for _ in range(count)
    ]


def best_seconds(work: Callable[[], object]) -> float:
    """The best of three, as for the peers: imports and compiling fall into the first."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return min(seconds)


def tfrecord(folder: Path, arguments: argparse.Namespace) -> Iterator[Result]:
    episodes, path = make_episodes(math.ceil(200 * arguments.scale), 999), folder / "steps.tfrecord"
    records = 1000 * len(episodes)
    writing = records / best_seconds(lambda: save(episodes, path, "tfagents", force=True))
    peer = json.loads(run_peer(peer_python(arguments.venv), "speeds", path, folder).splitlines()[-1])
    for loader, samples in ((loaders.records, records), (loaders.transitions, records - len(episodes))):

        def read(loader: Callable = loader, samples: int = samples) -> None:
            if sum(len(batch["reward"]) for batch in loader(path, batch_size=256)) != samples:
                sys.exit(f"{loader.__name__} did not give {samples} samples")

        reading = records / best_seconds(read)
        yield Result(f"{loader.__name__} / tuned tf.data", reading, peer["tf.data"], "records/s", at_least=3)
    yield Result("transitions / TF-Agents' loader", reading, peer["loader"], "records/s", at_least=10)
    yield Result("writing / TF-Agents' observer", writing, peer["observer"], "records/s", at_least=10)


def recording(folder: Path, arguments: argparse.Namespace) -> Iterator[Result]:
    """A whole `lab.train` is timed, but with everything imported and compiled: start-up would flatter the ratio."""
    import lab

    seconds: dict[bool, list[float]] = {False: [], True: []}
    for recorded in [True, *[False, True] * arguments.repeats]:
        settings = [f"env.max_frame={math.ceil(100_000 * arguments.scale)}"]
        settings += ["record.folder=episodes"] if recorded else []
        spec = lab.load_spec(ROOT / "benchmarks" / "workloads.yaml", "ppo_cartpole", settings=settings)
        start = time.process_time()
        result = lab.train(spec, data_dir=folder, workers=1)
        seconds[recorded].append(time.process_time() - start)
        if recorded and sum(map(len, load(result.folder / "episodes"))) < spec.env.max_frame:
            sys.exit("the recording lacks frames")
    with_recorder, without = statistics.median(seconds[True][1:]), statistics.median(seconds[False])
    yield Result("ppo_cartpole, recorded / not", with_recorder, without, "s", at_most=1.1)


def memory(folder: Path, arguments: argparse.Namespace) -> Iterator[Result]:
    """Every format is written from Minari's and streamed; Minari's is written from TF-Agents'."""
    peaks: dict[str, list[float]] = {}
    few = math.ceil(100 * arguments.scale)
    for count in (few, 10 * few):
        save(make_episodes(count, 200), folder / "source")
        for to in sorted(FORMATS, key="minari".__eq__):
            source = folder / ("tfagents" if to == "minari" else "source")
            peaks.setdefault(f"converting to {to}", []).append(peak_megabytes(source, folder / to, to))
            peaks.setdefault(f"streaming {to}", []).append(peak_megabytes(folder / to, "", "stream"))
        shutil.rmtree(folder)
    for name, (small, large) in peaks.items():
        yield Result(f"{name}, {2000 * few:,} / {200 * few:,} steps", large, small, "MB", at_most=1.2)


def peak_megabytes(*arguments: object) -> float:
    command = [sys.executable, "-c", PEAK_MEMORY, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return int(done.stdout) / 1024


def tables(folder: Path, arguments: argparse.Namespace) -> Iterator[Result]:
    """Every episode is read, and pandas is told the separator and the decimal mark."""
    rows, path = math.ceil(1_000_000 * arguments.scale), folder / "log.csv"
    random, number = np.random.default_rng(0), np.arange(rows)
    clean = pd.DataFrame({f"obs_{column}": random.normal(0, 100, rows).round(4) for column in range(6)})
    clean = clean.assign(episode=number // 100, action=random.integers(3, size=rows), reward=clean.obs_0, done=0)
    untidy = clean.assign(episode=number % (rows // 100), action=np.array(["wait", "buy", "sell"])[clean.action])

    def read() -> int:
        return sum(map(len, load(path)))

    forms: dict[str, tuple] = {"clean": (clean, {}), "a spreadsheet's": (untidy, {"sep": ";", "decimal": ","})}
    for name, (table, form) in forms.items():
        table.to_csv(path, index=False, **form)
        seconds = best_seconds(read), best_seconds(partial(pd.read_csv, path, **form))
        yield Result(f"{name}, {rows:,} rows / read_csv", *seconds, "s", at_most=3)
    peaks = []
    for count in (rows, rows // 10):
        clean[:count].to_csv(path, index=False)
        tracemalloc.start()
        if read() != count:
            sys.exit("the table lacks rows")
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
    yield Result(f"peak memory, {rows:,} / {rows // 10:,} rows", peaks[0], peaks[1], "MB", at_most=11)


def main() -> int:
    parts = {part.__name__: part for part in (tfrecord, recording, memory, tables)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--repeats", type=int, default=7, help="pairs of training runs")
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks the work; the targets are for 1")
    parser.add_argument("--venv", type=Path, help="where TF-Agents is, or is to be, installed")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # the peers inherit it
    all_met = True
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch, name)).mkdir()
            if name == "memory":  # so that no child's peak includes compiling
                save(make_episodes(1, 1), Path(scratch, "warm.tfrecord"), "tfagents")
                len(load(Path(scratch, "warm.tfrecord")))
            for result in parts[name](folder, arguments):
                print(result, flush=True)
                all_met &= result.met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
