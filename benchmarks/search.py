"""Measure what a search costs beyond its training, and that its results repeat. docs/benchmarks.md gives the method.

python benchmarks/search.py                          # scaling, cost and repeatability
python benchmarks/search.py scaling --frames 200000
python benchmarks/search.py slm-lab --slm-specs book/reinforce_cartpole.json:reinforce_cartpole

Every search is a process of its own, on at most two cores. The exit status is 1 if a target was missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

PARTS = ("scaling", "cost", "repeatability", "slm-lab")
SPEED_UP, SECONDS_PER_TRIAL, GROWTH = 1.8, 0.3, 1.2


class Figure(NamedTuple):
    what: str
    found: str
    target: str = ""
    met: bool = True


def main() -> int:
    options = parse_options()
    if options.probe:
        print(json.dumps(probe(options.probe)))
        return 0
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    measures = {"scaling": scaling, "cost": cost, "repeatability": repeatability, "slm-lab": slm_lab}
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        search(spec_file(Path(scratch), trials=1, frames=256), workers=1)  # fills the caches of compiled code
        print("| Measure | Found | Target |\n|---|---|---|")
        for part in options.parts:
            for figure in measures[part](Path(scratch), options):
                print(
                    f"| {figure.what} | {figure.found} | {figure.target}{'' if figure.met else ' MISSED'} |", flush=True
                )
                missed |= not figure.met
    return int(missed)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--frames", type=int, default=120_000, help="scaling: the budget of each of the 16 trials")
    parser.add_argument("--trials", type=int, default=500, help="cost: the large search; the small one has a tenth")
    parser.add_argument("--slm-specs", nargs="+", default=[], metavar="FILE:NAME", help="slm-lab: SLM Lab's own specs")
    parser.add_argument("--probe", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.parts = options.parts or [part for part in PARTS if part != "slm-lab" or options.slm_specs]
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; the parts are {', '.join(PARTS)}")
    if options.trials < 20:
        parser.error("--trials must be at least 20, since the small search is timed between two of its trials")
    if "slm-lab" in options.parts and not options.slm_specs:
        parser.error("slm-lab needs --slm-specs")
    return options


def scaling(scratch: Path, options: argparse.Namespace) -> Iterator[Figure]:
    """Whole commands, start-up and report included."""
    spec = spec_file(scratch, trials=16, frames=options.frames)
    (one, alone), (two, paired) = search(spec, workers=1), search(spec, workers=2)
    own = [sum(session["wall_t"] for session in result["sessions"]) for result in (alone, paired)]
    yield Figure(f"16 trials of {options.frames:,} frames, 1 and 2 workers", f"{one:.1f} s, {two:.1f} s")
    # The same sessions do the same work, so if they take longer side by side, the machine has slowed them.
    yield Figure("Time inside their sessions", f"{own[0]:.1f} s, {own[1]:.1f} s")
    yield Figure("Speed-up with 2 workers", f"{one / two:.2f}", f"at least {SPEED_UP}", one / two >= SPEED_UP)


def cost(scratch: Path, options: argparse.Namespace) -> Iterator[Figure]:
    """Trials so short that nearly all of their time is the lab's own: 100 rows, checkpoints, metrics and graphs."""
    sizes = options.trials // 10, options.trials
    specs = (spec_file(scratch, trials, frames=100, final_eval_episodes=1) for trials in sizes)
    small, large = runs = [json.loads(run(__file__, "--probe", spec)) for spec in specs]
    for size, each in zip(sizes, runs, strict=True):
        found = f"{each['seconds']:.3f} s ({each['cpu_seconds']:.3f} s of CPU), and {each['sampling']:.3f} s in Optuna"
        met = each["seconds"] < SECONDS_PER_TRIAL
        yield Figure(f"Cost of one trial in {size}", found, f"under {SECONDS_PER_TRIAL} s", met)
    for what, key, unit in (("Time per trial", "seconds", "s"), ("Driver's peak memory", "megabytes", "MB")):
        growth = large[key] / small[key]
        found = f"{growth:.2f} ({large[key]:.3g} {unit}, {small[key]:.3g} {unit})"
        yield Figure(f"{what}, {sizes[1]} against {sizes[0]}", found, f"at most {GROWTH}", growth <= GROWTH)


