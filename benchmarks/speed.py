"""Time the lab against its peers on the same work, in one run, taking turns. docs/performance.md gives the method.

python benchmarks/speed.py                                     # every workload, here and in Stable-Baselines3
python benchmarks/speed.py sac_pendulum_64 --contenders lab lab-torch sb3 sbx rltools --repeats 5
python benchmarks/speed.py ppo_cartpole --checks start-up flatness
python benchmarks/speed.py --report data/speed_2026_01_31_120000.jsonl

The exit status is 1 if a run failed or a target was missed. Pinning to cores needs Linux.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.speed_parts.launch import measure
from benchmarks.speed_parts.report import MISSED, TARGETS, report
from benchmarks.speed_parts.workloads import Spec, read_workloads, scaled, with_meta
from lab.util.errors import LabError

CONTENDERS = ("lab", "lab-torch", "sb3", "sb3-subproc", "sbx", "rltools")
START_UP_FRAMES = 1000


class Run(NamedTuple):
    check: str  # "warm-up" fills the caches of compiled code, and is not reported
    workload: str
    contender: str
    spec: Spec


def main() -> int:
    options = parse_options()
    if options.report:
        records, failed = [json.loads(line) for line in options.report.read_text().splitlines()], False
    else:
        records, failed = carry_out(plan(options), options.out, options.fraction)
    print(tables := report(records))
    return int(failed or MISSED in tables)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="*", help="names in the workloads file; default: all")
    add("--file", type=Path, default=Path(__file__).with_name("workloads.yaml"), help="the workloads file")
    add("--contenders", nargs="+", choices=CONTENDERS, default=["lab", "sb3", "sb3-subproc"])
    add("--checks", nargs="+", choices=["speed", "start-up", "flatness"], default=["speed"])
    add("--repeats", type=int, default=3, help="runs of each contender, with seeds 0, 1, 2, ...")
    add("--first-seed", type=int, default=0, help="start from this seed, to add repeats to an earlier --out")
    add("--fraction", type=float, default=1.0, help="shorten every workload, for a quick look")
    add("--out", type=Path, default=Path(time.strftime("data/speed_%Y_%m_%d_%H%M%S.jsonl")), help="a line for each run")
    add("--report", type=Path, metavar="FILE", help="run nothing; print the tables for an earlier --out")
    options = parser.parse_args()
    specs = read_workloads(options.file)
    if unknown := [name for name in options.workloads if name not in specs]:
        parser.error(f"{options.file} has no workload {unknown[0]}; it has {', '.join(specs)}")
    if options.repeats < 1 or not options.fraction > 0:
        parser.error("--repeats and --fraction must be positive")
    options.specs = {name: scaled(specs[name], options.fraction) for name in options.workloads or specs}
    return options


def plan(options: argparse.Namespace) -> Iterator[Run]:
    """List the runs, a whole round of workloads and contenders at a time, so that stopping early leaves fair ratios."""
    for name, spec in options.specs.items():
        if spec["agent"]["net"]["type"] != "ConvNet":
            yield Run("warm-up", name, "lab", brief(spec))
        if "speed" in options.checks:
            yield Run("speed", name, "floor", spec)
    for seed in range(options.first_seed, options.first_seed + options.repeats):
        for name, spec in options.specs.items():
            spec = with_meta(spec, seed=seed)
            if "speed" in options.checks:
                yield from (Run("speed", name, each, spec) for each in options.contenders if enters(each, name, spec))
            if "start-up" in options.checks:
                yield from (Run("start-up", name, each, brief(spec)) for each in ("lab", "sb3"))
    if "flatness" in options.checks:
        yield from (Run("flatness", name, "flatness", scaled(spec, 10)) for name, spec in options.specs.items())


def enters(contender: str, workload: str, spec: Spec) -> bool:
    """Say whether a contender has anything to show on a workload."""
    if contender == "rltools":  # it cannot begin to learn with less than a batch
        algorithm, memory = spec["agent"]["algorithm"], spec["agent"].get("memory")
        return algorithm["name"] == "SoftActorCritic" and algorithm["training_start_step"] >= memory["batch_size"]
    if contender == "lab-torch" and workload in TARGETS["lab"]:
        return workload in TARGETS["lab-torch"]
    images = spec["agent"]["net"]["type"] == "ConvNet"
    return {"sbx": not images, "sb3-subproc": images}.get(contender, True)


def brief(spec: Spec) -> Spec:
    """SB3 always finishes a rollout, so the budget is rounded up to whole ones for both."""
    rollout = spec["agent"]["algorithm"].get("time_horizon", 1) * spec["env"]["num_envs"]
    frames = math.ceil(START_UP_FRAMES / rollout) * rollout
    return with_meta(spec, final_eval_episodes=0) | {"env": spec["env"] | {"max_frame": frames}}


def carry_out(runs: Iterator[Run], out: Path, fraction: float) -> tuple[list[dict], bool]:
    """Make each run, appending its record to `out` at once. Return the records, and whether any run failed."""
    records, failed = [], False
    out.parent.mkdir(parents=True, exist_ok=True)
    print(f"Recording to {out}", file=sys.stderr)
    for check, workload, contender, spec in runs:
        try:
            result = measure(contender, spec)
        except LabError as error:
            print(f"{workload}: {error}", file=sys.stderr)
            failed = True
            continue
        except KeyboardInterrupt:
            return records, True
        record = {"check": check, "workload": workload, "contender": contender, "seed": spec["meta"]["seed"]}
        records.append(record | {"frames": spec["env"]["max_frame"], "fraction": fraction} | result)
        with out.open("a") as file:
            print(json.dumps(records[-1]), file=file)
        print(f"{check} {workload} {contender}: {result['seconds']:.2f} s", file=sys.stderr)
    return records, failed


if __name__ == "__main__":
    sys.exit(main())