def probe(spec: Path) -> dict[str, float]:
    """Search in this process, timing from the first trial's end to the report's, and Optuna's sampling apart."""
    import resource

    import lab
    from lab.experiment.search.study import Study

    propose, sampling, ends = Study.propose, [], []

    def timed_propose(*arguments: Any) -> Any:
        start = time.perf_counter()
        record = propose(*arguments)
        sampling.append(time.perf_counter() - start)
        return record

    def note_end(progress: Any) -> None:
        if progress.status == "done":
            ends.append((time.perf_counter(), time.process_time()))

    Study.propose = timed_propose  # type: ignore[method-assign,assignment]
    lab.search(spec, data_dir=spec.parent, workers=1, progress=note_end)
    (start, cpu_start), trials = ends[0], len(ends) - 1
    return {
        "seconds": (time.perf_counter() - start - sum(sampling)) / trials,
        "cpu_seconds": (time.process_time() - cpu_start - sum(sampling)) / trials,
        "sampling": sum(sampling) / trials,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        / (2**20 if sys.platform == "darwin" else 2**10),
    }


def repeatability(scratch: Path, options: argparse.Namespace) -> Iterator[Figure]:
    pruning = {"grace_period": 512, "reduction_factor": 2}
    spec = spec_file(scratch, trials=16, frames=2048, search_scheduler=pruning, search_confirmation={"trials": 2})
    alone = findings(search(spec, workers=1)[1])
    others = {
        "2 workers": lambda: search(spec, workers=2)[1],
        "Ray": lambda: search(spec, "--set", "meta.executor=ray", workers=2)[1],
        "a kill -9": lambda: killed_and_resumed(spec, scratch / "killed"),
    }
    for name, other in others.items():
        same = findings(other()) == alone
        yield Figure(f"Table and winner with {name}, against 1 worker", "same" if same else "different", "same", same)


def killed_and_resumed(spec: Path, data_dir: Path) -> dict[str, Any]:
    command = [sys.executable, ROOT / "run_lab.py", spec, "search", "--data-dir", data_dir]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(data_dir.glob("*/info/*_t9_s0_result.json")):
            time.sleep(0.05)
        process.kill()
    if any(data_dir.glob("*/best_spec.json")):
        sys.exit("the search ended before it could be killed")
    return json.loads(run(ROOT / "run_lab.py", "search@latest", "--data-dir", data_dir, "--json"))


def findings(result: dict[str, Any]) -> tuple[str, Any]:
    return next(Path(result["folder"]).glob("*_experiment_df.csv")).read_text(), result["best"]


def slm_lab(scratch: Path, options: argparse.Namespace) -> Iterator[Figure]:
    """Each spec as it stands, with a fiftieth of its frames."""
    import lab

    for argument in options.slm_specs:
        path, _, name = argument.rpartition(":")
        spec = lab.load_spec(path, name)
        settings = [f"--set=env.max_frame={spec.budget // 50}"]
        if (pruning := spec.meta.search_scheduler) and pruning.grace_period:
            settings.append(f"--set=meta.search_scheduler.grace_period={pruning.grace_period // 50}")
        start = time.perf_counter()
        result = json.loads(run(ROOT / "run_lab.py", path, name, "search", *settings, "--data-dir", scratch, "--json"))
        statuses = Counter(session["status"] for session in result["sessions"])
        found = ", ".join(f"{count} {status}" for status, count in statuses.items())
        yield Figure(
            f"Sessions of {name}", f"{found}; {time.perf_counter() - start:.0f} s", "a winner", bool(result["best"])
        )


def spec_file(folder: Path, trials: int, frames: int, **meta: Any) -> Path:
    """A TPE search of PPO on CartPole, over values that do not change the work in a trial."""
    spec = {
        "agent": {"algorithm": {"name": "PPO"}},
        "env": {"name": "CartPole-v1", "max_frame": frames},
        "meta": {"seed": 0, "max_trial": trials, "search_confirmation": {"trials": 0}, **meta},
        "search": {"agent.algorithm.gamma__uniform": [0.95, 0.999], "agent.algorithm.lam__uniform": [0.8, 0.99]},
    }
    path = folder / f"ppo_{trials}x{frames}.json"
    path.write_text(json.dumps(spec))
    return path


def search(spec: Path, *options: str, workers: int) -> tuple[float, dict[str, Any]]:
    """Return the seconds that the command took, and its result."""
    start = time.perf_counter()
    out = run(ROOT / "run_lab.py", spec, "search", *options, "--workers", workers, "--data-dir", spec.parent, "--json")
    return time.perf_counter() - start, json.loads(out)


def run(*words: object) -> str:
    ran = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, check=False)
    if ran.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{ran.stderr[-2000:]}")
    return ran.stdout


if __name__ == "__main__":
    sys.exit(main())
